"""The embedded log: one SQLite file."""

import asyncio
import sqlite3
import zlib
from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Self

from rollbook.errors import RollbookError
from rollbook.events import RUN_STARTED_ID
from rollbook.log.envelope import (
    PAGE_BYTES,
    PAGE_EVENTS,
    DamagedLogError,
    check_format,
    check_queue,
    check_selection,
    stamped,
)
from rollbook.log.interface import Delivery
from rollbook.log.sqlite_file import event_in_row, open_for_reading, open_for_writing
from rollbook.log.sqlite_queue import SqliteQueue
from rollbook.log.sqlite_threads import Connection, Writer
from rollbook.log.wakeup import Wakeup, wait_at_most
from rollbook.v1.events_pb2 import Event

_POLL_SECONDS = 0.1


class SqliteLog:
    """A `Log` for the services of one process. Other processes may read it at the same time."""

    def __init__(self, path: Path, reading: sqlite3.Connection, writing: sqlite3.Connection | None) -> None:
        self._name = str(path)
        self._reader = Connection(reading, path)
        self._writer = Writer(Connection(writing, path), self._wake) if writing else None
        self._appended = Wakeup()
        self._queues: dict[tuple[str, str | None], SqliteQueue] = {}

    @classmethod
    async def open(cls, path: Path, *, read_only: bool = False) -> Self:
        writing = None if read_only else await asyncio.to_thread(open_for_writing, path)
        return cls(path, await asyncio.to_thread(open_for_reading, path), writing)

    async def append(self, events: Sequence[Event]) -> list[Event]:
        if not events:
            return []
        return await self._writable().write(partial(self._insert, stamped(events)), durable=True)

    async def get(self, run: str, producer: str, ids: Sequence[str]) -> dict[str, Event]:
        check_selection(run, producer, ids)
        found = await self._reader.run(lambda db: [self._find(db, run, id) for id in ids])
        return {
            event.id: event for event in found if event and event.producer == producer and not event.queue
        }

    async def last_seq(self, run: str) -> int:
        check_selection(run)
        query = "SELECT max(seq) FROM events WHERE run = ?"
        return await self._reader.run(lambda db: db.execute(query, (run,)).fetchone()[0] or 0)

    async def read(
        self, run: str, *, after: int = 0, follow: bool = False, producer: str | None = None
    ) -> AsyncGenerator[list[Event], None]:
        check_selection(run, producer)
        while True:
            mark = self._appended.mark()
            end = await self._reader.run(partial(_last_position, run))
            while after < end:
                page, after = await self._reader.run(partial(self._page, run, producer, after, end))
                if page:
                    yield page
            if not follow:
                return
            await wait_at_most(_POLL_SECONDS, mark)

    def consume(
        self, queue: str, *, capacity: int, run: str | None = None, until: asyncio.Event | None = None
    ) -> AsyncGenerator[Delivery, None]:
        check_queue(queue, run)
        if (queue, run) not in self._queues:
            self._queues[queue, run] = SqliteQueue(queue, run, self._name, self._reader, self._writable())
        return self._queues[queue, run].consume(capacity, until or asyncio.Event())

    async def runs(self) -> list[str]:
        query = "SELECT run FROM events WHERE id = ? ORDER BY run"
        return await self._reader.run(lambda db: [run for (run,) in db.execute(query, (RUN_STARTED_ID,))])

    async def close(self) -> None:
        # The writer goes last, since the last connection folds the WAL into the file.
        await self._reader.close()
        if self._writer:
            await self._writer.close()
        self._wake()

    def _writable(self) -> Writer:
        if self._writer is None:
            raise RollbookError(f"{self._name} is open for reading only")
        return self._writer

    def _wake(self) -> None:
        self._appended.notify()
        for queue in self._queues.values():
            queue.changed.notify()

    def _insert(self, events: list[Event], db: sqlite3.Connection) -> list[Event]:
        stored = []
        for event in events:
            event.seq = 0  # a commit that failed may have set it
            data = event.SerializeToString()
            cursor = db.execute(
                "INSERT INTO events (run, id, producer, queue, checksum, data) VALUES (?, ?, ?, ?, ?, ?)"
                " ON CONFLICT DO NOTHING",
                (event.run, event.id, event.producer, event.queue, zlib.crc32(data), data),
            )
            if cursor.rowcount:
                event.seq = cursor.lastrowid or 0
                if event.queue:
                    db.execute("INSERT INTO jobs (seq, queue) VALUES (?, ?)", (event.seq, event.queue))
                stored.append(event)
            elif winner := self._find(db, event.run, event.id):
                stored.append(winner)
            else:
                raise DamagedLogError(f"{self._name} is damaged: event {event.id} is only in its index")
        return stored

    def _find(self, db: sqlite3.Connection, run: str, id: str) -> Event | None:
        query = "SELECT seq, checksum, data FROM events WHERE id = ? AND run = ?"
        for seq, checksum, data in db.execute(query, (id, run)).fetchall():
            event = event_in_row(seq, checksum, data, self._name)
            check_format(event)
            return event
        return None

    def _page(
        self, run: str, producer: str | None, after: int, end: int, db: sqlite3.Connection
    ) -> tuple[list[Event], int]:
        """The wanted events among the next rows, and the position of the last of those rows.

        It walks the table, whose positions have no gaps, because a damaged index would drop events unseen.
        """
        end = min(end, after + PAGE_EVENTS)
        page, size = [], 0
        query = "SELECT seq, checksum, data FROM events WHERE seq > ? AND seq <= ? ORDER BY seq"
        with closing(db.execute(query, (after, end))) as rows:
            for seq, checksum, data in rows:
                if seq != after + 1:
                    break
                after = seq
                event = event_in_row(seq, checksum, data, self._name)
                if event.run == run and producer in (None, event.producer):
                    check_format(event)
                    page.append(event)
                    size += len(data)
                if size >= PAGE_BYTES or seq == end:
                    return page, seq
        raise DamagedLogError(
            f"{self._name} is damaged: entry {after + 1} is missing. Restore it from a copy"
        )


def _last_position(run: str, db: sqlite3.Connection) -> int:
    """Both the table and its index are asked, so that damage to one of them cannot hide the log's end."""
    query = "SELECT (SELECT max(seq) FROM events), (SELECT max(seq) FROM events WHERE run = ?)"
    return max(seq if isinstance(seq, int) else 0 for seq in db.execute(query, (run,)).fetchone())
