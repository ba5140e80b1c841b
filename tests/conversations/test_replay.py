import json
import math
from contextlib import suppress

import numpy as np
import pytest

import gesa
from gesa.admin.eraser import Eraser
from gesa.conversations.goals import GoalIndex
from gesa.conversations.rows import GoalRow
from gesa.conversations.store import ConversationStore
from gesa.meaning.embedder import Embedder
from gesa.messages.erasures import Target
from gesa.messages.queries import ReplayQuery
from tests.support.commands import as_lines, json_lines, run_gesa
from tests.support.erasure import SECRET, tables_that_hold
from tests.support.turns import NO_MODEL, control, say, turn

GOAL, PARAPHRASE = "Fix the 502 error on my nginx server", "nginx keeps returning 502 bad gateway"


def solved(store, name, goal=GOAL, close="finalize", **fields):
    say(
        store,
        turn("1", text=goal, conversation=name, **fields),
        turn("2", "assistant", "Done.", conversation=name, **fields),
    )
    say(store, control("end", name, close=close))


def found(store, goal=PARAPHRASE, **fields):
    return [replay.conversation_id for replay in store.replay(goal, **fields).replays]


def test_the_model_tells_an_unannounced_change_of_subject_from_a_next_step(store, embedder):
    before = [("user", "How do I make a virtual environment in Python?"), ("assistant", "Run python -m venv .venv")]
    following = {
        "new_task": "Which wine goes well with grilled salmon?",
        "follow_up": "How do I install packages into the environment?",
        "revision": "Use conda instead of venv.",
    }
    for relation, text in following.items():
        say(store, *(turn(str(n), *said, conversation=relation) for n, said in enumerate([*before, ("user", text)])))
    verdicts = {event.conversation_id: (event.relation, event.reason) for event in store.lifecycle() if event.relation}
    assert verdicts == {relation: (relation, "the model") for relation in following}


@pytest.mark.parametrize("budget_mb", [512, 0.001])
def test_replay_filters_and_ranks(open_store, embedder, budget_mb):
    store = open_store(replay_memory_mb=budget_mb)
    assert not found(store)
    solved(store, "plain")
    solved(store, "old", minute=-200 * 1440, domain="Ops")
    solved(store, "failed")
    solved(store, "abandoned", close="abandon")
    solved(store, "tenant", scope="t")
    solved(store, "cake", "Bake a lemon cake")
    say(
        store,
        turn("1", text=GOAL, conversation="open", minute=None),
        control("no", "failed", outcome={"success": False}),
    )
    for reopened in False, True:
        store = open_store(replay_memory_mb=budget_mb) if reopened else store
        assert found(store) == ["plain", "failed", "old"]
        assert (found(store, scope="t"), found(store, domain="ops"), found(store, limit=1)) == (
            ["tenant"],
            ["old"],
            ["plain"],
        )
        assert not found(store, "Tie a bowline knot") and not found(store, min_similarity=0.99)
        [failed] = store.replay(PARAPHRASE, conversation_id="failed").replays
        assert (failed.failed, failed.outcome.success) == (True, False)
        assert failed.summary == f"FAILED\nuser: {GOAL}\nassistant: Done."
        assert failed.similarity == pytest.approx(np.prod(embedder.embed([GOAL, PARAPHRASE]), 0).sum(), abs=0.002)


def test_a_fix_is_not_marked_by_the_feedback_that_it_answered(store, embedder):
    solved(store, "c")
    say(store, control("down", outcome={"success": False}))
    assert store.replay(GOAL).replays[0].failed
    say(store, turn("3", text="That's wrong"), turn("4", "assistant", "Mended."), control("again", close="finalize"))
    [replay] = store.replay(GOAL).replays
    assert (replay.outcome, replay.failed) == (None, False)
    assert store.get(replay.episode_id).episode.outcome.success is False
    say(store, control("up", outcome={"success": True}))
    assert store.replay(GOAL).replays[0].outcome.revision == 2


def test_a_long_episode_keeps_its_goal_turning_point_and_last_fix(store, embedder):
    steps = [turn(str(n), "assistant", f"Step {n}: " + "looking around. " * 30) for n in range(1, 40)]
    steps[19] = turn("20", "tool", "", tool={"name": "reload", "input": {"unit": "nginx"}, "error": "port in use"})
    say(store, turn("0", text=GOAL), *steps, turn("40", "assistant", "Fixed by moving the app to port 8081."))
    [replay] = store.replay(PARAPHRASE).replays
    places = [replay.summary.index(words) for words in (GOAL, "failed: port in use", "port 8081")]
    assert places == sorted(places) and len(replay.summary) <= 800
    assert all(len(store.replay(GOAL, max_chars=most).replays[0].summary) <= most for most in (1, 30, 200))


