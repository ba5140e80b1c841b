"""Answers queries. Every query gets a reply; only an unavailable store raises, and only where nothing is deferred."""

import logging
import math
import re
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from more_itertools import constrained_batches

from gesa import metrics
from gesa.admin.overlap import OverlapGuard
from gesa.conversations.replayer import Replayer
from gesa.conversations.rows import GoalRow
from gesa.credentials import redact
from gesa.decoding.decode import read_query
from gesa.decoding.envelopes import parse, unwrap
from gesa.decoding.forms import refuse
from gesa.decoding.limits import ECHO_BYTES, check_nesting, check_record, check_size
from gesa.errors import GesaError, NoEmbeddingModel, Refused, Unavailable
from gesa.installation import Installation
from gesa.join.rows import EpisodeRow
from gesa.meaning.embedder import Embedder
from gesa.meaning.meanings import has_meaning
from gesa.messages import times
from gesa.messages.base import encode
from gesa.messages.events import fold
from gesa.messages.queries import GetQuery, RecommendQuery, RetrieveQuery
from gesa.messages.replies import ErrorReply, Failure, ReplayReply, Reply
from gesa.query.domain_cache import DomainCache, DomainKey
from gesa.query.get import Getter
from gesa.query.loading import Loaders
from gesa.query.plan import Plan
from gesa.query.recommend import plan_recommend
from gesa.query.retrieve import find_similar, plan_retrieve
from gesa.query.standing import Watcher
from gesa.retrieval.reader import Fetched
from gesa.retrieval.texts import text_warnings
from gesa.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T")

_HUNG_SECONDS = 1
_READABLE_NESTING = 200
_READABLE_BYTES = 16 << 20
_MOST_FETCHED = 1000  # episodes at once


class Answered(NamedTuple):
    """A reply, and what decides where it is published."""

    reply: Reply
    reply_to: str | None
    key: str | None  # of a recommendation


class Asked(NamedTuple):
    """A record of queries. One without an id is named after the position, so that a redelivery is answered alike."""

    record: bytes
    position: str
    is_abandoned: bool = False  # its sender has stopped waiting
    is_overdue: bool = False  # it is not to wait for a failing store any longer


class _Job(msgspec.Struct):
    json: bytes
    unnamed_id: str
    fields: dict[str, Any] = {}
    reply_to: str | None = None
    seconds: float = 0.0
    plan: Plan[Reply] | None = None
    reply: Reply | None = None
    awaits: DomainKey | None = None
    is_abandoned: bool = False
    is_overdue: bool = False


