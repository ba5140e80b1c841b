"""What a closed episode leaves behind: an action event for the join, and a recollection for replay."""

from typing import Any

from gesa.conversations.outline import clip, outline
from gesa.conversations.rows import Recollection
from gesa.conversations.state import Conversation, Thread
from gesa.decoding.limits import Limits
from gesa.messages.base import encode
from gesa.messages.events import Action, ActionEvent, Context, fold
from gesa.messages.times import from_micros
from gesa.messages.turns import CONVERSATION

_GOAL_CHARS = 2000


def seal(conversation: Conversation, thread: Thread, links: dict[str, str], limits: Limits) -> bytes:
    """The content of the episode's turns, and of its goal, must have been read."""
    meta = links | ({"continues": thread.continues.id} if thread.continues else {})
    meta |= {"reopenReason": thread.reopen_reason} if thread.reopen_reason else {}
    parameters: dict[str, Any] = {
        "conversationId": conversation.id,
        "status": "closed",
        "abandoned": thread.status == "abandoned",
        "closeReason": thread.close_reason,
        "traceIds": [said.id for said in thread.said],
        "meta": meta,
    }
    tags = _tags(thread)[: limits.tags]
    goal, steps = _goal(thread), outline(thread.said)
    while True:
        action = Action(CONVERSATION, goal, parameters | {"steps": steps}, "automatic")
        when, context = from_micros(thread.timestamp), Context(_domain(thread))
        event = encode(
            ActionEvent(
                thread.id,
                context,
                action,
                when,
                conversation.scope,
                thread.session_id,
                tags=tags,
                revision=thread.revision,
            )
        )
        if len(event) <= limits.event_bytes or not (goal or steps or tags):
            return event
        goal, steps, tags = goal[: len(goal) // 2], steps[(len(steps) + 1) // 2 :], tags[: len(tags) // 2]


def recollect(conversation: Conversation, thread: Thread, version: int, limits: Limits) -> Recollection:
    names = thread.id, version, conversation.id, thread.session_id, _domain(thread)
    row = Recollection(conversation.scope, *names, thread.timestamp, thread.status, [said.id for said in thread.said])
    if thread.status == "finalized" and thread.goal:
        row.stale_feedback, row.reopened_at = thread.stale_feedback, thread.reopened_at
        row.goal, row.model, row.vector = _goal(thread), thread.goal.model, thread.goal.vector
        row.outline, row.tags = encode(outline(thread.said)), encode(_tags(thread)[: limits.tags])
    return row


def _tags(thread: Thread) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tag for said in thread.said if said.turn for tag in said.turn.tags))


def _goal(thread: Thread) -> str:
    return clip(thread.goal.turn.words, _GOAL_CHARS) if thread.goal and thread.goal.turn else ""


def _domain(thread: Thread) -> str:
    """The first that a turn names. The goal counts first, as it may have come with a continuation."""
    named = (fold(said.turn.domain) for said in (thread.goal, *thread.said) if said and said.turn)
    return next((domain for domain in named if domain != CONVERSATION), CONVERSATION)