def test_episodes_stitched_without_the_model_are_found_once_it_is_there(open_store, embedder):
    solved(open_store(embedding_model=NO_MODEL), "early")
    assert found(open_store()) == found(open_store()) == ["early"]


def test_the_index_finds_what_a_full_scan_finds():
    dice = np.random.default_rng(0)
    vectors = dice.normal(size=(30, 64))[dice.integers(30, size=4000)] + dice.normal(size=(4000, 64))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float16)
    index = GoalIndex(64, lambda _: 3000)
    index.add(
        GoalRow("", str(n), 1, "c", "s", "d", -n, "finalized", [], vector=vector.tobytes())
        for n, vector in enumerate(vectors)
    )
    for goal, least in zip(vectors[:30].astype(np.float32), [0.1, 0.45, 0.6] * 10, strict=True):
        cosines = (vectors.astype(np.float32) @ goal).tolist()
        scores = {str(n): cosine * math.exp(-n / 3000) for n, cosine in enumerate(cosines) if cosine >= least}
        best = index.search(ReplayQuery("goal", limit=20, min_similarity=least), goal, 0)
        assert [each.row.episode_id for each in best] == sorted(scores, key=scores.get, reverse=True)[:20]


OPENAI = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Weather in Oslo?"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "a", "function": {"name": "sky", "arguments": '{"city": "Oslo"}'}}],
    },
    {"role": "tool", "tool_call_id": "a", "content": "rain"},
    {"role": "assistant", "content": "It rains."},
]
ANTHROPIC = [
    {"role": "user", "content": "Weather in Oslo?"},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "hm"},
            {"type": "tool_use", "id": "a", "name": "sky", "input": {"city": "Oslo"}},
        ],
    },
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "rain"}]}],
    },
    {"role": "assistant", "content": [{"type": "text", "text": "It rains."}]},
]


def test_chat_logs_are_imported_once_with_their_tool_calls(open_store, tmp_path):
    logs = as_lines(
        {"id": "o", "messages": OPENAI}, {"system": "Be brief.", "messages": ANTHROPIC}, {"messages": 1}, *OPENAI
    )
    (tmp_path / "array.json").write_text(json.dumps(ANTHROPIC, indent=2))
    env = {"GESA_DATA": str(tmp_path / "data"), "GESA_EMBEDDING_MODEL": NO_MODEL}
    for _ in range(2):
        done = run_gesa("import", "--format", "chat", "-", stdin=logs, env=env, code=1)
        assert b"line 3: invalid: messages" in done.stderr and b"Imported 15 turns" in done.stderr
    run_gesa("import", "--format", "chat", "array.json", env=env)
    closed = [
        e for e in json_lines(run_gesa("export", "--lifecycle", env=env).stdout) if e["type"] == "episode.finalized"
    ]
    store = open_store()
    steps = [[step["text"] for step in store.get(e["episodeId"]).episode.action.parameters["steps"]] for e in closed]
    assert steps == [["Weather in Oslo?", 'sky({"city":"Oslo"}) -> rain', "It rains."]] * 4


@pytest.mark.parametrize("stored_with_tags", [True, False])
def test_replay_goes_by_tags(open_store, embedder, stored_with_tags):
    store = open_store()
    for name, tags in {"both": ["web", "prod"], "one": ["web"], "none": []}.items():
        solved(store, name, tags=tags)
    if not stored_with_tags:  # as under format 3
        sql = "ALTER TABLE $db.conversation_episodes UPDATE tags = '' WHERE 1 SETTINGS mutations_sync = 1"
        store._cold_store().clickhouse.command(sql)
    assert [sorted(found(store, tags=tags)) for tags in (["web"], ["prod", "web"], ["x"])] == [
        ["both", "one"],
        ["both"],
        [],
    ]
    solved(store, "later", tags=["x"])
    assert found(store, tags=["x"]) == ["later"]


@pytest.mark.parametrize("erased_during", ["embed", "add_goals"])
def test_embedding_goals_again_brings_no_erased_one_back(open_store, embedder, monkeypatch, erased_during):
    store = open_store(embedding_model=NO_MODEL)
    solved(store, "gone", f"{GOAL} {SECRET}")
    solved(store, "kept")
    store = open_store()
    owner = Embedder if erased_during == "embed" else ConversationStore
    original = getattr(owner, erased_during)

    def overtaken(self, things):
        if SECRET in str(things):
            Eraser(store._stores).forget(Target("conversation", ("gone",), ""), lambda: None, lambda scopes: None)
        return original(self, things)

    monkeypatch.setattr(owner, erased_during, overtaken)
    with suppress(gesa.Unavailable):
        found(store)
    assert found(store) == ["kept"]
    assert tables_that_hold(SECRET, store._cold_store().clickhouse) == set()
