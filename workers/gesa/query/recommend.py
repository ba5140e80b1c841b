"""The query `recommend`: draws from a policy's choice, and writes the reply."""

import random
import uuid
from typing import NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from gesa.messages.base import encode
from gesa.messages.events import Action, ActionEvent, fold
from gesa.messages.queries import RecommendQuery
from gesa.messages.replies import Alternative, Recommendation, WouldChoose
from gesa.policies import signals
from gesa.policies.parameters import Filler, precedent
from gesa.policies.protocol import Choice, Evidence, Option, as_action, candidates_of
from gesa.policies.signals import COLD_START_EPISODES
from gesa.policies.wording import listing
from gesa.query.plan import Plan
from gesa.query.reasoning import explain_draw
from gesa.retrieval.reader import Fetched
from gesa.settings import DomainSettings

_EPISODE_IDS = uuid.UUID("6f1d0c0e-5a3b-4f0a-9a57-9e5a6e5a0001")
_HOLDOUT_SEED = 1  # changing it would move subjects between the groups
_CANDIDATES_BYTES = 4096


class _Draw(NamedTuple):
    choice: Choice
    option: Option | None
    evidence: Evidence

    @property
    def refs(self) -> tuple[str, ...]:
        return tuple(each.id for each in self.evidence.citations)


def plan_recommend(query: RecommendQuery, query_id: str, choice: Choice, own: DomainSettings) -> Plan[Recommendation]:
    """Draws an option. The episodes behind it are wanted only to fill in what the caller left open."""
    identity = encode([query.scope, fold(query.context.domain), query_id]).decode()
    dice, episode_id = random.Random(identity), query.episode_id or str(uuid.uuid5(_EPISODE_IDS, identity))
    is_held_out = (
        not own.apprentice and is_in_holdout(query.subject or episode_id, own.holdout) and bool(choice.options)
    )
    advised = _draw(_unadvised(query, choice, uniform=True) if is_held_out else choice, dice)
    taken = _draw(_unadvised(query, choice, uniform=False), random.Random(0)) if own.apprentice else advised
    samples = () if is_held_out else advised.evidence.samples

    def render(fetched: Fetched) -> Recommendation:
        found = [
            precedent(one, each.log_score, own.reward_weights) for each in samples if (one := fetched.episode(each))
        ]
        filler = Filler(found, own.retrieved, choice.temperature / 100, dice)
        option = advised.option
        advice = _recommended(filler.fill(option.action), option, query_id) if option else None
        strategy = _as_it_stands(taken.option, query_id) if own.apprentice or is_held_out else advice
        if strategy and not own.apprentice:
            strategy = replace(strategy, candidates=_on_offer(query, taken.choice))
        reply = _write(query, query_id, taken, strategy, episode_id)
        if filler.left_out:
            left_out = f"Left out of the strategy, as similar episodes do not agree on it: {listing(filler.left_out)}."
            reply = replace(reply, warnings=(*reply.warnings, left_out))
        if is_held_out and reply.event:
            how = "a uniform draw" if query.default is None else "the default"
            reasoning = (
                f"Holdout: {reply.event.action.type} is {how}, and not advice, so that the advice can be judged."
            )
            return replace(reply, holdout=True, event=replace(reply.event, holdout=True), reasoning=reasoning)
        reasoning = explain_draw(choice, advised.option, reply.fetch, advised.evidence.remark)
        if not own.apprentice:
            return replace(reply, reasoning=reasoning)
        stands = f"the default, {strategy.type}, stands" if strategy else "there is no default to follow"
        would = WouldChoose(advice, option.probability, option.confidence, advised.refs) if advice and option else None
        return replace(reply, reasoning=f"Apprentice mode: {stands}. {reasoning}", would_choose=would)

    return Plan(render, samples)


def is_in_holdout(name: str, share: float) -> bool:
    """A larger share keeps those of a smaller one."""
    return xxh3_64_intdigest(name.encode(), _HOLDOUT_SEED) < share * 2**64


def _draw(choice: Choice, dice: random.Random) -> _Draw:
    option = choice.draw(dice)
    return _Draw(choice, option, choice.explain(option) if option else Evidence())


def _unadvised(query: RecommendQuery, choice: Choice, *, uniform: bool) -> Choice:
    """The same options, with all the probability on the caller's default. Without one: on all alike, or on none."""
    chance = 1 / len(choice.options) if uniform and query.default is None else 0.0
    options = [replace(option, probability=chance) for option in choice.options]
    if query.default is None:
        return replace(choice, options=options)
    default = as_action(query.default)
    listed = next((option for option in options if option.action.type == default.type), Option(default))
    taken = replace(listed, action=listed.action if isinstance(query.default, str) else default, probability=1.0)
    return replace(choice, options=[taken, *(option for option in options if option is not listed)])


def _recommended(action: Action, option: Option, query_id: str) -> Action:
    confidence = option.confidence if option.support else None  # without evidence there is no claim to judge
    return replace(
        action, source="gesa_recommended", confidence=confidence, probability=option.probability, query_id=query_id
    )


def _as_it_stands(option: Option | None, query_id: str) -> Action | None:
    if option is None:
        return None
    source = option.action.source or "automatic"
    return replace(option.action, source=source, probability=option.probability, query_id=query_id)


def _on_offer(query: RecommendQuery, choice: Choice) -> tuple[str, ...] | None:
    """None for a catalogue that would swell every event."""
    types = tuple(dict.fromkeys([*candidates_of(query), *sorted(option.action.type for option in choice.options)]))
    return types if len(encode(types)) <= _CANDIDATES_BYTES else None


def _write(
    query: RecommendQuery, query_id: str, draw: _Draw, strategy: Action | None, episode_id: str
) -> Recommendation:
    choice, drawn, event = draw.choice, draw.option, None
    if strategy:
        event = ActionEvent(
            episode_id,
            query.context,
            strategy,
            query.as_of,
            query.scope,
            temperature=choice.temperature,
            subject=query.subject,
        )
    return Recommendation(
        query_id,
        "recommend",
        domain=fold(query.context.domain),
        strategy=strategy,
        probability=drawn.probability if drawn else 0.0,
        confidence=drawn.confidence if drawn else 0.0,
        episodic_support=drawn.support if drawn else 0,
        episode_refs=draw.refs,
        alternatives_considered=tuple(
            Alternative(type, each.expected_reward, each.support, choice.pending(type), each.probability, each.interval)
            for each in choice.options
            for type in [each.action.type]
        ),
        temperature=choice.temperature,
        exploration_bias=1 - choice.options[0].probability if drawn else 0.0,
        gap_velocity=choice.velocity.slope,
        reasoning="",
        cold_start=choice.episodes < COLD_START_EPISODES,
        fetch=signals.fetch(query.context),
        event=event,
        scope=query.scope,
        warnings=tuple(choice.warnings),
    )
