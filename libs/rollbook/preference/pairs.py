"""Reads a user's preference pairs, in the shapes that TRL's data sets have."""

import re
from dataclasses import dataclass
from pathlib import Path

from rollbook.errors import RollbookError
from rollbook.judging.questions import transcript
from rollbook.records import Record, field_name, read_records
from rollbook.v1.rollout_pb2 import Message

_AGAINST = {"chosen": 0, "rejected": 1, "tie": 0}
_MESSAGES_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']\s*:""")


@dataclass(frozen=True)
class Pair:
    conversation: str
    chosen: str
    rejected: str
    dissent: int = 0
    """How many models prefer the rejected response."""


def read_pairs(path: Path) -> list[Pair]:
    if not (pairs := [_pair(record) for record in read_records(path)]):
        raise RollbookError(f"{path} holds no pairs. Give each row a prompt, chosen and rejected")
    return pairs


def _pair(record: Record) -> Pair:
    *history, chosen = _messages(record, "chosen", "assistant")
    *other_history, rejected = _messages(record, "rejected", "assistant")
    if history != other_history or {chosen.role, rejected.role} != {"assistant"}:
        raise record.error('"chosen" and "rejected" must differ only in a last message from the assistant.')
    # Some sets repeat the prompt at the start of both responses, and some have it only there.
    if not history or (record.has("prompt") and isinstance(record.value("prompt"), list)):
        prompt = _messages(record, "prompt", "user")
        history = history if history[: len(prompt)] == prompt else prompt + history
    # A stray space before one column would be the easiest way to tell the labels apart.
    return Pair(transcript(history), chosen.content.strip(), rejected.content.strip(), _dissent(record))


def _messages(record: Record, name: str, role_of_text: str) -> list[Message]:
    value = record.value(name)
    if not isinstance(value, list):
        text = record.text(name)
        if record.path.suffix.lower() in (".csv", ".tsv") and _MESSAGES_AS_TEXT.match(text):
            raise record.error(f'"{name}" holds messages, which a cell cannot. Save the file as JSON Lines.')
        return [Message(role=role_of_text, content=text)]
    if not value or not all(isinstance(item, dict) for item in value):
        raise record.error(f'"{name}" must be a string, or a list of messages with a role and content.')
    turns = [
        Record(record.path, record.line, {field_name(key): item[key] for key in item}, record.unit)
        for item in value
    ]
    return [Message(role=field_name(turn.text("role")), content=turn.text("content")) for turn in turns]


def _dissent(record: Record) -> int:
    votes = record.value("votes") if record.has("votes") else []
    if isinstance(votes, str):
        votes = re.findall(r"\w+", votes)
    elif isinstance(votes, dict):
        votes = list(votes.values())
    names = [field_name(str(vote)) for vote in votes if vote is not None] if isinstance(votes, list) else [""]
    if not set(names) <= set(_AGAINST):
        raise record.error('"votes" must list "chosen", "rejected" or "tie" for each model that voted.')
    return sum(_AGAINST[name] for name in names)
