"""The search_web tool as the model sees it: its schema, and the text of its results."""

import json

from rollbook.search.settings import MAX_QUERY_CHARACTERS
from rollbook.v1.rollout_pb2 import Message, ToolCall, ToolCalled

NAME = "search_web"
SCHEMA = json.dumps(
    {
        "name": NAME,
        "description": "Look something up.",
        "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
    }
)

BROKEN = "broken"
OVER_BUDGET = "over_budget"
BACKEND_FAILED = "backend_failed"

_NOTICES = {
    BROKEN: f"That call could not be read. Give one query of at most {MAX_QUERY_CHARACTERS} characters.",
    OVER_BUDGET: "No searches are left. Reply now.",
    BACKEND_FAILED: "The search failed.",
}


def call_for(query: str) -> ToolCall:
    return ToolCall(name=NAME, arguments=json.dumps({"query": query}, ensure_ascii=False))


def result_message(called: ToolCalled) -> Message:
    hits = "\n".join(f"{hit.title}: {hit.text}" for hit in called.hits)
    return Message(role="tool", content=_NOTICES.get(called.problem) or hits or "Nothing was found.")
