"""Opening a RUN: a run directory, an exported log, or a run on a bus."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from rollbook.errors import RollbookError
from rollbook.log.interface import LogReader
from rollbook.log.jsonl import JsonLinesLog
from rollbook.log.sqlite import SqliteLog
from rollbook.run_directory import RunDirectory

BUS_SCHEMES = ("nats://", "tls://")


@dataclass(frozen=True)
class Source:
    log: LogReader
    run: str
    directory: Path | None = None


@asynccontextmanager
async def open_run(where: str) -> AsyncIterator[Source]:
    log: LogReader
    wanted, directory = "", None
    path = Path(where)
    if where.startswith(BUS_SCHEMES):
        from rollbook.log.jetstream import JetStreamLog
        from rollbook.log.nats_address import bus_and_run

        url, wanted = bus_and_run(where)
        log = await JetStreamLog.connect(url)
        where = "the bus"  # Its URL may hold a password.
    elif path.is_dir():
        directory = path
        RunDirectory(path).require_run()
        log = await SqliteLog.open(RunDirectory(path).log, read_only=True)
    elif not path.is_file():
        raise RollbookError(f"{where} is not a run directory, an exported log or nats://HOST:PORT/RUN")
    elif path.suffix == ".db":
        log = await SqliteLog.open(path, read_only=True)
    else:
        log = JsonLinesLog(path)
    try:
        yield Source(log, _choose(await log.runs(), wanted, where), directory)
    finally:
        await log.close()


def _choose(runs: list[str], wanted: str, where: str) -> str:
    if wanted in runs or (len(runs) == 1 and not wanted):
        return wanted or runs[0]
    if not runs:
        raise RollbookError(f"{where} holds no run")
    problem = f"has no run named {wanted}" if wanted else "holds several runs, so name one after a slash"
    raise RollbookError(f"{where} {problem}. It holds: {', '.join(runs)}")
