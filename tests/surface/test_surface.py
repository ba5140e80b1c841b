from pathlib import Path

from tests.surface.facts import facts


def test_the_documented_commands_topics_routes_settings_and_fields_are_offered():
    documented = Path(__file__).with_name("documented.txt").read_text().splitlines()
    assert len(documented) > 500
    assert set(documented) - set(facts()) == set()
