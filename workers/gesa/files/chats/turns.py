"""A log's messages as turns. A tool call and its result make one turn, where the result is."""

from collections.abc import Iterator
from typing import Any

import msgspec

from gesa.files.chats.logs import TIMES, Json, Log, Skipped, named
from gesa.messages.turns import first_of, text_of, type_of

_ROLES = {name: name for name in ("user", "assistant", "tool", "system")}
_ROLES |= {
    "developer": "system",
    "human": "user",
    "function": "tool",
    "ai": "assistant",
    "bot": "assistant",
    "model": "assistant",
}
_UNSAID = "reasoning", "thinking", "redacted_thinking"
_ANSWERED_AT_ONCE = "web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call"
_INPUTS = "action", "actions", "queries", "code", "operation", "revised_prompt"
_OPAQUE = "type", "encrypted_content", "signature", "data"


def turns_of(log: Log, fields: Json, skipped: Skipped) -> list[Json]:
    """With the event that closes it. `fields` go into each."""
    common = {"conversationId": log.id, "scope": log.fields.get("scope"), "domain": log.fields.get("domain")} | fields
    system = [{"role": "system", "content": log.fields["system"]}] if log.fields.get("system") else []
    messages, reader, turns = system + log.messages, _Reader(skipped), []
    time = first_of(log.fields, TIMES) or next(filter(None, map(_time_of, messages)), None)
    for number, message in enumerate(messages):
        time = _time_of(message) or time
        for part, turn in enumerate(reader.read(message)):
            turns.append(common | {"id": f"{number}.{part}" if part else str(number), "timestamp": time} | turn)
    for part, turn in enumerate(reader.unanswered()):
        turns.append(common | {"id": f"{len(messages) - 1}.call{part}", "timestamp": time} | turn)
    close = {
        "id": f"close-{len(messages)}",
        "close": "finalize",
        "reason": "imported",
        "timestamp": time,
        "domain": None,
    }
    events = [*turns, common | close] if turns else []
    return [{name: value for name, value in each.items() if value is not None} for each in events]


class _Reader:
    def __init__(self, skipped: Skipped) -> None:
        self._skipped = skipped
        self._calls: list[tuple[Any, Json]] = []  # those that wait, with their ids

    def read(self, message: Any) -> Iterator[Json]:
        if not isinstance(message, dict):
            self._skipped["what is no message"] += 1
            return
        given, kind = str(named(message, "role") or "").lower(), type_of(message)
        if not given and (_is_call(message) or _is_result(message) or "call_id" in message):
            yield from self._blocks("assistant", [message], {})
        elif (role := _ROLES.get(given)) == "tool":
            call = self._take(message.get("tool_call_id"), message.get("name")) or {"name": message.get("name")}
            yield {"role": "tool", "tool": call | {"output": text_of(named(message, "content"))}}
        elif role:
            content = named(message, "content", "text", "parts", "message")
            yield from self._blocks(role, content if isinstance(content, list) else [content], message)
        elif kind not in _UNSAID:
            self._skipped[kind or (f"the role {given}" if given else "what has no role")] += 1

    def unanswered(self) -> Iterator[Json]:
        calls, self._calls = self._calls, []
        return ({"role": "tool", "tool": call} for _, call in calls)

    def _blocks(self, role: str, blocks: list[Any], message: Json) -> Iterator[Json]:
        """A server's tool is called and answered within one message, between two pieces of text."""
        said: list[Any] = []
        for block in blocks:
            if _is_result(block):
                if role == "assistant" and (text := text_of(said)):
                    said.clear()
                    yield {"role": role, "text": text}
                yield {
                    "role": "tool",
                    "tool": self._take(first_of(block, ("tool_use_id", "call_id")), None) | _result(block),
                }
            elif type_of(block) in _ANSWERED_AT_ONCE:
                yield {"role": "tool", "tool": _call(block) | _result(block)}
            elif _is_call(block) and role == "assistant":
                self._calls.append((first_of(block, ("call_id", "id")), _call(block)))
            elif message:  # else the block is an item by itself
                said.append(block)
            else:
                self._skipped[type_of(block) or "what has no role"] += 1
        if text := text_of(said) or text_of(message.get("refusal")):
            if role == "user":
                yield from self.unanswered()
            yield {"role": role, "text": text}
        made = [_parsed(message.get(name)) for name in ("tool_calls", "function_call")]
        for call in (each for some in made for each in (some if isinstance(some, list) else [some])):
            if isinstance(call, dict):
                self._calls.append((first_of(call, ("call_id", "id")), _call(call)))

    def _take(self, id: Any, name: Any) -> Json:
        """By its id. Results that have none come in the order of their calls."""
        matches = [at for at, (own, _) in enumerate(self._calls) if id is not None and own == id] or [
            at for at, (own, call) in enumerate(self._calls) if None in (id, own) and name in (None, call["name"])
        ]
        return self._calls.pop(matches[0])[1] if matches else {}


def _is_call(block: Any) -> bool:
    return type_of(block).endswith(("tool_use", "_call"))


def _is_result(block: Any) -> bool:
    return type_of(block).endswith(("tool_result", "_call_output", "tool_search_output"))


def _call(block: Json) -> Json:
    call = next((block[name] for name in ("function", "custom") if isinstance(block.get(name), dict)), block)
    given = call.get("input", _parsed(call.get("arguments")))
    name = call.get("name") or type_of(block).removesuffix("_call")
    return {"name": name, "input": first_of(call, _INPUTS) if given is None else given}


def _result(block: Json) -> Json:
    content = first_of(block, ("content", "output", "outputs", "results"))
    output = _readable(content)
    has_failed = block.get("is_error") or block.get("status") == "failed" or type_of(content).endswith("_error")
    if has_failed or block.get("error") or (isinstance(content, dict) and content.get("return_code")):
        return {"error": _readable(block.get("error")) or output or True}
    return {"output": output}


def _readable(content: Any) -> str:
    """As `text_of`, but a tool's own kinds of block give their values, such as a page's title or a program's output."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_readable, content)))
    if not (kind := type_of(content)) or "text" in content or any(each in kind for each in ("image", "screenshot")):
        return text_of(content)
    values = (_readable(value) for name, value in content.items() if name not in _OPAQUE and value)
    return " ".join(filter(None, [*values, content.get("data") if kind == "text" else None])) or f"[{kind}]"


def _time_of(message: Any) -> Any:
    return first_of(message, TIMES) if isinstance(message, dict) else None


def _parsed(arguments: Any) -> Any:
    try:
        return msgspec.json.decode(arguments)
    except (TypeError, ValueError, RecursionError):
        return arguments
