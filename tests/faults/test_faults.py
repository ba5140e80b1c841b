import signal

import pytest

from tests.faults.faults import GROUPS
from tests.faults.scene import scene_on
from tests.support.forked import Forked


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.slow
def test_nothing_is_lost(stack, tmp_path, group):
    with scene_on(stack, tmp_path, seed=group, launch=Forked) as scene:
        for name, fault in GROUPS[group].items():
            print(name)
            fault(scene)
            scene.catch_up()
        assert scene.violations() == {}
        assert scene.traffic.ledger.events > 500


@pytest.mark.slow
def test_the_checker_notices_a_commit_before_the_write(stack, tmp_path):
    with scene_on(stack, tmp_path, seed=1, joiners=1, launch=Forked) as scene:
        scene.catch_up()
        [worker] = scene.joiners
        scene.installation.rig(worker, "commit before writing")
        scene.expect_exit(worker, -signal.SIGKILL)
        scene.start("join")
        violations = scene.violations()
        assert {"events lost", "episodes lost", "episodes unpublished"} <= violations.keys()
        assert "events lost before Kafka's log" not in violations


def test_a_log_that_is_shorter_than_the_commit_is_read_from_its_start(stack, tmp_path):
    """As after a broker was restored from a backup."""
    with scene_on(stack, tmp_path, seed=1, joiners=0, launch=Forked) as scene:
        scene.installation.set_offsets(1_000_000)
        scene.start("join")
        assert scene.violations() == {}
