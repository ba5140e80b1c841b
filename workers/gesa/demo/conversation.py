"""A scripted conversation with a wrong answer, a correction and a change of subject, and later a replay of the fix."""

from collections.abc import Callable

from gesa.demo.channels import Channel
from gesa.demo.world import Json

_SCRIPT = [
    ("user", "Our nginx proxy answers 502 Bad Gateway since the last deploy. How do I fix it?"),
    ("assistant", "Clear your browser cache."),
    ("user", "No, that's wrong: it happens to every client."),
    ("assistant", "The app moved to port 8081. Point proxy_pass there and reload nginx."),
    ("user", "What is a good vegetarian dish for the team lunch?"),
    ("assistant", "A chickpea curry."),
]
_LATER = "nginx returns bad gateway after a release"
_ASKS = 100


async def play_conversation(channel: Channel, tell: Callable[[str], None]) -> None:
    """Sends a short chat, and narrates how it was stitched."""
    turns: list[Json] = [
        {"id": f"turn-{number}", "conversationId": "chat", "role": role, "text": text}
        for number, (role, text) in enumerate(_SCRIPT)
    ]
    events = await channel.converse(turns)
    verdicts = {event["turnId"]: event for event in events if "relation" in event}
    tell("\nA simulated conversation, stitched into episodes as it goes:")
    for turn in turns:
        verdict = verdicts.get(turn["id"])
        tell(
            f"  {turn['role']:10}{turn['text']}"
            + (f"  [{verdict['relation']}: {verdict['reason']}]" if verdict else "")
        )

    for number in range(_ASKS):  # the query worker hears of the episode a moment after this subscriber
        [reply] = await channel.ask([{"kind": "replay", "id": f"replay-{number}", "goal": _LATER}])
        if reply.get("error") or reply["replays"]:
            break
    tell(f'\nLater, another agent asks for a replay of "{_LATER}":')
    if error := reply.get("error"):
        tell(f"  {error['message']}")
    for replay in reply.get("replays", ()):
        tell(f"  similarity {replay['similarity']:.2f}\n  " + replay["summary"].replace("\n", "\n  "))
