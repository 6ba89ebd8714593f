"""Tools as ordinary text, for a chat template that has no format for them."""

import json
from collections.abc import Sequence

from rollbook.v1.rollout_pb2 import Message

_INSTRUCTION = "To use a tool, reply with <call>name {arguments as JSON}</call>. The tools:"


def spell_out_tools(messages: Sequence[Message], tools: Sequence[str]) -> list[Message]:
    """The same conversation with only system, user and assistant turns."""
    plain: list[Message] = []
    for index, message in enumerate(messages):
        if message.role != "tool":
            calls = [f"<call>{call.name} {call.arguments}</call>" for call in message.tool_calls]
            plain.append(
                Message(role=message.role, content="\n".join(filter(None, [message.content, *calls])))
            )
            continue
        result = f"<result>\n{message.content}\n</result>"
        if index and messages[index - 1].role == "tool":
            plain[-1].content += f"\n{result}"
        else:
            plain.append(Message(role="user", content=result))
    if tools:
        listing = "\n".join([_INSTRUCTION, *(_signature(json.loads(tool)) for tool in tools)])
        if plain[0].role == "system":
            plain[0].content = f"{listing}\n\n{plain[0].content}"
        else:
            plain.insert(0, Message(role="system", content=listing))
    return plain


def _signature(tool: dict[str, object]) -> str:
    parameters = tool.get("parameters")
    properties = parameters.get("properties", {}) if isinstance(parameters, dict) else {}
    return (
        f"{tool['name']} {json.dumps(properties, ensure_ascii=False)} {tool.get('description') or ''}".strip()
    )
