"""The tasks that a run remembers, one buffer for each type."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import xxhash

from rollbook.v1.events_pb2 import Event
from rollbook.v1.task_pb2 import Task


@dataclass(frozen=True, slots=True)
class Triplet:
    program: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    message: str = ""
    origin: str = field(default="", compare=False)
    """The id of its task_validated event."""

    @classmethod
    def validated_by(cls, event: Event) -> "Triplet":
        task = event.task_validated.task
        return cls(task.program, tuple(task.inputs), tuple(task.outputs), task.message, event.id)

    @property
    def key(self) -> str:
        """Equal for duplicates. Another message does not make another task."""
        return xxhash.xxh3_128_hexdigest(repr((self.program, self.inputs)).encode())

    def as_task(self, type: str) -> Task:
        return Task(type=type, program=self.program, inputs=self.inputs, outputs=self.outputs)


Buffer = dict[str, Triplet]
"""By key, oldest first."""
Buffers = dict[str, Buffer]

IDENTITY = Triplet("def f(x):\n    return x", ("'Hello World'",), ("'Hello World'",))


def extended(buffer: Buffer, triplets: Iterable[Triplet], limit: int) -> Buffer:
    """A copy with the new triplets added and, past the limit, the oldest dropped."""
    grown = buffer.copy()
    for triplet in triplets:
        grown.setdefault(triplet.key, triplet)
    for key in list(islice(grown, max(0, len(grown) - limit))):
        del grown[key]
    return grown


def origins(triplets: Iterable[Triplet]) -> list[str]:
    return [triplet.origin for triplet in triplets if triplet.origin]
