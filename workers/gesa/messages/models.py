"""Models that have names, and how a client keeps a copy of one."""

from gesa.messages.base import Message
from gesa.messages.events import Action, JsonObject, Name, Probability, Time


class KeptModel(Message, frozen=True):
    """`time` is that of the last event in its fit, and `episodes` counts the pending ones too.

    A pinned one is listed even if it is not kept, and then has no `episodes` or `keptAt`.
    """

    id: str
    time: Time
    pinned: bool
    episodes: int | None = None
    kept_at: Time | None = None


class LocalExposure(Message, frozen=True):
    """That a client has given a recommendation under a holdout."""

    id: Name
    timestamp: Time
    query_id: Name
    unit: Name  # what was drawn into a group
    share: Probability
    held_out: bool = False
    subject: str = ""


class Usual(Message, frozen=True):
    """What an action's latest episodes all agree on, and the names of what they do not."""

    action: Action
    left_out: tuple[str, ...] = ()


class Terms(Message, frozen=True):
    """All beside the model that a client needs in order to decide as a worker would."""

    settings: JsonObject
    holdout_seed: str  # in decimal, as JSON's numbers are often read as floats
    embedding_model: str
    paused: bool = False
    pinned: bool = False
    usual: tuple[Usual, ...] = ()
    warnings: tuple[str, ...] = ()
