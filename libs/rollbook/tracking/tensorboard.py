"""A run's TensorBoard event file.

Its bytes depend on the log alone. Each start works them out from the first event, skips those that the file
has, and appends the rest. So after a kill or a resume no step is missing, torn or written twice.
"""

import io
import json
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tensorboard.compat.proto import event_pb2, summary_pb2, tensor_pb2, types_pb2
from tensorboard.plugins.text.metadata import create_summary_metadata
from tensorboard.summary.writer.record_writer import RecordWriter

from rollbook.errors import RollbookError
from rollbook.files import exclusively
from rollbook.tracking.scalars import scalars_of
from rollbook.v1.events_pb2 import Event

_PREFIX = "events.out.tfevents."


class EventFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, events: Sequence[Event]) -> None:
        buffer = io.BytesIO()
        records = RecordWriter(buffer)
        for event in events:
            for record in _records(event):
                records.write(record.SerializeToString())
        data, position = buffer.getvalue(), self._file.tell()
        there = self._file.read(len(data))
        if not data.startswith(there):
            self._file.truncate(self._file.seek(position))
            there = b""
        self._file.write(data[len(there) :])
        self._file.flush()


@contextmanager
def event_file(folder: Path, run: str) -> Iterator[EventFile]:
    path = folder / f"{_PREFIX}{run}"
    if any(other != path for other in folder.glob(f"{_PREFIX}*")):
        raise RollbookError(f"{folder} holds another run's TensorBoard file: give each run its own folder")
    folder.mkdir(parents=True, exist_ok=True)
    path.touch()
    with (
        exclusively(path, f"another process is writing to {folder}: stop it first"),
        path.open("r+b") as file,
    ):
        yield EventFile(file)


def _records(event: Event) -> Iterator[event_pb2.Event]:
    time, value = event.time.ToNanoseconds() / 1e9, summary_pb2.Summary.Value
    if event.HasField("run_started"):
        yield event_pb2.Event(wall_time=time, file_version="brain.Event:2")
        # Indented, it is a code block in TensorBoard's Markdown.
        text = textwrap.indent(json.dumps(json.loads(event.run_started.config), indent=2), "    ")
        tensor = tensor_pb2.TensorProto(dtype=types_pb2.DT_STRING, string_val=[text.encode()])
        settings = value(tag="settings", tensor=tensor, metadata=create_summary_metadata("", ""))
        yield event_pb2.Event(wall_time=time, summary=summary_pb2.Summary(value=[settings]))
    elif scalars := scalars_of(event):
        values = [value(tag=name, simple_value=number) for name, number in scalars.values.items()]
        yield event_pb2.Event(wall_time=time, step=scalars.step, summary=summary_pb2.Summary(value=values))
