"""Upgrades a stored event in which a sender used one of gesa's names for a field of its own.

Such a field was shown under `extra`, and so it is moved there. Format 3 knew none of these names, and later formats
took a value for the sender's own if it had the wrong shape, or if the name was not gesa's yet.
"""

from typing import Any

from gesa.decoding import forms
from gesa.messages.base import Message
from gesa.messages.events import Action, ActionEvent, Context, Outcome

_NAMES: dict[type[Message], tuple[str, ...]] = {
    ActionEvent: ("holdout", "subject"),
    Context: ("text", "vector"),
    Action: ("candidates", "features", "slot", "tune", "sticky", "wouldChoose", "would_choose", "model"),
    Outcome: ("part", "scope"),
}
_INSIDE_AN_ACTION: dict[str, type[Message]] = {"context": Context, "action": Action}


def upgrade_fields(fields: dict[str, Any], kind: type[Message], *, of_any_shape: bool = False) -> dict[str, Any]:
    """Returns a copy with the sender's own fields under `extra`."""
    own = {
        name: value
        for name in _NAMES[kind]
        if (value := fields.get(name)) is not None and (of_any_shape or not forms.fits(value, kind, name))
    }
    upgraded = {name: value for name, value in fields.items() if name not in own}
    if own:
        upgraded["extra"] = (fields.get("extra") or {}) | own
    for name, inner in _INSIDE_AN_ACTION.items() if kind is ActionEvent else ():
        if isinstance(fields.get(name), dict):
            upgraded[name] = upgrade_fields(fields[name], inner, of_any_shape=of_any_shape)
    return upgraded
