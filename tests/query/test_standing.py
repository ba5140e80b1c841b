from gesa.messages.events import Action
from gesa.policies.protocol import Choice, Option
from gesa.query.debounce import Debouncer, mark_of


def announcements(looks):
    """Each look is the leader: in capitals if its lead is clear."""
    damper, announced = Debouncer(None), ""
    for look in looks:
        options = [Option(Action(type), support=5) for type in sorted("ab", key=lambda type: type != look.lower())]
        if damper.is_news(Choice(options, is_clear=lambda *_, look=look: look.isupper())):
            damper.announced = mark_of(look.lower())
            announced += look.lower()
    return announced


def test_only_a_clear_and_lasting_lead_is_announced():
    assert announcements("aBABABBAbbbbbb") == "a"
    assert announcements("aBBBBBaaaaAAA") == "aba"
