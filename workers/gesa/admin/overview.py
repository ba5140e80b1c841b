"""What the dashboard shows, in wire form. A scope of None is every scope."""

from collections import defaultdict
from typing import Any

import msgspec

from gesa.admin.overview_store import DELAY_EDGES, PAGE, Summaries
from gesa.conversations.outline import clip
from gesa.conversations.state import decision_of, payload_of
from gesa.conversations.store import ConversationStore
from gesa.decoding import forms
from gesa.evaluation.estimators import rate
from gesa.join.store import JoinStore
from gesa.messages.times import from_micros
from gesa.messages.turns import Turn
from gesa.policies.cooling import FOLLOWED, AdaptiveCooling, steady_temperature
from gesa.policies.signals import COLD_START_EPISODES
from gesa.retrieval.store import DomainStore
from gesa.settings import Settings
from gesa.stores.hot import MemoryStore

Json = dict[str, Any]

_PERIODS = 24
_ACTIONS_DRAWN = 6
_ACTIONS_LISTED = 100
_TRACES_SHOWN = 300


class Overview:
    """The dashboard's views, as JSON values."""

    def __init__(self, cold: JoinStore, settings: Settings) -> None:
        self._cold = cold
        self._settings = settings
        self._summaries = Summaries(cold.clickhouse)

    def domains(self, scope: str | None) -> list[Json]:
        return _named(["scope", "domain", "complete", "pending"], self._summaries.domains(scope))

    def domain(self, scope: str, domain: str) -> Json:
        settings, actions = self._settings.domain(domain), self._summaries.by_action(scope, domain)
        complete, tried = sum(row[1] for row in actions), [row for row in actions if row[1]]
        temperature = steady_temperature(settings.cooling, complete)
        if settings.cooling == "adaptive":
            temperature = AdaptiveCooling(DomainStore(self._cold, scope, domain).first_completed(FOLLOWED)).temperature(
                complete, None
            )
        return {
            "complete": complete,
            "pending": sum(row[2] for row in actions),
            "successes": sum(row[3] for row in actions),
            "coldStartEpisodes": COLD_START_EPISODES,
            "temperature": temperature,
            "policy": settings.policy,
            "cooling": settings.cooling,
            "actions": _named(["type", "complete", "pending", "successes", "reward"], actions[:_ACTIONS_LISTED]),
            **self._breakdown(scope, domain, tried),
        }

    def episodes(self, scope: str, domain: str, state: str, before: tuple[int, str]) -> Json:
        rows = self._summaries.episodes(scope, domain, state, before)
        names = ["id", "timestamp", "state", "type", "reward", "success", "source", "actionRevision", "outcomeRevision"]
        return {"episodes": _named(names, rows), "next": f"{rows[-1][1]}:{rows[-1][0]}" if len(rows) == PAGE else None}

    def conversations(self, scope: str | None) -> list[Json]:
        return _named(["scope", "id", "timestamp", "episodes", "turns", "goal"], self._summaries.conversations(scope))

    def timeline(self, scope: str, conversation_id: str) -> Json:
        store = ConversationStore(self._cold.clickhouse, MemoryStore(0, 0))
        chain = store.chains([(scope, conversation_id)])[scope, conversation_id]
        store.read_payloads(shown := chain[-_TRACES_SHOWN:])
        traces = []
        for trace in shown:
            decision, given = decision_of(trace), msgspec.json.decode(payload_of(trace).body or b"{}")
            detail = given.get("tool") or given.get("outcome")
            words = forms.read(given, Turn).words if trace.kind == "turn" else ""
            text = " ".join(filter(None, [words, detail and msgspec.json.encode(detail).decode()]))
            shown_as = {"role": decision.role or trace.kind, "text": clip(text, 2000), "events": decision.events}
            traces.append({"timestamp": from_micros(decision.time), "episodeId": trace.episode_id} | shown_as)
        return {"traces": traces, "earlier": len(chain) - len(shown)}

    def rejects(self, scope: str | None) -> Json:
        latest = _named(
            ["timestamp", "reason", "message", "topic", "offset", "original"], self._summaries.rejects(scope)
        )
        return {"counts": dict(self._summaries.reject_counts(scope)), "latest": latest}

    def _breakdown(self, scope: str, domain: str, tried: list[tuple[Any, ...]]) -> Json:
        start, end = min((row[5] for row in tried), default=0), max((row[6] for row in tried), default=0)
        types, width = [row[0] for row in tried[:_ACTIONS_DRAWN]], (end - start) // _PERIODS + 1
        periods: dict[tuple[int, int], list[float]] = defaultdict(lambda: [0, 0])  # episodes and reward
        sources: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])  # and successes
        delays = {edge: {"from": edge, "successes": 0, "failures": 0} for edge in DELAY_EDGES}
        for action, period, source, delay, success, count, reward in self._summaries.breakdown(
            scope, domain, types, start, width
        ):
            for sums in periods[action, period], sources[source]:
                sums[:2] = sums[0] + count, sums[1] + reward
            sources[source][2] += count * success
            delays[int(delay)]["successes" if success else "failures"] += count
        return {
            "series": [
                {
                    "type": type,
                    "points": [
                        {
                            "timestamp": from_micros(min(start + period * width + width // 2, end)),
                            "episodes": count,
                            "reward": total / count,
                        }
                        for (action, period), (count, total) in sorted(periods.items())
                        if action == number and period >= 0
                    ],
                }
                for number, type in enumerate(types, 1)
            ],
            "sources": [
                {"source": source, "episodes": count, "reward": total / count, "success": rate(successes, int(count))}
                for source, (count, total, successes) in sorted(sources.items())
            ],
            "delays": list(delays.values()),
        }


def _named(names: list[str], rows: list[tuple[Any, ...]]) -> list[Json]:
    return [
        {name: from_micros(value) if name == "timestamp" else value for name, value in zip(names, row, strict=False)}
        for row in rows
    ]
