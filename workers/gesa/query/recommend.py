"""The query `recommend`: draws from a policy's choice, and writes the reply."""

import random
import uuid
from typing import NamedTuple

from msgspec.structs import replace

from gesa.messages.base import encode
from gesa.messages.events import Action, ActionEvent, fold
from gesa.messages.queries import RecommendQuery
from gesa.messages.replies import Alternative, Fetch, Recommendation, WouldChoose
from gesa.policies import signals
from gesa.policies.parameters import generate
from gesa.policies.protocol import Choice, Evidence, Option, as_action
from gesa.policies.signals import COLD_START_EPISODES
from gesa.query.plan import Plan
from gesa.retrieval.reader import Fetched
from gesa.settings import Settings

_EPISODE_IDS = uuid.UUID("6f1d0c0e-5a3b-4f0a-9a57-9e5a6e5a0001")


def plan_recommend(query: RecommendQuery, query_id: str, choice: Choice, settings: Settings) -> Plan[Recommendation]:
    """Draws an option. The episodes behind it are wanted only to fill in what the caller left open."""
    domain = fold(query.context.domain)
    identity = encode([query.scope, domain, query_id]).decode()
    dice = random.Random(identity)
    drawn = choice.draw(dice)
    evidence = choice.explain(drawn) if drawn else Evidence()
    is_open = drawn and (drawn.action.parameters is None or drawn.action.description is None)
    cited = evidence.citations if is_open and evidence.detailed else ()

    def render(fetched: Fetched) -> Recommendation:
        strategy = None
        if drawn:
            similar = [(episode, each.log_score) for each in cited if (episode := fetched.episode(each))]
            confidence = drawn.confidence if drawn.support else None  # without evidence there is no claim to judge
            marks = {"confidence": confidence, "probability": drawn.probability, "query_id": query_id}
            action = generate(drawn.action, similar, choice.temperature, dice)
            strategy = replace(action, source="gesa_recommended", **marks)
        episode_id = query.episode_id or str(uuid.uuid5(_EPISODE_IDS, identity))
        advice = _Advice(drawn, strategy, _ids(evidence), episode_id)
        return _write(query, query_id, choice, advice, apprentice=settings.domain(domain).apprentice)

    return Plan(render, cited)


class _Advice(NamedTuple):
    drawn: Option | None
    strategy: Action | None
    refs: tuple[str, ...]
    episode_id: str


def _ids(evidence: Evidence) -> tuple[str, ...]:
    return tuple(each.id for each in evidence.citations)


def _write(
    query: RecommendQuery, query_id: str, choice: Choice, advice: _Advice, *, apprentice: bool
) -> Recommendation:
    (drawn, strategy, refs, episode_id), temperature = advice, choice.temperature
    fetch = signals.fetch(query.context)
    reasoning = _reasoning(choice, drawn, fetch)
    would_choose = None
    if apprentice:
        if drawn and strategy:
            would_choose = WouldChoose(strategy, drawn.probability, drawn.confidence, refs)
        choice, drawn = _defer(query, choice)
        refs = _ids(choice.explain(drawn)) if drawn else ()
        strategy = None
        if drawn:
            source = drawn.action.source or "automatic"
            strategy = replace(drawn.action, source=source, probability=1.0, query_id=query_id)
        stands = f"the default, {strategy.type}, stands" if strategy else "there is no default to follow"
        reasoning = f"Apprentice mode: {stands}. {reasoning}"
    event = None
    if strategy:
        event = ActionEvent(episode_id, query.context, strategy, query.as_of, query.scope, temperature=temperature)
    return Recommendation(
        query_id,
        "recommend",
        domain=fold(query.context.domain),
        strategy=strategy,
        probability=drawn.probability if drawn else 0.0,
        confidence=drawn.confidence if drawn else 0.0,
        episodic_support=drawn.support if drawn else 0,
        episode_refs=refs,
        alternatives_considered=tuple(
            Alternative(type, option.expected_reward, option.support, choice.pending(type), option.probability)
            for option in choice.options
            for type in [option.action.type]
        ),
        temperature=temperature,
        exploration_bias=1 - choice.options[0].probability if drawn else 0.0,
        gap_velocity=choice.velocity.slope,
        reasoning=reasoning,
        cold_start=choice.episodes < COLD_START_EPISODES,
        fetch=fetch,
        event=event,
        scope=query.scope,
        would_choose=would_choose,
    )


def _defer(query: RecommendQuery, choice: Choice) -> tuple[Choice, Option | None]:
    """The same options, with all the probability on the caller's default."""
    options = [replace(option, probability=0.0) for option in choice.options]
    if query.default is None:
        return replace(choice, options=options), None
    default = as_action(query.default)
    listed = next((option for option in options if option.action.type == default.type), Option(default))
    taken = replace(listed, action=listed.action if isinstance(query.default, str) else default, probability=1.0)
    return replace(choice, options=[taken, *(option for option in options if option is not listed)]), taken


def _reasoning(choice: Choice, drawn: Option | None, fetch: Fetch) -> str:
    if drawn is None and choice.remark:
        return choice.remark
    if choice.episodes < COLD_START_EPISODES or drawn is None:
        if drawn is None:
            how = "no candidates or default were given"
        elif len(choice.options) == 1:
            how = f"{drawn.action.type} is the only action offered"
        else:
            how = f"{drawn.action.type} was drawn with probability {drawn.probability:.2f}"
        whether = f" Fetch is {fetch.score:g}: {fetch.decision}." if fetch.decision else ""
        return f"Cold start ({choice.episodes} of {COLD_START_EPISODES} complete episodes): {how}.{whether}"
    if drawn.support:
        evidence = f"has expected reward {drawn.expected_reward:.3g} and confidence {drawn.confidence:.0f}"
        evidence += f" from {drawn.support:,} {choice.support_is}" + "s" * (drawn.support > 1)
    else:
        evidence = f"has no {choice.support_is} behind it"
    if drawn.probability < 1:
        evidence += f", and was drawn with probability {drawn.probability:.3g}"
    if drawn is not choice.options[0]:
        evidence += f" to explore; {choice.options[0].action.type} leads"
    trend = "; the gap is widening, which favours surer strategies" if choice.velocity.widening else ""
    return f"At temperature {choice.temperature:.1f}, {drawn.action.type} {evidence}{trend}. {choice.remark}".strip()
