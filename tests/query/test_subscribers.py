import pytest

import gesa
from gesa.messages.base import encode

OFFERS = [f"offer-{number}" for number in range(200)]


def test_a_reply_says_whom_it_is_for_and_can_be_kept_short(store):
    asked = {"subject": "ann", "session_id": "s", "tags": ["web"], "echo": {"visit": [1, None]}, "id": "q"}
    whole, short = (store.recommend("shop", OFFERS, alternatives=most, **asked) for most in (None, 5))

    assert (short.subject, short.to_dict()["echo"]) == ("ann", {"visit": [1, None]})
    assert (short.event.subject, short.event.session_id, short.event.tags) == ("ann", "s", ("web",))
    assert (short.event, len(whole.alternatives_considered), len(short.alternatives_considered)) == (
        whole.event,
        200,
        5,
    )
    assert short.strategy.type in [each.type for each in short.alternatives_considered]
    assert len(encode(short)) < len(encode(whole)) / 4


def test_a_late_query_fails_and_still_says_whom_it_was_for(store):
    query = {"kind": "recommend", "context": {"domain": "shop"}, "subject": 9, "echo": {"visit": 1}}
    late = store.ask(query | {"expiresAt": "2020-01-01T00:00:00Z"})
    assert (late.error.code, late.subject, late.echo) == ("unavailable", "9", {"visit": 1})
    assert store.ask(query | {"expiresAt": "2999-01-01T00:00:00Z"}).error is None
    for wrong in {"echo": {"long": "x" * 5000}}, {"alternatives": -1}:
        with pytest.raises(gesa.QueryError, match=next(iter(wrong))):
            store.recommend("shop", OFFERS, **wrong)
