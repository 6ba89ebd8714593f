"""The user's own triplets, read once before the run starts."""

from pathlib import Path
from typing import Any

from rollbook.errors import RollbookError
from rollbook.recipes.azr.replies import BLOCK_ENDINGS
from rollbook.rows import Row, read_json_lines
from rollbook.sandbox.triplets import task_of

NO_MESSAGE = "No hint is given."
STARTER = "builtin:starter"
"""Forty small tasks on numbers, strings, lists and dicts. They are model-written."""


def read_seed_file(name: str) -> list[dict[str, Any]]:
    path = Path(__file__).with_name("starter.jsonl") if name == STARTER else Path(name).expanduser()
    rows = [_triplet(row) for row in read_json_lines(path)]
    if not rows:
        raise RollbookError(f"{name} holds no triplets: add some, or leave recipe.seed_file out")
    return rows


def _triplet(row: Row) -> dict[str, Any]:
    task = task_of(row)
    message = row.text("message") if row.has("message") else ""
    return {
        "program": _as_block(row, task.program),
        "inputs": [_as_block(row, arguments.strip()) for arguments in task.inputs],
        "message": (_as_block(row, message.strip()) or NO_MESSAGE) if len(task.inputs) > 1 else "",
    }


def _as_block(row: Row, text: str) -> str:
    """The text as a reply would give it, so that a task's own true answer can be written in one."""
    text = text.replace("\r\n", "\n").lstrip("\n").rstrip()
    for ending in BLOCK_ENDINGS:
        if f"\n{ending}" in f"\n{text}":
            raise row.error(
                f"a line of its text starts with {ending}, which would end a reply. "
                "Give bare source, and write that line break as \\n if it is inside a string."
            )
    return text
