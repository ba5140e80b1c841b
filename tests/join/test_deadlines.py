from tests.support.events import action, at, exported, outcome

DEADLINE = '[domains.ops]\noutcome_deadline = "2d"\ndefault_reward = -1\n'
NEVER = "2999-01-01T00:00:00Z"


def test_an_outcome_is_assumed_at_the_deadline_and_a_real_one_replaces_it(open_store):
    store = open_store(DEADLINE)
    store.record_action(action("a"))
    [episode] = exported(store)
    assert episode["outcome"] == outcome("a", False, reward=-1, observedAt=at(2), revision=0, assumed=True)
    store = open_store(DEADLINE)
    assert store.retrieve("ops").matches[0].episode.outcome_revision == 0
    store.record_outcome(outcome("a"))
    assert [(m.episode.outcome.assumed, m.episode.outcome.reward) for m in store.retrieve("ops").matches] == [
        (False, 1)
    ]


def test_an_action_s_own_deadline_overrides_the_domain_s(open_store):
    store = open_store(DEADLINE)
    store.record_action(action("patient", deadline=NEVER))
    store.record_action(action("put off"))
    store.record_action(action("put off", deadline=NEVER, revision=2))
    store.record_action(action("hasty", domain="other", deadline=at(1)))
    store.record_action(action("none", domain="other"))
    assert [(e["id"], e["outcome"]["reward"], e["outcome"]["observedAt"]) for e in exported(store)] == [
        ("hasty", 0, at(1))
    ]


def test_a_deadline_set_later_holds_for_episodes_that_are_pending_already(open_store):
    open_store().record_action(action("a"))
    assert open_store('[domains.ops]\noutcome_deadline = "9000d"\n').status().pending == 1
    assert open_store(DEADLINE).status().complete == 1


def test_a_deadline_that_was_lifted_does_not_fire(open_store):
    open_store(DEADLINE).record_action(action("a"))
    assert open_store().status().pending == 1
    assert open_store(DEADLINE).status().complete == 1
