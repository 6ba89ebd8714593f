"""The rules that every store applies to an event on its way in and on its way out."""

import time
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from rollbook.errors import BadRequestError, RollbookError
from rollbook.events import EVENT_ID, KINDS, NAME, SCHEMA_VERSION
from rollbook.v1.events_pb2 import Event

NO_QUEUE = "-"
MAX_EVENT_BYTES = 256 << 20

# A page of `read` ends with the event that reaches either bound.
PAGE_EVENTS = 1000
PAGE_BYTES = 4 << 20

_KINDS = frozenset(KINDS)


class NewerFormatError(RollbookError):
    """A later version of Rollbook wrote this."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, which is newer than this Rollbook knows. Upgrade Rollbook")


class DamagedLogError(RollbookError):
    """What the store holds is not what a log would have written."""


def check_name(what: str, name: str) -> None:
    if not NAME.fullmatch(name):
        raise BadRequestError(f"{name[:80]!a} is not a {what} name. Use 1 to 64 letters, digits, '_' or '-'")


def check_queue(queue: str, run: str | None = None) -> None:
    if run is not None:
        check_name("run", run)
    check_name("queue", queue)
    if queue == NO_QUEUE:
        raise BadRequestError(f"the queue name {NO_QUEUE!r} is reserved. Choose another")


def check_id(id: str) -> None:
    if not EVENT_ID.fullmatch(id):
        raise BadRequestError(
            f"{id[:80]!a} is not an event id. Use 1 to 200 letters, digits, '_', '-' or '/'"
        )


def check_selection(run: str, producer: str | None = None, ids: Sequence[str] = ()) -> None:
    check_name("run", run)
    if producer is not None:
        check_name("producer", producer)
    for id in ids:
        check_id(id)


def check_format(event: Event) -> None:
    if event.schema_version > SCHEMA_VERSION:
        raise NewerFormatError(f"event {event.id[:200]!a} has format version {event.schema_version}")
    if event.WhichOneof("body") not in _KINDS:
        raise NewerFormatError(f"event {event.id[:200]!a} is of an unknown kind")


def stamped(events: Sequence[Event]) -> list[Event]:
    """Checked copies, ready to store. One bad event refuses them all."""
    now = time.time_ns()
    copies = []
    for event in events:
        check_format(event)
        check_selection(event.run, event.producer, [event.id])
        if event.queue:
            check_queue(event.queue)
        if event.ByteSize() > MAX_EVENT_BYTES:
            raise BadRequestError(
                f"event {event.id} is over {MAX_EVENT_BYTES >> 20} MiB. Store less in one event"
            )
        copy = Event()
        copy.CopyFrom(event)
        copy.seq = 0
        if not copy.HasField("time"):
            copy.time.seconds, copy.time.nanos = divmod(now, 10**9)
        copies.append(copy)
    return copies


def parse(data: bytes, seq: int, store: str) -> Event:
    """The event stored at `seq`. Its format is still to be checked."""
    try:
        event = Event.FromString(data)
    except DecodeError:
        raise DamagedLogError(f"{store} is damaged: entry {seq} is not an event") from None
    event.seq = seq
    return event
