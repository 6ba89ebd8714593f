"""The SQLite file: its schema, how it is opened, and what its errors mean to the user."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rollbook.errors import RollbookError, StorageError
from rollbook.log.envelope import DamagedLogError, NewerFormatError, parse
from rollbook.v1.events_pb2 import Event

APPLICATION_ID = int.from_bytes(b"RlBk")
FILE_VERSION = 1
_LOCK_WAIT_SECONDS = 30

_SCHEMA = (
    """CREATE TABLE events (
        seq INTEGER PRIMARY KEY,
        run TEXT NOT NULL,
        id TEXT NOT NULL,
        producer TEXT NOT NULL,
        queue TEXT NOT NULL,
        checksum INTEGER NOT NULL,
        data BLOB NOT NULL,
        UNIQUE (id, run)
    )""",
    "CREATE INDEX events_of_run ON events (run, seq)",
    "CREATE TABLE jobs (seq INTEGER PRIMARY KEY, queue TEXT NOT NULL, attempts INTEGER NOT NULL DEFAULT 0)",
    "CREATE INDEX jobs_of_queue ON jobs (queue, seq)",
    "CREATE TRIGGER no_update BEFORE UPDATE ON events BEGIN SELECT RAISE(ABORT, 'write-once'); END",
    "CREATE TRIGGER no_delete BEFORE DELETE ON events BEGIN SELECT RAISE(ABORT, 'write-once'); END",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FILE_VERSION}",
)

_STORAGE_FAULTS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)


def event_in_row(seq: int, checksum: int, data: object, store: str) -> Event:
    # SQLite checks its own structure, but not the values in it.
    if not isinstance(data, bytes) or zlib.crc32(data) != checksum:
        raise DamagedLogError(f"{store} is damaged: entry {seq} fails its checksum. Restore it from a copy")
    return parse(data, seq, store)


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _not_a_log(path: Path) -> RollbookError:
    return RollbookError(f"{path} is not a Rollbook log. Check the path")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into the user's."""
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if _code(error) in _STORAGE_FAULTS:
            raise StorageError(
                f"cannot use {path}: {error}. Make room or fix the permissions, then try again"
            ) from error
        if _code(error) == sqlite3.SQLITE_BUSY:
            raise StorageError(f"another process keeps {path} locked. Stop it, then try again") from error
        if _code(error) == sqlite3.SQLITE_NOTADB:
            raise _not_a_log(path) from error
        raise DamagedLogError(f"{path} is damaged ({str(error)[:80]!a}). Restore it from a copy") from error


@contextmanager
def transaction(db: sqlite3.Connection, *, durable: bool) -> Iterator[None]:
    """Any commit survives the death of the process. A durable one survives the machine's too."""
    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.commit()
    finally:
        db.rollback()


def open_for_writing(path: Path) -> sqlite3.Connection:
    with explained(path), _connected(path, "mode=rwc") as db:
        _holds_log(db, path)
        _switch_to_wal(db)
        with transaction(db, durable=True):
            if not _holds_log(db, path):
                for statement in _SCHEMA:
                    db.execute(statement)
        return db


def open_for_reading(path: Path) -> sqlite3.Connection:
    with explained(path):
        if not path.is_file():
            raise RollbookError(f"there is no log at {path}. Check the path")
        has_wal = Path(f"{path.resolve()}-wal").exists()
        try:
            # Opening makes a WAL and its index, which only a connection that may write removes again.
            return _reader(path, "mode=ro" if has_wal else "mode=rw")
        except sqlite3.OperationalError as error:
            if _code(error) not in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
                raise
        # The WAL index is missing and cannot be made here, so no writer has the file open.
        if has_wal:
            return _reader(path, "mode=ro&vfs=unix-none", locking="EXCLUSIVE")  # indexes the WAL in memory
        return _reader(path, "mode=ro&immutable=1")


def _reader(path: Path, options: str, locking: str = "NORMAL") -> sqlite3.Connection:
    with _connected(path, options) as db:
        db.execute(f"PRAGMA locking_mode = {locking}")
        db.execute("PRAGMA query_only = ON")
        if not _holds_log(db, path):
            raise _not_a_log(path)
        return db


@contextmanager
def _connected(path: Path, options: str) -> Iterator[sqlite3.Connection]:
    """A connection that stays open unless the block fails."""
    db = sqlite3.connect(
        f"{path.absolute().as_uri()}?{options}",
        uri=True,
        timeout=_LOCK_WAIT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )
    try:
        yield db
    except BaseException:
        db.close()
        raise


def _holds_log(db: sqlite3.Connection, path: Path) -> bool:
    """False for an empty file. Anything else that this version cannot use is refused."""
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return False
    if application != APPLICATION_ID:
        raise _not_a_log(path)
    if version > FILE_VERSION:
        raise NewerFormatError(f"{path} has format version {version}")
    return True


def _switch_to_wal(db: sqlite3.Connection) -> None:
    # When two processes create the file at once, SQLite fails this one statement instead of waiting.
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
