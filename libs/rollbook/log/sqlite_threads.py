"""SQLite connections that work off the event loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rollbook.errors import StorageError
from rollbook.log.sqlite_file import explained, transaction

T = TypeVar("T")


class Connection:
    """A connection with a thread of its own."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db = db
        self._path = path
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rollbook-log")
        self._closed = False

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._closed:
            raise StorageError(f"{self._path} is closed")
        with explained(self._path):
            return await asyncio.wrap_future(self._thread.submit(work, self._db))

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            closed = self._thread.submit(self._db.close)
            self._thread.shutdown(wait=False)
            await asyncio.shield(asyncio.wrap_future(closed))


@dataclass
class _Write:
    work: Callable[[sqlite3.Connection], Any]
    durable: bool
    result: asyncio.Future[Any]


class Writer:
    """Writes that arrive during one commit share the next."""

    def __init__(self, connection: Connection, on_commit: Callable[[], None]) -> None:
        self._connection = connection
        self._on_commit = on_commit
        self._waiting: list[_Write] = []
        self._committing: asyncio.Task[None] | None = None

    async def write(self, work: Callable[[sqlite3.Connection], T], *, durable: bool) -> T:
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Write(work, durable, result))
        if self._committing is None or self._committing.done():
            self._committing = asyncio.create_task(self._commit_waiting())
        return await result

    async def close(self) -> None:
        if self._committing and not self._committing.done():
            await asyncio.wait([self._committing])
        await self._connection.close()

    async def _commit_waiting(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            await self._commit(group)

    async def _commit(self, group: list[_Write]) -> None:
        durable = any(write.durable for write in group)

        def work(db: sqlite3.Connection) -> list[Any]:
            with transaction(db, durable=durable):
                return [write.work(db) for write in group]

        try:
            values = await self._connection.run(work)
        except Exception as error:
            for write in group:
                if len(group) > 1:
                    await self._commit([write])  # so that only the write at fault fails
                elif not write.result.done():
                    write.result.set_exception(error)
            return
        for write, value in zip(group, values, strict=True):
            if not write.result.done():
                write.result.set_result(value)
        if durable:
            self._on_commit()
