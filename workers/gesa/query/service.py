"""Answers queries. Every query gets a reply; only an unavailable store raises."""

import logging
import math
import re
import time
import uuid
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

from gesa import metrics
from gesa.conversations.replayer import Replayer
from gesa.credentials import redact
from gesa.decoding.decode import read_query
from gesa.decoding.envelopes import parse, unwrap
from gesa.decoding.forms import refuse
from gesa.decoding.limits import check_nesting, check_size
from gesa.errors import NoEmbeddingModel, Refused, Unavailable
from gesa.join.lookup import Postponed
from gesa.messages.events import fold
from gesa.messages.queries import GetQuery, Query, RecommendQuery, ReplayQuery
from gesa.messages.replies import ErrorReply, Failure, ReplayReply, Reply, RetrieveReply
from gesa.query.adviser import Adviser
from gesa.query.domain_cache import DomainCache
from gesa.query.retriever import Retriever
from gesa.retrieval.reader import EpisodeReader
from gesa.settings import Settings

log = logging.getLogger(__name__)

_READABLE_NESTING = 200


class Answered(NamedTuple):
    reply: Reply
    reply_to: str | None
    domain: str | None


class QueryService:
    def __init__(
        self,
        settings: Settings,
        cache: DomainCache,
        reader: EpisodeReader,
        replayer: Replayer,
        max_reply_bytes: float = math.inf,
    ) -> None:
        self._settings = settings
        self._retriever = Retriever(settings, cache, reader)
        self.adviser = Adviser(settings, cache, self._retriever)
        self._reader = reader
        self._replayer = replayer
        self._max_reply_bytes = max_reply_bytes

    def answer_record(self, record: bytes, position: str) -> list[Answered]:
        return self.answer_records([(record, position)])[0]

    def answer_records(self, records: Sequence[tuple[bytes, str]]) -> list[list[Answered]]:
        """A query without an id is named after its record's position, so that a redelivery is answered alike."""
        jobs = [
            [
                partial(self.answer, query, str(uuid.uuid5(uuid.NAMESPACE_URL, f"{position}/{item}")))
                for item, query in enumerate(unwrap(record) or [record])
            ]
            for record, position in records
        ]
        answers = iter(self._reader.lookup.sharing_a_read([job for some in jobs for job in some]))
        return [list(islice(answers, len(some))) for some in jobs]

    def answer(self, json: bytes, unnamed_id: str) -> Answered:
        limits, began = self._settings.limits, time.perf_counter()
        fields: dict[str, Any] = {}
        reply_to = None
        try:
            fields = parse(json, _READABLE_NESTING)  # leniently at first, so that even a refusal can name the query
            reply_to = self._reply_topic(fields)
            check_size("the query", len(json), limits.event_bytes, "bytes")
            check_nesting(json, limits.nesting)
            query = read_query(fields, limits)
            reply = self._reply(query, query.id or unnamed_id)
        except Refused as refusal:
            reply = refuse_query(json, unnamed_id, refusal)
        except NoEmbeddingModel as error:
            reply = _error_reply(fields, unnamed_id, Failure("unavailable", str(error)))
        except (Unavailable, Postponed):
            raise
        except Exception as error:
            log.exception("a query failed")
            reply = _error_reply(
                fields, unnamed_id, Failure("internal", redact(f"{type(error).__name__}: {error}")[:500])
            )
        kind = "error" if reply.error else reply.kind
        metrics.QUERIES.labels(kind).inc()
        metrics.QUERY_SECONDS.labels(kind).observe(time.perf_counter() - began)
        return Answered(reply, reply_to, _domain_named(fields))

    def _reply_topic(self, fields: dict[str, Any]) -> str | None:
        topic = fields.get("replyTo") or fields.get("reply_to")
        stem = f"{self._settings.prefix}.answers."
        if topic is None:
            return None
        if (
            not isinstance(topic, str)
            or len(topic) > 249
            or not re.fullmatch(re.escape(stem) + r"[\w.-]+", topic, re.A)
        ):
            refuse("replyTo", topic, f"a topic whose name starts with {stem}")
        return topic

    def _reply(self, query: Query, query_id: str) -> Reply:
        if isinstance(query, GetQuery):
            return self._reader.get(query, query_id)
        if isinstance(query, RecommendQuery):
            return self.adviser.recommend(query, query_id)
        if isinstance(query, ReplayQuery):
            return ReplayReply(query_id, "replay", self._replayer.replay(query))
        return RetrieveReply(query_id, "retrieve", self._retriever.matches(query, self._max_reply_bytes))


def refuse_query(json: bytes, unnamed_id: str, refusal: Refused) -> ErrorReply:
    try:
        fields = parse(json, _READABLE_NESTING)
    except Refused:
        fields = {}
    return _error_reply(fields, unnamed_id, Failure(cast(Any, refusal.reason), str(refusal)))


def _error_reply(fields: dict[str, Any], unnamed_id: str, failure: Failure) -> ErrorReply:
    id, kind = fields.get("id"), fields.get("kind")
    query_id = str(id)[:1024] if type(id) in (str, int) and id != "" else unnamed_id
    return ErrorReply(query_id, kind[:100] if isinstance(kind, str) else None, failure)


def _domain_named(fields: dict[str, Any]) -> str | None:
    context = fields.get("context")
    return fold(str(context["domain"]))[:4096] if isinstance(context, dict) and "domain" in context else None
