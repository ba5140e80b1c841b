import pytest

from gesa.conversations.cues import find_cue

CASES = {
    "revision": [
        "No, that's wrong.",
        "That\u2019s not what I asked",
        "it still doesn't work",
        "Wrong. Try again",
        "I meant the other file",
        "不对，重新写",
        "我的意思是明天",
    ],
    "new_task": ["New topic: my taxes", "On a different note, that's wrong too", "换个话题，今天吃什么"],
    "follow_up": ["No, thanks", "no", "Yes, that's right.", "And Spain's?", "那西班牙呢？", "不用了，谢谢"],
    None: [
        "If that's wrong, what then?",
        "What if it doesn't work on Windows?",
        "如果不对，怎么办",
        "这样对不对",
        'Translate "that is wrong" into German',
        "What is wrong with my bike chain?",
        "Create a new topic in Kafka",
        "Change the subject line to Hello",
        "Don't try again",
    ],
}


@pytest.mark.parametrize(("relation", "text"), [(relation, text) for relation in CASES for text in CASES[relation]])
def test_cues_fire_only_where_they_are_meant(relation, text):
    cue = find_cue(text)
    assert (cue and cue[0]) == relation