class QueryService:
    """All that the query role does, whatever the transport. `apply` must hear of every row that is stored."""

    def __init__(
        self,
        settings: Settings,
        stores: Installation,
        embedder: Embedder,
        background: Executor | None = None,
        max_reply_bytes: float = math.inf,
        loaders: Loaders | None = None,
    ) -> None:
        self.cache = DomainCache(stores, settings, embedder, background, loaders=loaders)
        self.getter = Getter(stores.hot)
        self.watcher = Watcher(settings, self.cache, stores)
        self._replayer = Replayer(settings, stores, embedder, OverlapGuard(stores).run)
        self._settings = settings
        self._stores = stores
        self._max_reply_bytes = max_reply_bytes
        self._defers = loaders is not None
        self._hang: Unavailable | None = None  # a slow failure, which the queries at hand are spared
        self._hangs_until = 0.0

    @property
    def holds_nothing(self) -> bool:
        return self.cache.is_empty and self._replayer.is_empty

    def apply(self, rows: Sequence[EpisodeRow], goals: Sequence[GoalRow] = ()) -> None:
        self.cache.apply(rows)
        self._replayer.apply(rows)
        self._replayer.remember(goals)

    def configure(self, settings: Settings) -> None:
        """Takes changed settings up."""
        self._settings = settings
        self.cache.configure(settings)
        self._replayer.configure(settings)
        self.watcher = Watcher(settings, self.cache, self._stores)

    def drop(self, in_scope: Callable[[str], bool] = lambda scope: True) -> None:
        """Forget what is held of these scopes, as after an erasure."""
        self.cache.clear(in_scope)
        self._replayer.clear(in_scope)
        metrics.TEMPERATURE.clear()

    def answer_record(self, record: bytes, position: str) -> list[Answered]:
        return self.answer_records([(record, position)])[0]

    def answer_records(self, records: Sequence[tuple[bytes, str]]) -> list[list[Answered]]:
        """For a service without loaders, which answers everything at once."""
        return cast(list[list[Answered]], self.answer_or_defer([Asked(*record) for record in records]))

    def answer_or_defer(self, records: Sequence[Asked]) -> list[list[Answered] | DomainKey]:
        """For each record its replies, or else what it waits for: its domain, or by itself a store that is failing."""
        self._hang = self._hang if time.monotonic() < self._hangs_until else None
        jobs = [
            [
                _Job(
                    query,
                    str(uuid.uuid5(uuid.NAMESPACE_URL, f"{asked.position}/{item}")),
                    is_abandoned=asked.is_abandoned,
                    is_overdue=asked.is_overdue,
                )
                for item, query in enumerate(_queries_in(asked.record, self._settings))
            ]
            for asked in records
        ]
        planned = (job for some in jobs for job in some if self._attempt(job, self._plan) and not job.awaits)
        for batch in constrained_batches(planned, _MOST_FETCHED, get_len=_wanted, strict=False):
            began, fetched = time.perf_counter(), None
            with suppress(GesaError):  # each then fetches for itself, and meets only its own error
                fetched = self._unless_hung(partial(self._fetch, batch)) if len(batch) > 1 else None
            for job in batch:
                job.seconds += time.perf_counter() - began
            for job in batch:
                self._attempt(job, partial(self._render, fetched))
        return [next((job.awaits for job in some if job.awaits), None) or list(map(_answered, some)) for some in jobs]

    def _attempt(self, job: _Job, step: Callable[[_Job], None]) -> bool:
        """False if the query has its reply now, which may be an error."""
        began = time.perf_counter()
        try:
            step(job)
        except Refused as refusal:
            job.reply = refuse_query(job.json, job.unnamed_id, refusal)
        except NoEmbeddingModel as error:
            job.reply = _error_reply(job.fields, job.unnamed_id, Failure("unavailable", str(error)))
        except Unavailable as error:
            if not self._defers:
                raise
            if job.is_overdue:
                log.warning("a query has failed until its deadline: %s", error)
                job.reply = _error_reply(job.fields, job.unnamed_id, Failure("unavailable", str(error)))
            else:
                job.awaits = job.unnamed_id, ""  # no domain has an empty name
        except Exception as error:
            log.exception("a query failed")
            failure = Failure("internal", redact(f"{type(error).__name__}: {error}")[:500])
            job.reply = _error_reply(job.fields, job.unnamed_id, failure)
        job.seconds += time.perf_counter() - began
        return job.reply is None

    def _plan(self, job: _Job) -> None:
        settings, limits = self._settings, self._settings.limits
        check_record(job.json, limits)
        job.fields = parse(job.json, _READABLE_NESTING)  # leniently at first, so that even a refusal can name the query
        job.reply_to = self._reply_topic(job.fields)
        if job.is_abandoned:
            failure = Failure("unavailable", "the query waited longer than its sender's timeout, by their clocks")
            job.reply = _error_reply(job.fields, job.unnamed_id, failure)
            return
        check_size("the query", len(job.json), limits.event_bytes, "bytes")
        check_nesting(job.json, limits.nesting)
        query = read_query(job.fields, limits)
        if query.expires_at and times.to_micros(query.expires_at) < times.now():
            failure = Failure(
                "unavailable", f"the query expired at {query.expires_at.isoformat()}, before its turn came"
            )
            job.reply = _error_reply(job.fields, job.unnamed_id, failure)
            return
        id = query.id or job.unnamed_id
        if isinstance(query, GetQuery):
            job.plan = self.getter.plan(query, id)
        elif isinstance(query, RetrieveQuery):
            domain = fold(query.context.domain)
            if (hits := self._unless_hung(partial(find_similar, query, self.cache, settings))) is None:
                job.awaits = query.scope, domain
                return
            is_meant = hits and has_meaning(query.context)
            warnings = text_warnings(query.context, self.cache.index(query.scope, domain)) if is_meant else []
            job.plan = plan_retrieve(hits, id, warnings, self._stores, self._max_reply_bytes)
        elif isinstance(query, RecommendQuery):
            domain = fold(query.context.domain)
            if (choice := self.cache.choose_soon(query)) is None:
                job.awaits = query.scope, domain
                return
            job.plan = plan_recommend(query, id, choice, settings.domain(domain))
            if query.as_of is None:
                metrics.TEMPERATURE.set(domain, choice.temperature)
        else:
            job.reply = ReplayReply(id, "replay", *self._unless_hung(partial(self._replayer.replay, query)))

    def _unless_hung(self, read: Callable[[], T]) -> T:
        """After a read has taken long to fail, none is tried for a moment, as each would take as long."""
        if self._hang:
            raise self._hang.with_traceback(None)
        began = time.monotonic()
        try:
            return read()
        except Unavailable as error:
            if self._defers and time.monotonic() - began > _HUNG_SECONDS:
                self._hang, self._hangs_until = error, time.monotonic() + _HUNG_SECONDS
            raise

    def _fetch(self, jobs: Sequence[_Job]) -> Fetched:
        plans = [job.plan for job in jobs if job.plan]
        cited, keys = [each for plan in plans for each in plan.cited], [key for plan in plans for key in plan.keys]
        return Fetched(self._stores, cited, keys)

    def _render(self, fetched: Fetched | None, job: _Job) -> None:
        job.reply = job.plan and job.plan.render(fetched or self._unless_hung(partial(self._fetch, [job])))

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


