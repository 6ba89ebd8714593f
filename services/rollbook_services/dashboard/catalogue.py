"""The runs on show: those that were named, and every run of a bus that was given without one."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path
from typing import Any, cast

from rollbook.errors import RollbookError
from rollbook.history.source import BUS_SCHEMES, open_run
from rollbook.log.interface import Log
from rollbook.log.jetstream import JetStreamLog
from rollbook.log.jsonl import JsonLinesLog
from rollbook.log.nats_address import bus_and_run
from rollbook.log.sqlite import SqliteLog
from rollbook.runtime.tasks import cancel_all
from rollbook_services.dashboard.watch import Watch

DISCOVERY_SECONDS = 5


class Catalogue:
    def __init__(self, cleanup: AsyncExitStack) -> None:
        self.watches: dict[str, Watch] = {}
        """By key: the run's name, with a number if another source has a run of that name."""
        self.problem = ""
        self._cleanup = cleanup
        self._looked_at: list[asyncio.Event] = []
        self._tasks: list[asyncio.Task[None]] = []

    def summaries(self) -> list[dict[str, Any]]:
        for looked_at in self._looked_at:
            looked_at.set()
        return [{"key": key, **watch.summary()} for key, watch in self.watches.items()]

    async def add(self, where: str) -> None:
        if where.startswith(BUS_SCHEMES) and not bus_and_run(where)[1]:
            bus = await JetStreamLog.connect(bus_and_run(where)[0])
            self._cleanup.push_async_callback(bus.close)
            known: dict[str, Watch] = {}
            await self._list_runs(bus, known)
            return self._start(self._discover(bus, known))
        source = await self._cleanup.enter_async_context(open_run(where))
        if isinstance(source.log, JsonLinesLog):
            scratch = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rollbook-dashboard-"))
            copy = await SqliteLog.open(Path(scratch, "export.db"))
            self._cleanup.push_async_callback(copy.close)
            watch = Watch(source.run, copy, source.log)
        else:
            watch = Watch(source.run, cast(Log, source.log))
        watch.wanted.set()
        return self._keep(watch)

    async def stop(self) -> None:
        await cancel_all(self._tasks)
        for watch in self.watches.values():
            await watch.store.close()

    def _keep(self, watch: Watch) -> None:
        keys = (f"{watch.name}.{number}" if number > 1 else watch.name for number in count(1))
        self.watches[next(key for key in keys if key not in self.watches)] = watch
        self._start(watch.keep_up())

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))

    async def _list_runs(self, bus: Log, known: dict[str, Watch]) -> None:
        for name in await bus.runs():
            if name not in known:
                known[name] = Watch(name, bus)
                self._keep(known[name])

    async def _discover(self, bus: Log, known: dict[str, Watch]) -> None:
        """A bus may hold many long runs, so each is only skimmed until somebody opens it."""
        looked_at = asyncio.Event()
        self._looked_at.append(looked_at)
        while True:
            for watch in [watch for watch in known.values() if not watch.wanted.is_set()]:
                try:
                    await watch.skim()
                    watch.problem = ""
                except RollbookError as error:
                    watch.report(error)
            await asyncio.sleep(DISCOVERY_SECONDS)
            await looked_at.wait()  # With no page open, it leaves the bus alone.
            looked_at.clear()
            try:
                await self._list_runs(bus, known)
                self.problem = ""
            except RollbookError as error:
                self.problem = str(error)


@asynccontextmanager
async def open_catalogue(sources: Sequence[str]) -> AsyncIterator[Catalogue]:
    async with AsyncExitStack() as cleanup:
        catalogue = Catalogue(cleanup)
        try:
            for where in dict.fromkeys(sources):
                await catalogue.add(where)
            yield catalogue
        finally:
            await catalogue.stop()
