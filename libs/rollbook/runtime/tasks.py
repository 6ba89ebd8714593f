"""Running coroutines side by side, and stopping them."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from rollbook.errors import RollbookError

T = TypeVar("T")


class Interrupted(RollbookError):
    def __init__(self, number: signal.Signals) -> None:
        super().__init__(f"stopped by {number.name}")
        self.exit_code = 128 + number


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def first_to_end(*coroutines: Coroutine[Any, Any, T]) -> T:
    """The result or error of whichever ends first. The others are cancelled and waited for."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return min(done, key=tasks.index).result()
    finally:
        await cancel_all(tasks)


async def gather_or_cancel(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Every result in order, or the first error as it is, with the rest cancelled."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_all(tasks)


async def forever() -> None:
    await asyncio.Event().wait()


async def until_signal(
    coroutine: Coroutine[Any, Any, T], drain: Callable[[], Coroutine[Any, Any, object]] | None = None
) -> T:
    """On SIGINT or SIGTERM, cancel the coroutine, let it clean up, and raise Interrupted.

    After SIGTERM the coroutine goes on until `drain` returns, or until another signal comes.
    """
    received: asyncio.Queue[signal.Signals] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, received.put_nowait, number)

    async def wait_for_signal() -> T:
        number = await received.get()
        if drain and number == signal.SIGTERM:
            await first_to_end(drain(), received.get())
        raise Interrupted(number)

    return await first_to_end(coroutine, wait_for_signal())
