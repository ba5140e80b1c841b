"""The client of a `gesa serve`."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

import msgspec
from more_itertools import constrained_batches

from gesa.admin.eraser import Extent
from gesa.admin.status import Status
from gesa.client.base import Client, selection_of
from gesa.client.http_calls import Calls, Failed
from gesa.client.screening import screen, warn_of
from gesa.config.service import Change, Config, Value
from gesa.decoding.decode import InputKind
from gesa.decoding.envelopes import unwrap
from gesa.decoding.records import LocalRecord, make_reject
from gesa.errors import GesaError, Refused, SettingsError
from gesa.evaluation.report import DEFAULT_POLICIES, Advance
from gesa.messages.base import encode, freeze
from gesa.messages.erasures import Erasure, Names, Target, target_of
from gesa.messages.evaluations import Evaluation
from gesa.messages.queries import Selection
from gesa.messages.rejects import NO_PARTITION, Origin, Receipt, Reject
from gesa.messages.replies import Reply, read_reply
from gesa.messages.turns import LifecycleEvent
from gesa.query.service import refuse_query
from gesa.settings import SHARED, Settings, read_file

log = logging.getLogger(__name__)

T = TypeVar("T")

_LINGER_SECONDS = 0.2
_REQUEST_BYTES, _REQUEST_EVENTS = 1_000_000, 5000
_MOST_WAITING_BYTES = 8_000_000


class HttpClient(Client):
    """Recorded events are sent in the background within moments, and kept until the server has made them durable."""

    _hearing: threading.Event | None  # set to end the stream

    def __init__(self, address: str, settings: Settings) -> None:
        super().__init__(settings)
        self._address = address
        self._calls = Calls(address, settings)
        self._calls.check_token()
        self._start()
        self._flush_at_exit()

    @cached_property
    def config(self) -> Config:
        return cast(Config, _Config(self))

    def record_json(self, kind: InputKind, records: Sequence[LocalRecord]) -> Receipt:
        with self._lock:
            self.flush()
            return self._send(kind, records)

    def ask_json(self, queries: Sequence[bytes]) -> Iterator[Reply]:
        self.flush()
        for query in queries:
            try:
                yield read_reply(self._calls.request("POST", "/v1/queries", query))
            except Failed as failure:
                if b'"queryId"' in failure.body:
                    yield read_reply(failure.body)
                elif isinstance(error := failure.as_error(), Refused):
                    yield refuse_query(query, "", error)
                else:
                    raise error from None

    def flush(self) -> None:
        with self._lock:
            self._check_open()
            for kind, waiting in self._waiting.items():  # the halves join in any order, so each kind goes apart
                receipt = self._send(kind, waiting)
                waiting.clear()
                warn_of([each for each in receipt.rejects if each.offset not in self._refused_at_once], receipt.erased)
            self._refused_at_once.clear()
            self._waiting_bytes = 0

    def status(self) -> Status:
        return self._read("/v1/status", Status)

    def lifecycle(self) -> Iterator[LifecycleEvent]:
        return (freeze(msgspec.json.decode(line, type=LifecycleEvent)) for line in self._lines("/v1/lifecycle"))

    def rejects(self) -> Iterator[Reject]:
        return (msgspec.json.decode(line, type=Reject) for line in self._lines("/v1/rejects"))

    def export_json(self, selection: Selection | None = None) -> Iterator[bytes]:
        return self._lines("/v1/episodes", (selection or Selection()).to_dict())

    def evaluate(
        self,
        domain: str | None = None,
        *,
        scope: str | None = None,
        policies: Sequence[str] = DEFAULT_POLICIES,
        advance: Advance = lambda done, total: None,
        since: datetime | str | float | None = None,
        until: datetime | str | float | None = None,
    ) -> list[Evaluation]:
        filters = selection_of({"domain": domain, "scope": scope, "since": since, "until": until}).to_dict()
        return list(map(freeze, self._read("/v1/evaluations", list[Evaluation], filters | {"policy": list(policies)})))

    def forget(
        self,
        *,
        episode: Names = None,
        conversation: Names = None,
        domain: Names = None,
        subject: Names = None,
        scope: Names = None,
        confirm: Callable[[Target, Extent], bool] | None = None,
    ) -> Erasure | None:
        target = target_of(episode, conversation, domain, scope, subject)
        asked: dict[str, Any] = {target.kind: target.names}
        if scope is not None and target.scope is not None:
            asked["scope"] = [target.scope]
        extent = confirm and self._change("/v1/erasures", asked | {"dryRun": True}).get("extent")
        if (
            confirm
            and extent
            and not confirm(target, msgspec.convert([extent[each] for each in Extent._fields], Extent))
        ):
            return None
        return msgspec.convert(self._change("/v1/erasures", asked)["erasure"], Erasure)

    def erasures(self) -> list[Erasure]:
        return self._read("/v1/erasures", list[Erasure])

    def listen(self) -> None:
        self._is_listening = True
        self.follow_listeners()

    def follow_listeners(self) -> None:
        """Returns once the stream is open, or has failed once."""
        with self._lock:
            if (self.listeners or self._is_listening) and not self._hearing and not self._closed:
                opened, self._hearing = threading.Event(), threading.Event()
                threading.Thread(target=self._hear, args=[opened, self._hearing], daemon=True).start()
                opened.wait(self.settings.timeout)
            elif self._hearing and not (self.listeners or self._is_listening):
                self._hearing.set()
                self._hearing = None

    def _hear(self, opened: threading.Event, ended: threading.Event) -> None:
        while not (ended.is_set() or self._closing.is_set()):
            try:
                for line in self._calls.lines("/v1/recommendations", {"everyScope": True}):
                    opened.set()
                    if ended.is_set() or self._closing.is_set():
                        return
                    if line.startswith(b"data:"):
                        self._tell_listeners(read_reply(line[5:]))
            except GesaError as error:
                log.log(logging.DEBUG if self._closed else logging.WARNING, "cannot listen just now: %s", error)
            opened.set()
            ended.wait(1)

    def _start(self) -> None:
        self._waiting: dict[InputKind, list[LocalRecord]] = {"action": [], "turn": [], "outcome": []}
        self._refused_at_once: set[int] = set()
        self._waiting_bytes = 0
        self._closing = threading.Event()
        self._hearing = None
        self._is_listening = False
        threading.Thread(target=self._send_now_and_then, name="gesa-client", daemon=True).start()

    def _disown(self) -> None:
        self._calls = Calls(self._address, self.settings)

    def _release(self) -> None:
        self._closing.set()
        self._calls.close()

    def _send_now_and_then(self) -> None:
        closing = self._closing
        while not closing.wait(_LINGER_SECONDS):
            try:
                if self._waiting_bytes:
                    self.flush()
            except GesaError as error:
                if not closing.wait(1):
                    log.warning("events wait to be sent: %s", error)

    def _buffer(self, kind: InputKind, record: LocalRecord) -> list[Reject]:
        rejects = screen(kind, [record], self.settings).rejects
        with self._lock:
            self._check_open()
            if self._waiting_bytes > _MOST_WAITING_BYTES:
                self.flush()
            self._waiting[kind].append(record)
            self._refused_at_once.update([record.offset] * bool(rejects))
            self._waiting_bytes += len(record.value or b"")
        return [reject for _, reject in rejects]

    def _send(self, kind: InputKind, records: Sequence[LocalRecord]) -> Receipt:
        events = [
            LocalRecord(each.offset, each.timestamp, json) for each in records for json in unwrap(each.value or b"")
        ]
        receipt = Receipt()
        for some in constrained_batches(
            events, _REQUEST_BYTES, _REQUEST_EVENTS, lambda each: len(each.value or b""), False
        ):
            self._post(kind, some, receipt)
        return receipt

    def _post(self, kind: InputKind, events: Sequence[LocalRecord], receipt: Receipt) -> None:
        """A request that is refused whole is halved, until the event that caused it is alone."""
        values = [each.value or b"" for each in events]
        try:
            body = values[0] if len(values) == 1 else b"[" + b",".join(values) + b"]"
            reply = msgspec.json.decode(self._calls.request("POST", f"/v1/{kind}s", body))
        except Failed as failure:
            if b'"accepted"' in failure.body:
                reply = msgspec.json.decode(failure.body)
            elif failure.status not in (400, 403, 413, 422):
                raise failure.as_error() from None
            else:
                reason = error.reason if isinstance(error := failure.as_error(), Refused) else "invalid"
                reply = {"accepted": 0, "refused": [{"index": 0, "code": reason, "message": str(error)}]}
        if reply["accepted"] + len(reply["refused"]) + len(reply.get("erased", ())) != len(events) and len(events) > 1:
            self._post(kind, events[: len(events) // 2], receipt)
            self._post(kind, events[len(events) // 2 :], receipt)
            return
        receipt.erased += [events[index].offset for index in reply.get("erased", ())]
        for refused in reply["refused"]:
            event, refusal = events[refused["index"]], Refused(refused["code"], refused["message"])
            origin = Origin(f"{self.settings.prefix}.{kind}s", NO_PARTITION, event.offset, 0, None, event.value or b"")
            receipt.rejects.append(make_reject(refusal, origin, event.timestamp * 1000, (None, None, None)))

    def _read(self, path: str, kind: type[T], query: Mapping[str, Any] | None = None) -> T:
        self.flush()
        return msgspec.json.decode(self._calls.checked("GET", path, None, query), type=kind)

    def _change(self, path: str, fields: Mapping[str, Any]) -> Any:
        self.flush()
        return msgspec.json.decode(self._calls.checked("POST", path, encode(fields)))

    def _lines(self, path: str, query: Mapping[str, Any] | None = None) -> Iterator[bytes]:
        self.flush()
        return self._calls.lines(path, query)

    def _only_there(self, *_: Any, **__: Any) -> NoReturn:
        raise GesaError(f"this needs the store itself, which HTTP does not reach; do it where {self._address} runs")

    backup = restore = _cold_store = _installation = _await_workers = _forget = _only_there


class _Config:
    """As `Config`, on the server."""

    def __init__(self, client: HttpClient) -> None:
        self._client = client

    def show(self) -> list[Value]:
        return self._client._read("/v1/config", list[Value])

    def history(self) -> list[Change]:
        return self._client._read("/v1/config/history", list[Change])

    def set(self, key: str, value: Any) -> None:
        if value is None:
            raise SettingsError(f"{key} is given no value; unset it instead")
        self._change(key=key, value=value)

    def unset(self, key: str) -> None:
        self._change(key=key)

    def apply(self, file: str | os.PathLike[str]) -> list[str]:
        values = read_file(Path(file))
        own = [name for name in values if name in Settings.__struct_fields__ and name not in SHARED]  # secrets too
        self._change(tables={name: value for name, value in values.items() if name not in own})
        return own

    def _change(self, **fields: Any) -> None:
        try:
            self._client._change("/v1/config", fields)
        except Refused as refusal:
            raise SettingsError(str(refusal)) from None
