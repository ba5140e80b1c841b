"""Rank, reward and activate, on a client."""

import uuid
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from gesa.client.base import Client
from gesa.config.service import FOLLOW_SECONDS
from gesa.decoding.decode import InputKind, read_action
from gesa.decoding.records import LocalRecord
from gesa.errors import Refused
from gesa.messages import times
from gesa.messages.base import Message, encode
from gesa.messages.events import ActionEvent, Episode, Name, Outcome, fold
from gesa.messages.personalizer import merge_features
from gesa.personalizer.deferred import defer, read_deferred

_REWARD_WAIT = timedelta(minutes=10)  # Personalizer's default


class RankableAction(Message, frozen=True):
    """A candidate."""

    id: Name
    features: tuple[Any, ...] = ()


class RankRequest(Message, frozen=True):
    """The first action that is not excluded is the caller's default."""

    actions: tuple[RankableAction, ...]
    context_features: tuple[Any, ...] = ()
    excluded_actions: tuple[str, ...] = ()
    event_id: str | None = None
    defer_activation: bool = False


class RewardRequest(Message, frozen=True):
    """Any finite number."""

    value: float


class Loop:
    """Personalizer's name for a domain. Each call returns once what it records is durable."""

    def __init__(self, client: Client, scope: str, domain: str) -> None:
        self._client, self._scope, self._domain = client, scope, fold(domain)

    def rank(self, request: RankRequest) -> dict[str, Any]:
        excluded, id = set(request.excluded_actions), request.event_id or uuid.uuid4().hex
        candidates = [
            {"type": each.id, "features": merge_features(each.features) or None}
            for each in request.actions
            if each.id not in excluded
        ]
        if not candidates:
            raise Refused("invalid", "actions has none that is not excluded; expected at least one")
        types = [str(each["type"]) for each in candidates]
        if request.event_id and (earlier := self._client.get(id, scope=self._scope).episode):
            chosen, chances = earlier.action.type, self._as_before(earlier, types)
        else:
            context = {"domain": self._domain, "features": merge_features(request.context_features) or None}
            advice = self._client.recommend(
                context, candidates, default=types[0], id=id, episode_id=id, scope=self._scope
            )
            assert advice.event
            if request.defer_activation:
                defer(self._client.clickhouse(), advice.event)
            else:
                self._record("action", self._started(advice.event))
            chosen, chances = advice.event.action.type, {a.type: a.probability for a in advice.alternatives_considered}
        order = dict.fromkeys([chosen, *chances, *(each.id for each in request.actions)])
        ranking = [{"id": type, "probability": chances.get(type, 0.0)} for type in order]
        return {"ranking": ranking, "eventId": id, "rewardActionId": chosen}

    def reward(self, id: str, request: RewardRequest) -> None:
        """The earliest stands. It may come before the activation, and waits for it."""
        self._record("outcome", Outcome(id, reward=request.value, scope=self._scope), may_conflict=True)

    def activate(self, id: str) -> None:
        """Does nothing for an event that was not deferred."""
        if body := read_deferred(self._client.clickhouse(), self._scope, id):
            event = read_action(body)
            if event.timestamp is None:  # kept as it is sent, so that a second activation is a duplicate
                defer(self._client.clickhouse(), event := self._started(event))
            self._record("action", event, may_conflict=True)

    def _started(self, event: ActionEvent) -> ActionEvent:
        now = times.from_micros(times.now())
        own = self._client.config.current(FOLLOW_SECONDS).domain(fold(event.context.domain))
        return replace(event, timestamp=now, deadline=None if own.outcome_deadline else now + _REWARD_WAIT)

    def _as_before(self, earlier: Episode, types: list[str]) -> dict[str, float]:
        """A request that is sent again gets the action that was recorded. Only its own probability is still known."""
        if earlier.context.domain != self._domain or earlier.action.type not in types:
            raise Refused("conflict", f"the eventId {earlier.id!r} was used for another request; expected a new one")
        chance = earlier.action.probability or 1.0
        return dict.fromkeys(types, (1 - chance) / max(len(types) - 1, 1)) | {earlier.action.type: chance}

    def _record(self, kind: InputKind, event: Message, *, may_conflict: bool = False) -> None:
        receipt = self._client.record_json(kind, [LocalRecord(0, times.now() // 1000, encode(event))])
        self._client.flush()
        for reject in receipt.rejects:
            if not (may_conflict and reject.reason == "conflict"):
                raise Refused(reject.reason, reject.message)
