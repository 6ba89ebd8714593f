"""Prompts made of worked examples, and the reading of one-line replies."""

import re
from collections.abc import Sequence

from rollbook.v1.rollout_pb2 import Message

_LIST_MARK = re.compile(r"^(?:[-*\u2022]|\d+[.)])\s+")
_NOTHING = re.compile(r"(?:none|n/a|nothing|unknown)\W*", re.IGNORECASE)


def worked(instruction: str, examples: Sequence[tuple[str, str]], request: str) -> list[Message]:
    """A small model follows earlier turns far better than it follows an instruction."""
    messages = [Message(role="system", content=instruction)]
    for asked, replied in examples:
        messages.append(Message(role="user", content=asked, example=True))
        messages.append(Message(role="assistant", content=replied, example=True))
    return [*messages, Message(role="user", content=request)]


def lines_of(reply: str) -> list[str]:
    """Distinct lines, less list marks, emphasis, lead-ins and ways of saying that there are none."""
    lines = (_LIST_MARK.sub("", line.strip()).replace("**", "").strip() for line in reply.splitlines())
    return [
        line for line in dict.fromkeys(lines) if line and line[-1] != ":" and not _NOTHING.fullmatch(line)
    ]


def phrase_of(reply: str) -> str:
    phrase = next(iter(lines_of(reply)), "").removesuffix(".")
    quoted = phrase.count('"') == 2 and phrase[0] == phrase[-1] == '"'
    return phrase[1:-1] if quoted else phrase


def sentences_of(reply: str) -> list[str]:
    """A last line with no full stop, after lines that have one, was cut off by the token limit."""
    lines = lines_of(reply)
    ended = [line.rstrip("\"')\u201d").endswith((".", "!", "?", "\u3002")) for line in lines]
    return lines[:-1] if any(ended) and not ended[-1] else lines
