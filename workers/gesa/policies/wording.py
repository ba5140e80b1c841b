"""Names in sentences."""

from collections.abc import Sequence

from gesa.messages.features import ITEM

_MOST_NAMED = 4
_LONGEST = 80


def listing(names: Sequence[str]) -> str:
    """Such as "a, b and c", cut short if there are many."""
    shown = [name[:_LONGEST] for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        shown[-1] = f"{len(names) - _MOST_NAMED + 1:,} more"
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def readable(feature: str) -> str:
    """Its name as the model has it, without the marks that keep it apart from others."""
    return feature.lstrip("\0").replace(ITEM, " ")
