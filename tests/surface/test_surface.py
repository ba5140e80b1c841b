from pathlib import Path

from tests.surface.facts import facts


def test_all_that_was_released_is_still_offered():
    released = Path(__file__).with_name("released.txt").read_text().splitlines()
    assert len(released) > 500
    assert set(released) - set(facts()) == set()
