"""Users' own tasks, from JSON Lines."""

from rollbook.rows import Row
from rollbook.v1.task_pb2 import Task


def task_of(row: Row) -> Task:
    """The row's program and inputs, with no type and not yet validated."""
    program = row.text("code" if row.has("code") and not row.has("program") else "program")
    if row.has("input") and row.has("inputs"):
        raise row.error('it has both "input" and "inputs". Keep one.')
    return Task(program=program, inputs=row.texts("inputs") if row.has("inputs") else [row.text("input")])
