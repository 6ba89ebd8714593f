"""Conversations in users' files, in the OpenAI and Hugging Face chat layout."""

import json
from pathlib import Path
from typing import Any

from rollbook.errors import RollbookError
from rollbook.records import Record, read_records

Turn = dict[str, Any]
"""A rollbook.v1.Message as JSON."""

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}


def read_transcripts(path: str) -> list[dict[str, Any]]:
    """Each row of a file to fine-tune on, as a rollbook.v1.Prompt in JSON."""
    rows = []
    for record in read_records(Path(path).expanduser()):
        turns = turns_of(record, "messages")
        roles = [turn["role"] for turn in turns]
        if "assistant" not in roles or "user" not in roles[: roles.index("assistant")]:
            raise record.error('"messages" needs a user turn and, after it, an assistant turn to train on.')
        if any(message.get("weight") == 0 for message in listed(record, "messages")):
            raise record.error('every assistant turn is trained on. Remove the turn or its "weight" of 0.')
        if "system" in roles[1:]:
            raise record.error("a system turn must come first.")
        tools = [_function(record, tool) for tool in listed(record, "tools")] if record.has("tools") else []
        rows.append(_unicode(record, {"messages": turns, "tools": [_compact(tool) for tool in tools]}))
    if not rows:
        raise RollbookError(f"{path} holds no conversations")
    return rows


def turns_of(record: Record, name: str) -> list[Turn]:
    return [_unicode(record, _turn(record, message)) for message in listed(record, name)]


def require_no_tools(record: Record, turns: list[Turn]) -> None:
    if any(turn["role"] == "tool" or "tool_calls" in turn for turn in turns):
        raise record.error('"messages" may hold no tool calls or results before the last user turn.')


def listed(record: Record, name: str) -> list[Any]:
    value = _parsed(record, record.value(name), f'"{name}"')
    if not isinstance(value, list):
        raise record.error(f'"{name}" must be a list.')
    return value


def _parsed(record: Record, value: Any, what: str) -> Any:
    """CSV cells, and OpenAI's arguments, hold JSON as text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise record.error(f"{what} is not JSON. Quote each text in it with double quotes.") from None


def _turn(record: Record, message: Any) -> Turn:
    fields = {str(key).lower(): value for key, value in message.items()} if isinstance(message, dict) else {}
    role = _ROLES.get(str(fields.get("role")).strip().lower())
    if not role:
        raise record.error('each message needs a "role": system, user, assistant or tool.')
    content, calls = fields.get("content"), fields.get("tool_calls") or []
    if isinstance(content, list) and all(map(_is_text_part, content)):
        content = "".join(part["text"] for part in content)
    if fields.get("function_call"):
        raise record.error('"function_call" is not read. Give it in a list of "tool_calls".')
    if not isinstance(content, str) and not (content is None and calls):
        raise record.error('each message needs text in "content", or "tool_calls".')
    turn: Turn = {"role": role, "content": content or ""}
    if calls:
        if role != "assistant" or not isinstance(calls, list):
            raise record.error('"tool_calls" must be a list, in an assistant turn.')
        turn["tool_calls"] = [_call(record, call) for call in calls]
    return turn


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _call(record: Record, call: Any) -> dict[str, str]:
    function = _function(record, call)
    arguments = _parsed(record, function.get("arguments") or {}, "the arguments of a tool call")
    if not isinstance(arguments, dict):
        raise record.error("the arguments of a tool call must be a JSON object.")
    return {"name": function["name"], "arguments": _compact(arguments)}


def _function(record: Record, item: Any) -> dict[str, Any]:
    function = item.get("function", item) if isinstance(item, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str) or not function["name"]:
        raise record.error('each tool and tool call needs a "name".')
    return function


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _unicode(record: Record, value: dict[str, Any]) -> dict[str, Any]:
    try:
        _compact(value).encode()
    except UnicodeEncodeError:
        raise record.error("it holds half of a surrogate pair. Remove it.") from None
    return value
