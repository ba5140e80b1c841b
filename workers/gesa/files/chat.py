"""Chat logs in the OpenAI and Anthropic message formats, as turns."""

from collections.abc import Iterator
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from gesa.errors import Refused
from gesa.messages.turns import first_of, text_of, type_of

Json = dict[str, Any]

_ROLES = {"developer": "system", "human": "user", "function": "tool"}
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call")
_IDS = ("conversationId", "conversation_id", "id")
_TIMES = ("timestamp", "created_at", "createdAt", "created")


def is_message(value: Any) -> bool:
    """Whether it is one message, and not a whole conversation."""
    return isinstance(value, dict) and "messages" not in value and ("role" in value or "call_id" in value)


def conversation_named(message: Json) -> Any:
    """The id that a message gives its conversation, if any."""
    return first_of(message, _IDS[:2])


def read_chat(log: Any, fields: Json) -> list[Json]:
    """One conversation's turns, and the event that closes it. `fields` go into each. Raises Refused."""
    log = {"messages": log} if isinstance(log, list) else log
    messages = log.get("messages") if isinstance(log, dict) else None
    if not isinstance(messages, list) or not messages:
        raise Refused("invalid", "messages is missing or empty; expected a conversation with a list of messages")
    # The id of an unnamed log comes from its content, so that importing it twice changes nothing.
    id = first_of(log, _IDS) or xxh3_128_hexdigest(msgspec.json.encode(log, order="sorted"))
    common = {"conversationId": id, "scope": log.get("scope"), "domain": log.get("domain")} | fields
    system = [{"role": "system", "content": log["system"]}] if log.get("system") else []
    calls: dict[str, Json] = {}
    turns, time = [], first_of(log, _TIMES) or next(filter(None, map(_time_of, messages)), None)
    for number, message in enumerate(system + messages):
        if not is_message(message):
            raise Refused("invalid", f"messages[{number - len(system)}] has no role; expected a message")
        time = _time_of(message) or time
        for part, turn in enumerate(_turns_of(message, calls)):
            turns.append(common | {"id": f"{number}.{part}" if part else str(number), "timestamp": time} | turn)
    end = len(system + messages)
    for part, turn in enumerate(_unanswered(calls)):
        turns.append(common | {"id": f"{end - 1}.call{part}", "timestamp": time} | turn)
    close = {"id": f"close-{end}", "close": "finalize", "reason": "imported", "timestamp": time, "domain": None}
    return [{name: value for name, value in each.items() if value is not None} for each in (*turns, common | close)]


def _turns_of(message: Json, calls: dict[str, Json]) -> Iterator[Json]:
    """A tool call and its result make one turn, where the result is. `calls` holds those that still wait."""
    role = str(message.get("role", "")).lower()
    role = _ROLES.get(role, role)
    content = message.get("content") if role else [message]
    if role == "tool":
        call = calls.pop(str(message.get("tool_call_id") or message.get("name")), {"name": message.get("name")})
        yield {"role": "tool", "tool": call | {"output": text_of(content)}}
        return
    blocks: list[Any] = content if isinstance(content, list) else [content]
    results = [block for block in blocks if type_of(block).endswith(("tool_result", "_call_output"))]
    for block in results:
        output = text_of(block.get("content", block.get("output")))
        result = {"error": output or True} if block.get("is_error") else {"output": output}
        yield {"role": "tool", "tool": calls.pop(str(first_of(block, ("tool_use_id", "call_id"))), {}) | result}
    text = text_of([block for block in blocks if block not in results and type_of(block) not in _CALLS])
    if text := text or text_of(message.get("refusal")):
        if role == "user":
            yield from _unanswered(calls)
        yield {"role": role, "text": text}
    made = [block for block in blocks if type_of(block) in _CALLS] + _as_list(message.get("tool_calls"))
    for call in made + _as_list(message.get("function_call")):
        function = call["function"] if isinstance(call.get("function"), dict) else call
        given = function.get("input", _parsed(function.get("arguments")))
        calls[str(first_of(call, ("call_id", "id", "name")))] = {"name": function.get("name"), "input": given}


def _unanswered(calls: dict[str, Json]) -> Iterator[Json]:
    while calls:
        yield {"role": "tool", "tool": calls.pop(next(iter(calls)))}


def _time_of(message: Any) -> Any:
    return first_of(message, _TIMES) if isinstance(message, dict) else None


def _as_list(value: Any) -> list[Json]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _parsed(arguments: Any) -> Any:
    try:
        return msgspec.json.decode(arguments)
    except (TypeError, ValueError, RecursionError):
        return arguments