def _queries_in(record: bytes, settings: Settings) -> list[bytes]:
    """A record that is too large to be taken apart stands for one query, which is refused."""
    try:
        check_record(record, settings.limits)
    except Refused:
        return [record]
    return unwrap(record) or [record]


def _wanted(job: _Job) -> int:
    return len(job.plan.cited) + len(job.plan.keys) if job.plan else 0


def _answered(job: _Job) -> Answered:
    assert job.reply
    kind = "error" if job.reply.error else job.reply.kind
    metrics.QUERIES.labels(kind).inc()
    metrics.QUERY_SECONDS.labels(kind).observe(job.seconds)
    return Answered(job.reply, job.reply_to, (_subject_named(job.fields) or "")[:4096] or _domain_named(job.fields))


def refuse_query(json: bytes, unnamed_id: str, refusal: Refused) -> ErrorReply:
    """An error reply, under the query's own id if that can be read."""
    try:
        fields = parse(json, _READABLE_NESTING) if len(json) < _READABLE_BYTES else {}
    except Refused:
        fields = {}
    return _error_reply(fields, unnamed_id, Failure(cast(Any, refusal.reason), str(refusal)))


def _error_reply(fields: dict[str, Any], unnamed_id: str, failure: Failure) -> ErrorReply:
    id, kind = fields.get("id"), fields.get("kind")
    query_id = str(id)[:1024] if type(id) in (str, int) and id != "" else unnamed_id
    echo = fields.get("echo") if kind == "recommend" else None
    echo = echo if isinstance(echo, dict) and len(encode(echo)) <= ECHO_BYTES else None
    subject = (_subject_named(fields) or "")[:4096] or None
    return ErrorReply(query_id, kind[:100] if isinstance(kind, str) else None, failure, subject, echo)


def _subject_named(fields: dict[str, Any]) -> str | None:
    subject = fields.get("subject")
    return str(subject) if fields.get("kind") == "recommend" and type(subject) in (str, int) else None


def _domain_named(fields: dict[str, Any]) -> str | None:
    context = fields.get("context")
    return fold(str(context["domain"]))[:4096] if isinstance(context, dict) and "domain" in context else None
