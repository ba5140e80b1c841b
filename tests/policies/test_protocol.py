"""The checks that every policy must pass, baselines too."""

import random
from datetime import timedelta

import pytest

from gesa.evaluation.replay import policy_named
from gesa.messages.events import Context
from gesa.messages.queries import RecommendQuery
from gesa.retrieval.store import DomainStore
from tests.support.events import NOON, action, at, outcome
from tests.support.internals import session_of

QUERY = RecommendQuery(Context("ops", features={"size": 1}), candidates=("a", "b", "c"), as_of=NOON + timedelta(days=9))


@pytest.fixture
def rows(store):
    for number in range(120):
        context, type = {"features": {"size": number % 5}}, "abc"[number % 3]
        store.record_action(action(str(number), type, context=context, timestamp=at(number / 200)))
        store.record_outcome(outcome(str(number), type == "a", observedAt=at(1 + number / 200)))
    return [row for page in DomainStore(store.admin().cold(), "", "ops").pages(None, None) for row in page]


def distribution(policy):
    return {option.action.type: option.probability for option in policy.choose(QUERY).options}


def test_every_policy_keeps_the_protocol(store, rows):
    for name in "learned", "gesa", "uniform", "always:a":
        untaught, in_order, shuffled = (
            policy_named(name, store.settings.defaults, session_of(store).view.queries.cache.index("", "ops").meanings)
            for _ in range(3)
        )
        assert sum(distribution(untaught).values()) == pytest.approx(1), name
        in_order.learn(rows)
        for row in random.Random(0).sample(rows * 2, 2 * len(rows)):
            shuffled.learn([row])
        first = distribution(in_order)
        assert sum(first.values()) == pytest.approx(1) and min(first.values()) >= 0, name
        assert first.keys() <= set(QUERY.candidates) and first["a"] == max(first.values()), name
        assert first == pytest.approx(distribution(in_order)) == distribution(shuffled), name
        choice = in_order.choose(QUERY)
        cited = set(choice.explain(choice.options[0]).ids)
        assert cited <= {row.id for row in rows if row.action_type == "a"}, name
