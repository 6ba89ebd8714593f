"""A task is a prompt and a way to degrade its input."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from rollbook.errors import RollbookError
from rollbook.recipes.recipe import imported

MASK = "[MASKED]"

# Thai, kana and Chinese characters are written without spaces, so each counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


class Degraded(NamedTuple):
    seen: str
    """The spy's input."""
    hidden: str
    """What was taken away. Only `explain` shows it."""


def mask_span(text: str, share: float, random: Random) -> Degraded:
    """Hide one run of words, at a uniform position. At least one word goes, and one stays."""
    words = list(WORD.finditer(text))
    count = max(1, min(round(share * len(words)), len(words) - 1))
    first = random.randint(0, len(words) - count)
    start, end = words[first].start(), words[first + count - 1].end()
    return Degraded(text[:start] + MASK + text[end:], text[start:end])


@dataclass(frozen=True)
class Task:
    prompt: str
    """What every player is told to do. The input follows it."""
    degrade: Callable[[str, float, Random], Degraded] = mask_span
    """Gets the input, the share to hide, and the only source of chance that it may use."""
    mask: float = 0.2


TASKS = {
    "summarise": Task("Summarise this text briefly. Keep its main points, and add nothing of your own."),
    "story": Task("Write a short story that builds on the people, places and events of this text."),
    "maths": Task(
        "Pose one maths problem that uses the facts of this text. Then solve it, step by step.", mask=0.4
    ),
}


def find_task(name: str) -> Task:
    if name in TASKS:
        return TASKS[name]
    if ":" not in name:
        raise RollbookError(
            f"unknown task {name!r}: use {', '.join(TASKS)}, or an import path like my_module:MY_TASK"
        )
    task = imported(name, "task")
    if not isinstance(task, Task):
        raise RollbookError(f"{name} is not a rollbook.recipes.spy.tasks.Task")
    return task
