"""What the search agent is told, and how its short answer is read."""

import re
from collections.abc import Iterable

from rollbook.search_web import SCHEMA
from rollbook.v1.rollout_pb2 import Message, Prompt

_ANSWER_LINE = re.compile(r"[ \t*_#>-]*(?:final )?answer[*_]*:[*_]*(.*)", re.IGNORECASE)


def agent_prompt(conversation: Iterable[Message], budget: int, max_tokens: int = 0) -> Prompt:
    searches = {0: "no searches", 1: "1 search"}.get(budget, f"{budget} searches")
    rules = (
        f"You have {searches} to use. Do not guess: if you cannot find something, say so. "
        'When a question has a short answer, end with a line that starts with "Answer:".'
    )
    turns = list(conversation)
    if turns[0].role == "system":
        rules = f"{turns.pop(0).content}\n\n{rules}"
    return Prompt(
        messages=[Message(role="system", content=rules), *turns], tools=[SCHEMA], max_tokens=max_tokens
    )


def short_answer(reply: str) -> str:
    """Only the last answer line counts, so that giving several wins nothing.

    A list or a table does not fit on that line, and is read to the end of the reply.
    """
    lines = reply.split("\n")
    for number in reversed(range(len(lines))):
        if found := _ANSWER_LINE.match(lines[number]):
            answer = found[1].strip(" \t\r*_")
            if answer and not answer.startswith("|"):
                return answer
            return "\n".join([answer, *lines[number + 1 :]]).strip()
    return ""
