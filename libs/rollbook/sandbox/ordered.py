"""Runs jobs side by side and yields their results in order, holding only a window of them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine
from typing import Any, TypeVar

from rollbook.runtime.tasks import cancel_all

Job = TypeVar("Job")
Result = TypeVar("Result")


async def map_in_order(
    work: Callable[[Job], Coroutine[Any, Any, Result]], jobs: AsyncIterable[Job], window: int
) -> AsyncGenerator[Result]:
    """A result never waits for a later job to arrive. An error, of `jobs` too, is raised in its turn."""
    started: asyncio.Queue[asyncio.Task[Result] | None] = asyncio.Queue()
    room = asyncio.Semaphore(window)

    async def feed() -> None:
        try:
            async for job in jobs:
                await room.acquire()
                started.put_nowait(asyncio.create_task(work(job)))
        finally:
            started.put_nowait(None)

    feeder = asyncio.create_task(feed())
    try:
        while task := await started.get():
            yield await task
            room.release()
        await feeder
    finally:
        await cancel_all([feeder, *filter(None, (started.get_nowait() for _ in range(started.qsize())))])
