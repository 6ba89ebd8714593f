"""What synthesis starts from: seed queries, conversations and house rules."""

import json
import random
from collections.abc import Sequence
from pathlib import Path

import xxhash

from rollbook.conversations import require_no_tools, turns_of
from rollbook.documents import TEXT_SUFFIXES
from rollbook.errors import RollbookError
from rollbook.records import Record, read_records, read_text
from rollbook.search.index import Index
from rollbook.search.settings import MAX_QUERY_CHARACTERS

Conversation = list[dict[str, str]]

_PROMPT_FIELDS = ("prompt", "question", "query", "instruction", "input", "text")


def read_texts(path: Path, fields: Sequence[str]) -> list[str]:
    """The lines of a text file, or one field of a table."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        texts = read_text(path).split("\n")
    else:
        texts = [_text(record, fields) for record in read_records(path)]
    if distinct := list(dict.fromkeys(filter(None, map(str.strip, texts)))):
        return distinct
    raise RollbookError(f"{path} is empty. Add at least one {fields[0]}.")


def as_query(text: str) -> str:
    return " ".join(text.split())[:MAX_QUERY_CHARACTERS]


def corpus_queries(index: Index, count: int, seed: int) -> list[str]:
    """Titles in a random order, of which a larger count is a longer prefix."""
    numbers = list(range(index.manifest.passages))
    random.Random(seed).shuffle(numbers)
    queries: list[str] = []
    used = {""}
    for hit in map(index.passage, numbers[:count]):
        # A long document has many passages and one title.
        queries.append(hit.text if hit.title in used else hit.title)
        used.add(hit.title)
    return queries


def read_conversations(path: Path) -> list[Conversation]:
    """Each ends with a user's turn: the replies after the last one are left out."""
    if path.suffix.lower() in TEXT_SUFFIXES:
        return [[{"role": "user", "content": text}] for text in read_texts(path, _PROMPT_FIELDS)]
    if conversations := [_conversation(record) for record in read_records(path)]:
        return conversations
    raise RollbookError(f"{path} is empty. Add at least one conversation.")


def digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value).encode())


def _conversation(record: Record) -> Conversation:
    if not record.has("messages"):
        return [{"role": "user", "content": _text(record, _PROMPT_FIELDS)}]
    turns = turns_of(record, "messages")
    while turns and turns[-1]["role"] != "user":
        turns.pop()
    if not turns:
        raise record.error('"messages" needs a user turn.')
    require_no_tools(record, turns)
    return turns


def _text(record: Record, fields: Sequence[str]) -> str:
    for name in filter(record.has, fields):
        if text := record.text(name).replace("\r\n", "\n").strip():
            return text
    raise record.error(f"it has no text in any of {', '.join(fields)}. Add one of them.")
