"""What the chart's scripts share."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from rollbook.errors import RollbookError
from rollbook.events import GAME_MASTER
from rollbook.log.jetstream import JetStreamLog
from rollbook.printable import one_line

_POLL_SECONDS = 2
_BUS_START_SECONDS = 120


@asynccontextmanager
async def the_bus() -> AsyncIterator[JetStreamLog]:
    log = await JetStreamLog.connect(os.environ["ROLLBOOK_BUS"], start_wait=_BUS_START_SECONDS)
    try:
        yield log
    finally:
        await log.close()


async def until_recorded(log: JetStreamLog, run: str, id: str) -> None:
    """Asks for the one event, since following the run would download all of it."""
    while not await log.get(run, GAME_MASTER, [id]):
        await asyncio.sleep(_POLL_SECONDS)


def run_script(main: Coroutine[Any, Any, None]) -> None:
    try:
        asyncio.run(main)
    except RollbookError as problem:
        sys.exit(one_line(str(problem)))
