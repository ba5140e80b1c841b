"""The join agent."""

import ctypes
import gc
import logging
from collections.abc import Sequence

import faust

from gesa.agents.faust_internals import Fetch
from gesa.agents.timed import TimedWorker
from gesa.decoding.records import Input
from gesa.installation import connect_cold_store
from gesa.join.gauges import StoreGauges
from gesa.join.joiner import Joined, Joiner
from gesa.join.owned_store import OwnedStore
from gesa.join.sweeper import Sweeper
from gesa.kafka.publisher import Outbox
from gesa.kafka.topics import Topics
from gesa.kafka.wire import pack_joined
from gesa.settings import Settings

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8


class JoinWorker(TimedWorker[Joined]):
    """Actions and outcomes in; episodes and rejects out."""

    role = "join"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # With an arena for each thread, glibc would keep each one's peak, though a batch passes from one to the next.
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_ARENA_MAX, 1)
        self._gauges = StoreGauges(connect_cold_store(settings))

    def before_scrape(self) -> None:
        """The totals are the whole store's, so one worker reports them."""
        if 0 in self.inbox.partitions:
            self._gauges.refresh()
        else:
            self._gauges.withdraw()

    async def prepare(self) -> None:
        cold, hot, modulus = self.installation
        owned = OwnedStore(cold.clickhouse, modulus, lambda: self.inbox.partitions, self.settings.join_memory_mb * 1e6)
        self._joiner = Joiner(self.settings, owned, hot, modulus)
        sweeper = Sweeper(self._joiner)
        await self.retry_while_unavailable(lambda: self.call(sweeper.adopt_settings))
        self.spawn(self.keep(sweeper))
        # A batch holds a few hundred thousand objects with no cycles, which the collector would walk again and again.
        gc.freeze()
        gc.set_threshold(200_000)

    def add_agent(self, app: faust.App, names: Topics) -> None:
        @app.agent(app.topic(names.actions, names.outcomes))
        async def join_events(stream: faust.StreamT[bytes]) -> None:
            async for batch in self.batches(stream):
                await self.commit_after(self.handle, batch)

    async def handle(self, fetches: Sequence[Fetch]) -> None:
        """The commit protocol. A crash after any step is mended by reading the same input again.

        1. Look the batch's ids up in ClickHouse, and decide.
        2. Write the events to ClickHouse.
        3. Write the episodes, deadlines and rejects to ClickHouse.
        4. Write the episodes to Redis, if it will have them.
        5. Publish, and wait for Kafka's acknowledgement.
        6. Return, which lets the offsets be committed.
        """
        actions = self.publisher.names.actions
        inputs = [
            Input("action" if topic == actions else "outcome", topic, partition, records)
            for fetch in fetches
            for (topic, partition), records in fetch.records.items()
        ]
        await self.store_and_publish(self._joiner.process(inputs))

    def pack(self, piece: Joined) -> Outbox:
        if piece.erased:
            log.warning("events dropped, as their ids were erased: %d", len(piece.erased))
        return pack_joined(piece, self.publisher)
