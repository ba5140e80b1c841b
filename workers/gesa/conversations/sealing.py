"""What a closed episode leaves behind: an action event for the join, and a goal row for replay."""

from typing import Any

from gesa.conversations.outline import clip, outline
from gesa.conversations.passages import pack_passages, pack_words
from gesa.conversations.rows import GoalRow
from gesa.conversations.state import Conversation, ConversationEpisode
from gesa.decoding.limits import Limits
from gesa.messages.base import encode
from gesa.messages.events import Action, ActionEvent, Context, fold
from gesa.messages.times import from_micros
from gesa.messages.turns import CONVERSATION

_GOAL_CHARS = 2000


def seal(conversation: Conversation, episode: ConversationEpisode, links: dict[str, str], limits: Limits) -> bytes:
    """The content of the episode's turns, and of its goal, must have been read."""
    meta = links | ({"continues": episode.continues.id} if episode.continues else {})
    meta |= {"reopenReason": episode.reopen_reason} if episode.reopen_reason else {}
    parameters: dict[str, Any] = {
        "conversationId": conversation.id,
        "status": "closed",
        "abandoned": episode.status == "abandoned",
        "closeReason": episode.close_reason,
        "traceIds": [said.id for said in episode.said],
        "meta": meta,
    }
    tags = _tags(episode)[: limits.tags]
    goal, steps = _goal(episode), outline(episode.said)
    while True:
        action = Action(CONVERSATION, goal, parameters | {"steps": steps}, "automatic")
        when, context = from_micros(episode.timestamp), Context(_domain(episode))
        sealed = ActionEvent(
            episode.id, context, action, when, session_id=episode.session_id, tags=tags, revision=episode.revision
        )
        event = encode(sealed.to_dict() | {"scope": conversation.scope})  # the empty scope would be left out
        if len(event) <= limits.event_bytes or not (goal or steps or tags):
            return event
        goal, steps, tags = goal[: len(goal) // 2], steps[(len(steps) + 1) // 2 :], tags[: len(tags) // 2]


def goal_row(conversation: Conversation, episode: ConversationEpisode, version: int, limits: Limits) -> GoalRow:
    """What replay keeps of an episode."""
    names = episode.id, version, conversation.id, episode.session_id, _domain(episode)
    row = GoalRow(conversation.scope, *names, episode.timestamp, episode.status, [said.id for said in episode.said])
    if episode.status == "finalized" and episode.goal:
        row.stale_feedback, row.reopened_at = episode.stale_feedback, episode.reopened_at
        row.goal, row.model, row.vector = _goal(episode), episode.goal.model, episode.goal.vector
        row.outline, row.tags = encode(steps := outline(episode.said)), encode(_tags(episode)[: limits.tags])
        row.words = pack_words(episode.said, row.goal, steps)
        row.passages = pack_passages(episode.said, episode.goal, row.model)
    return row


def _tags(episode: ConversationEpisode) -> tuple[str, ...]:
    return tuple(dict.fromkeys(tag for said in episode.said if said.turn for tag in said.turn.tags))


def _goal(episode: ConversationEpisode) -> str:
    return clip(episode.goal.turn.words, _GOAL_CHARS) if episode.goal and episode.goal.turn else ""


def _domain(episode: ConversationEpisode) -> str:
    """The first that a turn names. The goal counts first, as it may have come with a continuation."""
    named = (fold(said.turn.domain) for said in (episode.goal, *episode.said) if said and said.turn)
    return next((domain for domain in named if domain != CONVERSATION), CONVERSATION)
