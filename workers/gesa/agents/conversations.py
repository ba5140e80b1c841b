"""The conversation agent."""

import logging
from collections.abc import Sequence

from gesa.agents.faust_internals import Fetch
from gesa.agents.timed import TimedWorker
from gesa.conversations.embedder import Embedder
from gesa.conversations.stitcher import Stitched, Stitcher
from gesa.join.intake import Input
from gesa.kafka.publisher import Outbox
from gesa.kafka.wire import pack_stitched
from gesa.messages.times import SECOND

log = logging.getLogger(__name__)

_BACKLOG_GRACE = 10 * SECOND


class ConversationWorker(TimedWorker[Stitched]):
    role = "conversations"

    async def prepare(self) -> None:
        stores, embedder = self.installation, Embedder(self.settings.embedding_model)
        self._stitcher = Stitcher(self.settings, stores.cold, stores.conversations, embedder, _BACKLOG_GRACE)
        self.spawn(self.keep(self._stitcher))

    async def handle(self, fetches: Sequence[Fetch]) -> None:
        inputs = [
            Input("turn", topic, partition, records)
            for fetch in fetches
            for (topic, partition), records in fetch.records.items()
        ]
        await self.store_and_publish(self._stitcher.process(inputs))

    def pack(self, piece: Stitched) -> Outbox:
        if piece.erased:
            log.warning("turns dropped, as their conversations were erased: %d", len(piece.erased))
        return pack_stitched(piece, self.publisher)
