"""Rank, reward and activate, on a client."""

import uuid
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from gesa.client.blocking import Client
from gesa.decoding.decode import InputKind
from gesa.decoding.limits import check_size
from gesa.decoding.records import LocalRecord
from gesa.errors import Refused
from gesa.messages import times
from gesa.messages.base import Message, encode
from gesa.messages.events import Action, ActionEvent, Name, Outcome, fold
from gesa.messages.personalizer import merge_features
from gesa.personalizer.recent import RecentRanks
from gesa.personalizer.storage import LoopStorage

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


class Loops:
    """A loop is Personalizer's name for a domain. Each call returns once what it records is durable."""

    def __init__(self, client: Client, storage: LoopStorage) -> None:
        self._client, self._storage, self._recent = client, storage, RecentRanks()

    def rank(self, scope: str, domain: str, request: RankRequest) -> dict[str, Any]:
        excluded, id = set(request.excluded_actions), request.event_id or uuid.uuid4().hex
        candidates = [
            {"type": each.id, "features": merge_features(each.features) or None}
            for each in request.actions
            if each.id not in excluded
        ]
        if not candidates:
            raise Refused("invalid", "actions has none that is not excluded; expected at least one")
        check_size("eventId", len(id.encode()), self._client.settings.limits.id_bytes, "bytes")
        types, defers = [str(each["type"]) for each in candidates], request.defer_activation
        if request.event_id and (action := self._storage.earlier_action(scope, domain, id, or_deferred=defers)):
            chances = _as_before(id, action, types)
        else:
            context = {"domain": domain, "features": merge_features(request.context_features) or None}
            advice = self._client.recommend(context, candidates, default=types[0], id=id, episode_id=id, scope=scope)
            assert advice.event
            event = self._recent.first(drawn := self._started(advice.event))
            action, chances = event.action, {each.type: each.probability for each in advice.alternatives_considered}
            if event is not drawn:
                chances = _as_before(id, action, types)
            self._keep(event, defers=defers)  # a repeat is kept again, as its first attempt may have failed
        order = dict.fromkeys([action.type, *chances, *(each.id for each in request.actions)])
        ranking = [{"id": type, "probability": chances.get(type, 0.0)} for type in order]
        return {"ranking": ranking, "eventId": id, "rewardActionId": action.type}

    def reward(self, scope: str, domain: str, id: str, request: RewardRequest) -> None:
        """The earliest stands. It may come before the activation, and waits for it."""
        outcome = Outcome(id, reward=request.value, scope=scope, episode_domain=domain)
        self._record("outcome", outcome, may_conflict=True)

    def activate(self, scope: str, domain: str, id: str) -> None:
        """Does nothing for an event that was not deferred."""
        if event := self._storage.deferred(scope, domain, id):
            if event.timestamp is None:  # kept as it is sent, so that a second activation is a duplicate
                self._storage.defer(event := self._started(event))
            self._record("action", replace(event, id_per_domain=True), may_conflict=True)

    def _started(self, event: ActionEvent) -> ActionEvent:
        now, own = times.from_micros(times.now()), self._storage.settings().domain(fold(event.context.domain))
        return replace(event, timestamp=now, deadline=None if own.outcome_deadline else now + _REWARD_WAIT)

    def _keep(self, event: ActionEvent, *, defers: bool) -> None:
        try:
            if defers:
                self._storage.defer(replace(event, timestamp=None, deadline=None))
            else:
                self._record("action", replace(event, id_per_domain=True))
        except Refused:
            self._recent.drop(event)
            raise

    def _record(self, kind: InputKind, event: Message, *, may_conflict: bool = False) -> None:
        receipt = self._client.record_json(kind, [LocalRecord(0, times.now() // 1000, encode(event))])
        self._client.flush()
        for reject in receipt.rejects:
            if not (may_conflict and reject.reason == "conflict"):
                raise Refused(reject.reason, reject.message)


def _as_before(id: str, earlier: Action, types: list[str]) -> dict[str, float]:
    """A request that is sent again gets the action that was recorded. Only its own probability is still known."""
    if earlier.type not in types:
        raise Refused("conflict", f"the eventId {id!r} was used for another request; expected a new one")
    chance = earlier.probability or 1.0
    return dict.fromkeys(types, (1 - chance) / max(len(types) - 1, 1)) | {earlier.type: chance}
