import pytest

from gesa.admin import overlap
from gesa.admin.eraser import Eraser
from gesa.messages import times
from gesa.messages.erasures import Target
from tests.support.events import record
from tests.support.internals import session_of


@pytest.mark.parametrize("erasers_clock", [-3600, 0, 3600])
def test_only_a_writer_that_began_before_the_marks_does_an_erasures_work(store, monkeypatch, erasers_clock):
    record(store, "a")
    assert store.status().complete == 1
    stores, began, now = session_of(store).store.stores, {"before": times.now()}, times.now
    guard = overlap.OverlapGuard(stores)
    monkeypatch.setattr(overlap, "_CLOCK_SKEW", 0)

    def let_writes_end():
        assert not guard.erased_since(began["before"])

    with monkeypatch.context() as patch:
        patch.setattr(times, "now", lambda: now() + erasers_clock * times.SECOND)
        Eraser(stores).forget(Target("episode", ("a",), ""), let_writes_end, lambda _: began.update(after=now()))
    assert (guard.erased_since(began["before"]), guard.erased_since(began["after"])) == (True, False)
