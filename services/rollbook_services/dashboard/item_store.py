"""The listed rows and their word index, in a temporary SQLite file, so that memory stays flat."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from rollbook.errors import StorageError
from rollbook_services.dashboard.items import Changes, excerpt
from rollbook_services.dashboard.query import Query, holds

PAGE_ROWS = 50
MOST_COUNTED = 10_000
"""A search stops counting here."""

T = TypeVar("T")

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA cache_size = -8000;
CREATE TABLE items (
    seq INTEGER PRIMARY KEY, id TEXT UNIQUE, kind TEXT, step INTEGER, role TEXT, type TEXT,
    tokens INTEGER, calls INTEGER, outcome TEXT DEFAULT '', flag TEXT, advantage REAL,
    total REAL DEFAULT 0, count INTEGER DEFAULT 0
);
CREATE TABLE texts (seq INTEGER PRIMARY KEY, text TEXT, context TEXT);
CREATE VIRTUAL TABLE words USING fts5(text, context, content='', detail=none, columnsize=0);
"""
_SHOWN = "seq, id, step, role, type, tokens, calls, outcome, flag, advantage, total / count AS value, count"


class IndexFailedError(StorageError):
    """Rows may be missing, so nothing more can be added."""


class ItemStore:
    def __init__(self) -> None:
        # With no name, SQLite keeps it under $TMPDIR, and it goes with the process however that ends.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.row_factory = sqlite3.Row
        self._db.create_function("holds", -1, holds)
        self._db.executescript(_SCHEMA)
        self._turn, self._in_use = asyncio.Lock(), threading.Lock()

    async def apply(self, changes: Changes) -> None:
        await self._run(lambda: self._apply(changes))

    async def find(self, query: Query) -> dict[str, Any]:
        return await self._run(lambda: self._find(query))

    async def close(self) -> None:
        await self._run(self._db.close)

    async def _run(self, work: Callable[[], T]) -> T:
        """Callers take turns in order. The thread of one that was cancelled may still be at work."""

        def alone() -> T:
            with self._in_use:
                return work()

        try:
            async with self._turn:
                return await asyncio.to_thread(alone)
        except sqlite3.OperationalError as error:
            raise IndexFailedError(
                f"cannot use the dashboard's index ({error}): set TMPDIR to a folder with room"
            ) from error

    def _apply(self, changes: Changes) -> None:
        texts = [(item.seq, item.text, item.context) for item in changes.items]
        with self._db as db:
            db.executemany(
                "INSERT OR IGNORE INTO items (seq, id, kind, step, role, type, tokens, calls)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                [(*item[:6], item.tokens, item.calls) for item in changes.items],
            )
            db.executemany("INSERT INTO texts VALUES (?, ?, ?)", texts)
            db.executemany("INSERT INTO words (rowid, text, context) VALUES (?, ?, ?)", texts)
            columns = {"outcome": changes.outcomes, "flag": changes.flags, "advantage": changes.advantages}
            for column, by_id in columns.items():
                pairs = [(value, id) for id, value in by_id.items()]  # type: ignore[attr-defined]
                db.executemany(f"UPDATE items SET {column} = ? WHERE id = ?", pairs)
            db.executemany(
                "UPDATE items SET total = total + ?, count = count + ? WHERE id = ?",
                [(sum(values), len(values), id) for id, values in changes.values.items()],
            )

    def _find(self, query: Query) -> dict[str, Any]:
        (where, values), skipped = query.where(), (query.page - 1) * PAGE_ROWS
        select = f"SELECT {_SHOWN} FROM items WHERE {where} ORDER BY {query.order} LIMIT ? OFFSET ?"
        rows = [dict(row) for row in self._db.execute(select, [*values, PAGE_ROWS, skipped])]
        for row in rows:
            [text] = self._db.execute("SELECT text FROM texts WHERE seq = ?", [row.pop("seq")]).fetchone()
            row["excerpt"] = excerpt(text, query.terms)
        total, limit = skipped + len(rows), skipped + MOST_COUNTED if query.q else -1
        if len(rows) == PAGE_ROWS or (skipped and not rows):
            count = f"SELECT count(*) FROM (SELECT 1 FROM items WHERE {where} LIMIT ?)"
            [total] = self._db.execute(count, [*values, limit]).fetchone()
        return {
            "rows": rows,
            "skipped": skipped,
            "total": total,
            "more": total == limit,
            "terms": query.terms,
        }
