"""With Microsoft's own client, unchanged."""

import pytest
from azure.cognitiveservices.personalizer import PersonalizerClient
from azure.cognitiveservices.personalizer.models import ErrorResponseException, RankableAction, RankRequest
from msrest.authentication import CognitiveServicesCredentials

from tests.support.erasure import tables_that_hold
from tests.support.http import Http, serving
from tests.support.waiting import until

DRINKS = [
    RankableAction(id=name, features=[{"hot": name != "juice"}, {"nutrition": {"kcal": len(name)}}])
    for name in ("tea", "juice", "cocoa")
]


def connect(address, key="key"):
    return PersonalizerClient(address, CognitiveServicesCredentials(key))


def rank(client, weather="cold", **fields):
    return client.rank(RankRequest(actions=DRINKS, context_features=[{"weather": weather}], **fields))


def test_a_loop_learns_and_keeps_personalizers_rules(open_store, tmp_path):
    (tmp_path / "gesa.toml").write_text("[domains.quick]\noutcome_deadline = 0.1\ndefault_reward = -1\n")
    with serving(tmp_path, GESA_HTTP_TOKEN="key", GESA_HTTP_SCOPE="cafe") as (_, address):
        client, best = connect(address + "/"), {"cold": "cocoa", "warm": "juice"}

        def get(id):
            return Http(address, "key")("/v1/queries", {"kind": "get", "episodeId": id})

        for number in range(44):
            reply = rank(client, weather := list(best)[number % 2], event_id=f"e{number}")
            client.events.reward(reply.event_id, value=float(reply.reward_action_id == best[weather]))
        assert {
            weather: max(rank(client, weather).ranking, key=lambda each: each.probability).id for weather in best
        } == best

        reply = rank(client, excluded_actions=["cocoa"])
        assert reply.ranking[0].id == reply.reward_action_id != "cocoa" == reply.ranking[-1].id
        assert sum(each.probability for each in reply.ranking) == pytest.approx(1) and not reply.ranking[-1].probability
        assert get(reply.event_id)["episode"]["deadline"]
        assert rank(client, event_id=reply.event_id).reward_action_id == reply.reward_action_id

        for id in "shown/1", "never shown":
            rank(client, "sleet", event_id=id, defer_activation=True)
            client.events.reward(id, value=0.5)
            assert get(id)["status"] == "orphan"
        for value in 0.1, 0.2:
            client.events.activate("shown/1")
            client.events.reward("shown/1", value=value)
        assert get("shown/1")["episode"]["outcome"]["reward"] == 0.5

        unrewarded = rank(connect(f"{address}/loops/quick")).event_id
        assert until(lambda: get(unrewarded)["episode"].get("outcome"))["reward"] == -1

        milk = [RankableAction(id="milk", features=[])]
        for call, status, words in [
            (lambda: rank(client, excluded_actions=["tea", "juice", "cocoa"]), 400, "none that is not excluded"),
            (
                lambda: client.rank(RankRequest(actions=milk, event_id="e1")),
                409,
                "another request",
            ),
            (lambda: rank(connect(address, "wrong")), 401, "token"),
        ]:
            with pytest.raises(ErrorResponseException) as raised:
                call()
            assert (raised.value.response.status_code, raised.value.error.error.code) == (status, "BadRequest")
            assert words in raised.value.error.error.message
        rank(client, "hail", defer_activation=True)
    store = open_store()
    assert store.get("never shown", scope="cafe").status == "orphan"
    store.forget(scope="cafe")
    assert tables_that_hold("hail", store.clickhouse()) == set()


def test_on_kafka_any_server_can_activate(installation, tmp_path):
    installation.start("join", wait=False)
    installation.start("query")
    with serving(tmp_path, **installation.env) as (_, address):
        chosen = rank(connect(address), event_id="e", defer_activation=True).reward_action_id
    with serving(tmp_path, **installation.env) as (_, address):
        connect(address).events.reward("e", value=1)
        connect(address).events.activate("e")
    client = installation.client()
    assert until(lambda: client.get("e").status == "complete" and client.get("e").episode).action.type == chosen
