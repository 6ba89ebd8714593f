"""Keeps a run's processes alive. One that dies is started again; one that says why it cannot work is not."""

import asyncio
import logging
import os
import signal
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from rollbook.errors import RollbookError
from rollbook.processes import tied_to_parent
from rollbook.run_directory import RunDirectory
from rollbook.runtime.tasks import cancel_all
from rollbook_services.cli.services import (
    DEFAULT_PORTS,
    DRAIN_SECONDS,
    HEALTH_PORT,
    METRICS_PORT,
    first_metrics_port,
)

MAX_FRUITLESS_STARTS = 10
RESTART_SECONDS = 0.1
STOP_SECONDS = 5

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._keepers: dict[str, asyncio.Task[None]] = {}
        self._listed: dict[str, dict[str, object]] = {}
        self._deaths: Counter[str] = Counter()
        self._failures: asyncio.Queue[Exception] = asyncio.Queue()

    def start(self, name: str, command: Sequence[str], address: str, env: Mapping[str, str] = {}) -> None:
        async def keep() -> None:
            try:
                await self._keep_alive(name, command, address, os.environ | _own_settings(name) | dict(env))
            except Exception as error:
                self._failures.put_nowait(error)

        self._keepers[name] = asyncio.create_task(keep())

    def note_progress(self) -> None:
        self._deaths.clear()

    async def raise_when_one_fails(self) -> NoReturn:
        raise await self._failures.get()

    async def stop(self, *, sparing: str = "") -> None:
        await cancel_all(keeper for name, keeper in self._keepers.items() if name != sparing)

    async def _keep_alive(
        self, name: str, command: Sequence[str], address: str, env: Mapping[str, str]
    ) -> None:
        self._directory.service_logs.mkdir(exist_ok=True)
        output = self._directory.service_logs / f"{name}.log"
        while True:
            with output.open("ab") as file:
                start = file.tell()
                # In a session of its own, so that Ctrl-C reaches only the supervisor.
                process = await asyncio.create_subprocess_exec(
                    *tied_to_parent(command),
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    env=env,
                    start_new_session=True,
                )
            try:
                self._listed[name] = {"address": address, "pid": process.pid}
                self._directory.list_services(self._listed)
                code = await process.wait()
            finally:
                await _end(process)
            self._deaths[name] += 1
            said = _last_line(output, start)
            if code == RollbookError.exit_code:
                silent = f"it stopped, and could not say why in {output}. If the disk is full, make room"
                raise RollbookError(f"{name}: {said or silent}")
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
            if self._deaths[name] >= MAX_FRUITLESS_STARTS:
                raise RollbookError(
                    f"{name} {how}, and has died {MAX_FRUITLESS_STARTS} times without the run moving on. "
                    f"Its last words in {output} are {said!r}. Fix that, then resume"
                )
            logger.warning("%s %s; starting it again", name, how)
            await asyncio.sleep(RESTART_SECONDS * self._deaths[name] ** 2)


def _own_settings(name: str) -> dict[str, str]:
    """A run that stops does not wait for work in flight. Its services cannot share a port."""
    settings = {DRAIN_SECONDS: "0", HEALTH_PORT: ""}
    if (first := first_metrics_port()) and name in DEFAULT_PORTS:
        settings[METRICS_PORT] = str(first + list(DEFAULT_PORTS).index(name))
    return settings


async def _end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), STOP_SECONDS)
        except TimeoutError:
            process.kill()
            await process.wait()


def _last_line(output: Path, start: int) -> str:
    with output.open("rb") as file:
        file.seek(start)
        return file.read().decode(errors="replace").strip().rpartition("\n")[2].removeprefix("rollbook: ")
