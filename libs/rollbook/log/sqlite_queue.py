"""A work queue over the jobs table. Claims are in memory, so they end with the process."""

import asyncio
import heapq
import sqlite3
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from functools import partial

from rollbook.log.envelope import PAGE_EVENTS, check_format
from rollbook.log.sqlite_file import event_in_row
from rollbook.log.sqlite_threads import Connection, Writer
from rollbook.log.wakeup import Wakeup
from rollbook.v1.events_pb2 import Event


class SqliteQueue:
    def __init__(self, name: str, run: str | None, store: str, reader: Connection, writer: Writer) -> None:
        self._name = name
        self._run = run
        self._store = store
        self._reader = reader
        self._writer = writer
        self._ready: list[int] = []  # a heap of positions
        self._loaded_through = 0
        self._loading = asyncio.Lock()
        self.changed = Wakeup()

    async def consume(self, capacity: int, until: asyncio.Event) -> AsyncGenerator["SqliteDelivery", None]:
        held: set[int] = set()
        waking = asyncio.create_task(until.wait())
        waking.add_done_callback(lambda _: self.changed.notify())
        try:
            while not until.is_set():
                mark = self.changed.mark()
                if len(held) < capacity:
                    await self._load()
                room = min(capacity - len(held), len(self._ready))
                seqs = [heapq.heappop(self._ready) for _ in range(room)]
                if not seqs:
                    await mark.wait()
                    continue
                held.update(seqs)
                jobs = await self._writer.write(partial(_count_attempts, seqs), durable=False)
                held.difference_update(set(seqs) - {job[0] for job in jobs})
                for seq, attempt, checksum, data in jobs:
                    if until.is_set():
                        held.remove(seq)
                        self.give_back(seq)
                        continue
                    event = event_in_row(seq, checksum, data, self._store)
                    check_format(event)
                    yield SqliteDelivery(event, attempt, seq, self, held)
            while held:
                await self.changed.mark().wait()
        finally:
            waking.cancel()
            while held:
                self.give_back(held.pop())

    def give_back(self, seq: int) -> None:
        heapq.heappush(self._ready, seq)
        self.changed.notify()

    async def remove(self, seq: int) -> None:
        await self._writer.write(
            lambda db: db.execute("DELETE FROM jobs WHERE seq = ?", (seq,)).rowcount, durable=False
        )

    async def _load(self) -> None:
        async with self._loading:
            if self._ready:
                return
            query = (
                "SELECT seq FROM jobs CROSS JOIN events USING (seq)"
                " WHERE jobs.queue = ? AND run = coalesce(?, run) AND seq > ? ORDER BY seq LIMIT ?"
            )
            values = (self._name, self._run, self._loaded_through, PAGE_EVENTS)
            for (seq,) in await self._reader.run(lambda db: db.execute(query, values).fetchall()):
                heapq.heappush(self._ready, seq)
                self._loaded_through = seq


def _count_attempts(seqs: list[int], db: sqlite3.Connection) -> list[tuple[int, int, int, bytes]]:
    """Those of the jobs that are still open, each with its new attempt number."""
    db.executemany("UPDATE jobs SET attempts = attempts + 1 WHERE seq = ?", [(seq,) for seq in seqs])
    query = "SELECT seq, attempts, checksum, data FROM jobs JOIN events USING (seq) WHERE seq = ?"
    return [row for seq in seqs for row in db.execute(query, (seq,))]


@dataclass
class SqliteDelivery:
    event: Event
    attempt: int
    _seq: int
    _queue: SqliteQueue
    _held: set[int]
    _settled: bool = False

    async def ack(self) -> None:
        self._release()
        await self._queue.remove(self._seq)

    async def retry(self, delay: float) -> None:
        if self._release():
            asyncio.get_running_loop().call_later(delay, self._queue.give_back, self._seq)

    def _release(self) -> bool:
        """Whether the claim was still ours."""
        if self._settled or self._seq not in self._held:
            return False
        self._settled = True
        self._held.remove(self._seq)
        self._queue.changed.notify()
        return True
