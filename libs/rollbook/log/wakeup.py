"""Waking tasks that wait for something to change."""

import asyncio
from contextlib import suppress


class Wakeup:
    """Take `mark()` before looking, and wait on it afterwards, so that no change in between is missed."""

    def __init__(self) -> None:
        self._next = asyncio.Event()

    def mark(self) -> asyncio.Event:
        return self._next

    def notify(self) -> None:
        self._next.set()
        self._next = asyncio.Event()


async def wait_at_most(seconds: float, mark: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await mark.wait()
