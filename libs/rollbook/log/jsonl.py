"""The export format: one event a line, as JSON."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from typing import Any

from rollbook.errors import RollbookError
from rollbook.events import KINDS, RUN_STARTED_ID, body_of, kind_of
from rollbook.log.envelope import PAGE_BYTES, PAGE_EVENTS, check_format, check_selection
from rollbook.log.json_fields import decoder, encoder, expect
from rollbook.v1.events_pb2 import Event

_REQUIRED = frozenset({"seq", "id", "kind", "run", "producer", "schema_version", "data"})
_ENVELOPE = _REQUIRED | {"causes", "round", "queue", "time", "traceparent"}
_BLANK = b" \t\r\n\xef\xbb\xbf"  # a byte order mark too

# ASCII only, so that no text can steer a terminal.
_dumps = json.JSONEncoder(ensure_ascii=True, check_circular=False, allow_nan=False).encode


def event_to_json(event: Event) -> str:
    body = body_of(event)
    return _dumps(
        {
            "seq": event.seq,
            "id": event.id,
            "kind": kind_of(event),
            "causes": event.causes[:],
            "run": event.run,
            "round": event.round,
            "producer": event.producer,
            "queue": event.queue,
            "time": event.time.ToJsonString() if event.HasField("time") else None,
            "schema_version": event.schema_version,
            "traceparent": event.traceparent,
            "data": encoder(body.DESCRIPTOR)(body),
        }
    )


def event_from_json(line: str | bytes) -> Event:
    try:
        return _event(expect(dict, json.loads(line)))
    except json.JSONDecodeError as error:
        raise RollbookError(f"not JSON at column {error.colno}. Correct it, or export again") from None
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise RollbookError(f"not an event: {str(error)[:120]!a}. Correct it, or export again") from None


def _event(fields: dict[str, Any]) -> Event:
    if missing := _REQUIRED - fields.keys():
        raise ValueError(f"{min(missing)} is missing")
    # The format is checked first, since a newer one may differ in all the rest.
    event = Event(id=expect(str, fields["id"]), schema_version=expect(int, fields["schema_version"]))
    kind = expect(str, fields["kind"])
    if kind in KINDS:
        getattr(event, kind).SetInParent()
    check_format(event)
    if unknown := fields.keys() - _ENVELOPE:
        raise ValueError(f"an event has no field {min(unknown)}")
    event.seq = expect(int, fields["seq"])
    event.run = fields["run"]
    event.producer = fields["producer"]
    event.round = expect(int, fields.get("round", 0))
    event.queue = fields.get("queue", "")
    event.traceparent = fields.get("traceparent", "")
    event.causes.extend(expect(list, fields.get("causes", [])))
    if fields.get("time") is not None:
        event.time.FromJsonString(fields["time"])
    body = body_of(event)
    body.CopyFrom(type(body)(**decoder(body.DESCRIPTOR)(fields["data"])))
    return event


class JsonLinesLog:
    """A `LogReader` over an exported file. An export is complete, so following it ends at its last line."""

    def __init__(self, path: Path) -> None:
        self._path = path

    async def read(
        self, run: str, *, after: int = 0, follow: bool = False, producer: str | None = None
    ) -> AsyncGenerator[list[Event], None]:
        check_selection(run, producer)
        pages = self._pages(run, after, producer)
        while page := await asyncio.to_thread(next, pages, None):
            yield page

    async def runs(self) -> list[str]:
        # With no start in sight, every line is parsed, so that a broken file says where.
        return await asyncio.to_thread(lambda: self._runs(b"run_started") or self._runs(b""))

    async def close(self) -> None:
        """Each read has the file open only while it lasts."""

    def _runs(self, containing: bytes) -> list[str]:
        return sorted({event.run for _, _, event in self._events(containing) if event.id == RUN_STARTED_ID})

    def _pages(self, run: str, after: int, producer: str | None) -> Iterator[list[Event]]:
        page, page_size, last = [], 0, 0
        for number, size, event in self._events():
            if event.run != run:
                continue
            if event.seq <= last:
                raise RollbookError(
                    f"{self._path}, line {number}: seq {event.seq} does not rise above {last}. "
                    "Put the lines back in order, or export again"
                )
            last = event.seq
            if last > after and producer in (None, event.producer):
                page.append(event)
                page_size += size
                if len(page) == PAGE_EVENTS or page_size >= PAGE_BYTES:
                    yield page
                    page, page_size = [], 0
        if page:
            yield page

    def _events(self, containing: bytes = b"") -> Iterator[tuple[int, int, Event]]:
        """Each event with its line's number and size."""
        try:
            with self._path.open("rb") as file:
                for number, line in enumerate(file, 1):
                    if containing in line and line.strip(_BLANK):
                        try:
                            event = event_from_json(line)
                        except RollbookError as error:
                            raise RollbookError(f"{self._path}, line {number}: {error}") from None
                        yield number, len(line), event
        except OSError as error:
            raise RollbookError(f"cannot read {self._path}: {error.strerror}. Check the path") from error
