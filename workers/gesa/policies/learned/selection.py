"""How the `learned` policy chooses: from a model's predictions to options, with their probabilities and evidence."""

import math
import random
from collections.abc import Sequence

import numpy as np

from gesa.learning import Contexts, parameters
from gesa.learning.exploration import Bids, bids, soften
from gesa.meaning.meanings import Meaning
from gesa.messages.events import Action
from gesa.messages.queries import RecommendQuery
from gesa.policies.learned import remarks
from gesa.policies.learned.fit import Fit
from gesa.policies.protocol import (
    SAMPLES,
    Choice,
    Estimates,
    Evidence,
    Option,
    as_action,
    candidates_of,
    leaves_open,
    share_out,
)
from gesa.policies.signals import Velocity
from gesa.policies.tuning import RESTLESS, Box
from gesa.policies.wording import readable
from gesa.retrieval.features import Floats
from gesa.settings import DomainSettings

_CLEAR_LEAD, _TOLD_APART = 1.0, 1.645  # standard errors
_VAGUE = 2  # times the leader's standard error
_MOST_FROM_HISTORY = 1000


def select(
    query: RecommendQuery,
    meaning: Meaning | None,
    fit: Fit,
    temperature: float,
    velocity: Velocity,
    settings: DomainSettings,
) -> Choice:
    """The options are in the order of their expected rewards."""
    model, heat, names = fit.model, temperature / 100, [name for name, _ in fit.layout.context]
    actions = list((candidates_of(query) or _from_history(query, fit)).values())
    places = {action.type: at for at, action in enumerate(actions)}
    context, candidates = fit.layout.contexts(query.context, meaning), fit.candidates(actions)
    means, variances, margins, chances, are_untried = (each[0] for each in fit.predict(context, candidates))
    errors, support = np.sqrt(variances) + 1e-300, model.support[candidates.actions]
    is_judged = (support > 0) | ~np.isnan(candidates.values).all(0)

    bounds = np.array([means, means - margins, means + margins])
    bounds = bounds.clip(0, 1) if model.scale.is_binary and not fit.is_own else bounds
    if settings.costs:
        costs = np.array([settings.cost_of(each.type) for each in actions])
        means, bounds = means - costs, bounds - costs

    # What leads is what is best known to pay; an optimistic try of something else is exploration.
    optimism = np.full(len(actions), parameters.CAUTION) if velocity.widening else model.optimism(candidates.actions)
    order = np.lexsort((-means - errors * np.minimum(optimism, 0), ~is_judged))
    figures = (each[order].tolist() for each in (is_judged, np.round(100 * chances, 2), support, *bounds))
    options = [
        Option(actions[at], reward, chance, count, 0.0, (low, high)) if judged else Option(actions[at])
        for at, judged, chance, count, reward, low, high in zip(order.tolist(), *figures, strict=True)
    ]
    trials = model.trial_shares(candidates.actions)

    def bids_of(some: Sequence[Option]) -> Bids:
        own = np.array([places[each.action.type] for each in some])
        return bids(means[own], variances[own], optimism[own], trials[own], heat)

    def share(some: Sequence[Option]) -> None:
        share_out(some, soften(*bids_of(some)).tolist(), query.max_exploration)

    def stop_trying() -> None:
        """Optimism lasts until a try has taught something, which would be for ever."""
        are_vague = ~is_judged | (errors > _VAGUE * errors[order[0]])
        optimism[are_vague], trials[:] = parameters.CAUTION, 0
        share(options)

    def explain(option: Option) -> Evidence:
        at, remark = places[option.action.type], ""
        action, catalogue = int(candidates.actions[at]), model.additive.catalogue
        is_open = leaves_open(option.action) and fit.is_detailed(action)
        if not support[at] and catalogue and option.action.features:
            action = catalogue.most_like(candidates.values[:, at], model.support)
            like = model.action_types[action]
            remark = f"It is judged by its features, and the citations are of {like}, which is like it."
        found, unshared = fit.cite(context, action, max(settings.retrieved, SAMPLES * is_open))
        found = [each._replace(scope=query.scope) for each in found]
        if unshared is not None and not remark:
            remark = f"None of its episodes has this {readable(names[unshared])}, so it rests on no like episode."
        elif are_untried[at] and not remark:
            remark = "That rests on no like episode, as it has not been taken in such a context."
        return Evidence(found[: settings.retrieved], found if is_open else (), remark)

    def is_clear(leader: Option, other: Option) -> bool:
        first, second = places[leader.action.type], places[other.action.type]
        return bool(means[first] - means[second] > _CLEAR_LEAD * math.hypot(errors[first], errors[second]))

    def tune(option: Option, box: Box, dice: random.Random) -> Floats:
        tuner = fit.tuner(option.action.type, box)
        if tuner is None or dice.random() < RESTLESS + parameters.HOT_EXPLORATION * heat:
            return box.anywhere(dice)
        columns = model.encode(context, candidates).columns[0, model.trials.axes]
        return tuner.draw(columns.astype(float), heat, np.random.default_rng(dice.getrandbits(64)))

    share(options)
    leads = ((means[order[0]] - means) / np.hypot(errors, errors[order[0]]))[order[1:]]
    tied = [actions[at].type for at in order[1:][leads < _TOLD_APART].tolist()]
    remark, warnings = remarks.of_model(model, names, settings)
    untried = [actions[at].type for at in order[are_untried[order]].tolist()]
    choice = Choice(options, explain, is_clear, tied, remark, warnings, "episode", share=share, bids=bids_of, tune=tune)
    choice.position = lambda slot: float(model.positions[min(slot, len(model.positions) - 1)])
    choice.fit, choice.stop_trying = fit, stop_trying
    choice.untried = frozenset(untried)
    return choice


def estimate(
    queries: Sequence[RecommendQuery], meanings: Sequence[Meaning | None], fit: Fit, settings: DomainSettings
) -> Estimates:
    """The queries must have the same candidates."""
    actions = list((candidates_of(queries[0]) or _from_history(queries[0], fit)).values())
    values, embeddings = zip(*map(fit.layout.contexts, (each.context for each in queries), meanings), strict=True)
    predicted = fit.predict(Contexts(np.hstack(values), np.vstack(embeddings)), candidates := fit.candidates(actions))
    is_known = fit.model.support[candidates.actions] > 0
    means = predicted.means.clip(0, 1) if fit.model.scale.is_binary and not fit.is_own else predicted.means
    means = np.where(is_known | ~np.isnan(candidates.values).all(0), means, np.nan) - [
        settings.cost_of(each.type) for each in actions
    ]
    return Estimates(actions, means, predicted.are_untried | ~is_known)


def _from_history(query: RecommendQuery, fit: Fit) -> dict[str, Action]:
    types, support = fit.model.action_types, fit.model.support
    actions = {types[at]: Action(types[at]) for at in np.argsort(-support[:-1], kind="stable")[:_MOST_FROM_HISTORY]}
    if query.default is not None:
        actions[as_action(query.default).type] = as_action(query.default)
    return actions
