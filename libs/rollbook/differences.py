"""Saying how a recorded decision differs from the one that the facts give."""

import copy
import reprlib
from collections.abc import Iterator
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from rollbook.errors import RollbookError
from rollbook.events import kind_of
from rollbook.v1.events_pb2 import Event
from rollbook.v1.training_pb2 import BatchSealed

_brief = reprlib.Repr()
_brief.maxstring = 80


class DivergenceError(RollbookError):
    def __init__(self, recorded: Event, how: str) -> None:
        super().__init__(f"event {recorded.id} (seq {recorded.seq}, {kind_of(recorded)}) differs: {how}")
        self.event_id = recorded.id


def require_same(decided: Event, recorded: Event) -> None:
    """Compares what was decided, and not when it was stored or whether it is still queued."""
    kind = kind_of(decided)
    if not recorded.HasField(kind):  # type: ignore[arg-type]
        raise DivergenceError(recorded, f"the facts give a {kind} event")
    ours, theirs = getattr(decided, kind), getattr(recorded, kind)
    if kind == "batch_sealed" and ours != theirs:
        ours = _with_metrics_of(theirs, ours)
    if ours != theirs:
        # Messages that are unequal yet print alike differ in the sign of a zero or in a NaN.
        for how in _differences("data", _plain(ours), _plain(theirs)):
            raise DivergenceError(recorded, how)
    if decided.causes[:] != recorded.causes[:]:
        raise DivergenceError(recorded, next(_differences("causes", decided.causes[:], recorded.causes[:])))
    if decided.round != recorded.round:
        raise DivergenceError(recorded, next(_differences("round", decided.round, recorded.round)))


def _with_metrics_of(recorded: BatchSealed, decided: BatchSealed) -> BatchSealed:
    """A later version may report more than the one that wrote the log."""
    batch = copy.deepcopy(decided)
    for name in decided.metrics.keys() - recorded.metrics.keys():
        del batch.metrics[name]
    return batch


def _plain(body: Message) -> Any:
    return MessageToDict(body, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)


def _differences(path: str, decided: Any, recorded: Any) -> Iterator[str]:
    if isinstance(decided, dict) and isinstance(recorded, dict):
        for key in decided | recorded:
            yield from _differences(f"{path}.{key}", decided.get(key), recorded.get(key))
    elif isinstance(decided, list) and isinstance(recorded, list) and len(decided) == len(recorded):
        for index, (ours, theirs) in enumerate(zip(decided, recorded, strict=True)):
            yield from _differences(f"{path}[{index}]", ours, theirs)
    elif decided != recorded:
        yield f"{path} is {_brief.repr(recorded)} in the log, but the facts give {_brief.repr(decided)}"
