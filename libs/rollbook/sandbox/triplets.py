"""Users' own tasks, from JSON Lines."""

from collections.abc import Iterator
from pathlib import Path

from rollbook.rows import Row, read_json_lines
from rollbook.v1.task_pb2 import Task


def read_triplets(path: Path) -> Iterator[Task]:
    """Each row's program and inputs, with no type and not yet validated."""
    return map(task_of, read_json_lines(path))


def task_of(row: Row) -> Task:
    program = row.text("code" if row.has("code") and not row.has("program") else "program")
    if row.has("input") and row.has("inputs"):
        raise row.error('it has both "input" and "inputs". Keep one.')
    return Task(program=program, inputs=row.texts("inputs") if row.has("inputs") else [row.text("input")])
