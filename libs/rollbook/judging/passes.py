"""Forward passes of a frozen model that gather concurrent callers, off the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from rollbook.runtime.tasks import cancel_all
from rollbook.runtime.torch_thread import compute

T = TypeVar("T")
Item = TypeVar("Item")

# A pass of this many tokens already runs at full speed, and a longer one only holds more memory.
PASS_TOKENS = 2048


@dataclass(frozen=True)
class _Call(Generic[Item, T]):
    item: Item
    tokens: int
    result: asyncio.Future[T]


class Passes(Generic[Item, T]):
    """Whatever arrives during one pass goes into the next. A pass that fails fails only its own callers."""

    def __init__(self, run_pass: Callable[[list[Item]], Sequence[T]]) -> None:
        self._run_pass = run_pass
        self._waiting: deque[_Call[Item, T]] = deque()
        self._running: asyncio.Task[None] | None = None

    async def submit(self, item: Item, tokens: int) -> T:
        call: _Call[Item, T] = _Call(item, tokens, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        if not self._running or self._running.done():
            self._running = asyncio.create_task(self._drain())
        return await call.result

    async def close(self) -> None:
        await cancel_all([self._running] if self._running else [])
        for call in self._waiting:
            call.result.cancel()

    async def _drain(self) -> None:
        while calls := self._take():
            await self._answer(calls)

    def _take(self) -> list[_Call[Item, T]]:
        calls: list[_Call[Item, T]] = []
        tokens = 0
        while self._waiting and (not calls or tokens + self._waiting[0].tokens <= PASS_TOKENS):
            if not (call := self._waiting.popleft()).result.done():
                calls.append(call)
                tokens += call.tokens
        return calls

    async def _answer(self, calls: list[_Call[Item, T]]) -> None:
        try:
            results = await compute(self._run_pass, [call.item for call in calls])
            for call, result in zip(calls, results, strict=True):
                if not call.result.done():
                    call.result.set_result(result)
        except Exception as error:
            for call in calls:
                if not call.result.done():
                    call.result.set_exception(error)
        finally:
            for call in calls:
                call.result.cancel()
