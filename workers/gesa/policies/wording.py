"""Names in sentences."""

from collections.abc import Sequence

_MOST_NAMED = 4
_LONGEST = 80


def listing(names: Sequence[str]) -> str:
    """Such as "a, b and c", cut short if there are many."""
    shown = [name[:_LONGEST] for name in names[:_MOST_NAMED]]
    if len(names) > _MOST_NAMED:
        shown[-1] = f"{len(names) - _MOST_NAMED + 1:,} more"
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
