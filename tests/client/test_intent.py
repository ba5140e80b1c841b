"""Input that could be taken for something else is understood, or refused by name."""

from pathlib import Path

import pytest
import typer

import gesa
from gesa.cli.main import app
from tests.support.commands import call_gesa
from tests.support.events import outcome, record
from tests.support.internals import session_of
from tests.support.turns import NO_MODEL, control, say, turn


@pytest.mark.parametrize(("policy", "episodes"), [("learned", 0), ("learned", 30), ("gesa", 30)])
def test_an_empty_list_of_candidates_leaves_nothing_to_recommend(open_store, policy, episodes):
    store = open_store(f"[defaults]\npolicy = '{policy}'")
    for number in range(episodes):
        record(store, str(number))
    for reply in store.recommend("ops", [], default="wait"), store.ask(gesa.RecommendQuery(gesa.Context("ops"), ())):
        assert (reply.strategy, reply.event, reply.alternatives_considered) == (None, None, ())
        assert "No action is eligible" in reply.reasoning
    for reply in store.recommend("ops"), store.ask(gesa.RecommendQuery(gesa.Context("ops"))):
        assert bool(reply.strategy) == bool(episodes)


def test_candidates_of_one_type_must_be_the_same(store):
    small, large = ({"type": "discount", "parameters": {"percent": percent}} for percent in (5, 20))
    for candidates in [small, "wait", large], ["discount", "wait", large]:
        with pytest.raises(gesa.QueryError, match=r'candidates\[2\].type is "discount".*candidates\[0\]'):
            store.recommend("ops", candidates)
    assert len(store.recommend("ops", [small, "wait", small, {"type": "wait"}]).alternatives_considered) == 2


@pytest.mark.parametrize(
    "said",
    [
        {"content": "It is down"},
        {"content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "It is down"}]},
        {"parts": [{"text": "It is down"}]},
        {"text": "It is down", "content": "other"},
    ],
)
def test_a_turn_s_text_may_have_the_name_that_a_chat_api_gives_it(open_store, said):
    store = open_store(embedding_model=NO_MODEL)
    say(store, turn("1", text=None) | said, control("2", close="finalize", outcome={"success": True}))
    assert [episode.action.description for episode in store.export()] == ["It is down"]
    assert store.admin().overview().timeline("", "c", "")["episodes"][0]["traces"][0]["text"] == "It is down"


def test_get_says_hot_only_if_it_did_not_read_clickhouse(store, monkeypatch):
    record(store, "a")
    store.record_outcome(outcome("a", False, revision=2))
    assert store.get("a", history=True).tier == "cold"
    monkeypatch.setattr(session_of(store).store.cold, "find", None)
    assert (store.get("a").tier, store.get("a").episode.outcome_revision) == ("hot", 2)


def test_no_flag_keeps_only_its_last_value():
    checked = 0
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            if (
                option.param_type_name == "option"
                and not option.multiple
                and (option.secondary_opts or not option.is_flag)
            ):
                flag = option.opts[0]
                twice = [flag, *option.secondary_opts] if option.is_flag else [flag, "1", flag, "2"]
                assert f"{flag}" in (said := call_gesa(name, *twice, code=2)[1]) and "more than once" in said
                checked += 1
    assert checked > 40
    call_gesa("export", "--scope", "same", "--scope=same")


def test_a_field_or_feature_that_is_given_twice_is_refused():
    Path("t.csv").write_text("a,b\n1,2\n")
    for flags in ["--map", "action.type=a", "--map", "action.type=b"], ["--set", "scope=x", "--scope", "y"]:
        assert "twice" in call_gesa("import", "t.csv", *flags, code=2)[1]
    assert "twice" in call_gesa("recommend", "ops", "plan=a", "plan=b", code=2)[1]
