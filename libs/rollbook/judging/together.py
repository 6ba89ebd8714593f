"""Calls to a model, side by side."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from rollbook.runtime.tasks import cancel_all

T = TypeVar("T")


async def gather_or_cancel(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Every result in order, or the first error as it is, with the rest cancelled."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_all(tasks)
