"""What a client needs of the way to a store: to send events, to ask, and to subscribe."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import ClassVar

import msgspec

from gesa.client.outage import Outage
from gesa.decoding.decode import InputKind
from gesa.decoding.records import LocalRecord
from gesa.errors import SettingsError
from gesa.messages.rejects import Receipt
from gesa.messages.replies import Recommendation, Reply

Listener = Callable[[Recommendation], None]


class Event(msgspec.Struct):
    """An event on its way. Those that share a key, which is an episode's or a conversation's id, keep their order."""

    kind: InputKind
    record: LocalRecord
    key: bytes | None = None
    is_refused: bool = False  # the caller has been told so, and it travels only to be kept as a reject


class Blocked(SettingsError):
    """Something before the store blocks these events. The others were delivered, and the receipt is theirs."""

    def __init__(self, message: str, events: Sequence[Event] = (), receipt: Receipt | None = None) -> None:
        super().__init__(message)
        self.events, self.receipt = events, receipt or Receipt()


class Transport(ABC):
    """It connects when it is made, and any thread may call it. It never drops an event that gesa has not refused."""

    linger_seconds: ClassVar[float]  # between flushes in the background
    buffer_bytes: ClassVar[int] = 8_000_000  # beyond which a caller must wait for the buffer to be sent
    reads_own_writes: ClassVar[bool] = True  # whether a read waits for the buffer, so as to see what it held
    gathers: ClassVar[bool] = False  # whether `ask_together` costs less than asking for each

    def __init__(self, name: str) -> None:
        self.outage = Outage(name)
        self.default_scope = ""  # a token that is bound to a scope has that one filled in

    @abstractmethod
    def send(self, events: Sequence[Event]) -> Receipt:
        """Delivers the events. After an error any of them may have arrived, and sending them again is safe."""

    @abstractmethod
    def ask(self, queries: Sequence[bytes]) -> Iterator[Reply]:
        """Gives one reply for each query, in order."""

    @abstractmethod
    def subscribe(self, listener: Listener | None) -> None:
        """From now on the listener is called, on any thread, with every recommendation. None ends that."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of the connections. Calls that are still running may fail."""

    def check(self, kind: InputKind) -> None:  # noqa: B027
        """Raises at once if no event of this kind could ever be sent."""

    def sync(self) -> None:  # noqa: B027
        """Makes durable what was sent, where `send` has not."""

    def ask_together(self, queries: Sequence[bytes]) -> Iterable[Reply]:
        """As `ask`, for queries of which none needs to see what another records."""
        return self.ask(queries)

    def ask_later(self, query: bytes) -> "Future[Reply] | None":
        """Asks without holding a thread, or returns None if this transport cannot."""
        return None

    def prepare_for_exit(self) -> None:  # noqa: B027
        """Python is exiting. Later exit handlers may still send."""

    def disown(self) -> None:  # noqa: B027
        """Runs in a forked child, which must leave the parent's connections as they are."""
