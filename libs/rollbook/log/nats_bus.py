"""Riding out the death of a NATS server: each operation starts again on a new connection."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from rollbook.errors import StorageError
from rollbook.log.nats_link import PASSING_FAULTS, Link, UnavailableError

T = TypeVar("T")

_ANSWER_SECONDS = 10
_PAUSE_SECONDS = 0.1


class Bus:
    """Runs operations on the current link, again and again, until patience runs out."""

    def __init__(self, url: str, patience: float) -> None:
        self.name = "the bus at " + ascii(re.sub(r"(?s)^(\w+://)?.*@", r"\1", url))[1:-1]
        self._url = url
        self._patience = patience
        self._link: Link | None = None
        self._opening: asyncio.Task[Link | UnavailableError] | None = None
        self._closed = False

    async def link(self) -> Link:
        if self._closed:
            raise StorageError(f"the connection to {self.name} is closed")
        if self._link and self._link.alive:
            return self._link
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._open())
        opened = await asyncio.shield(self._opening)
        if isinstance(opened, UnavailableError):
            raise UnavailableError(str(opened))
        return opened

    async def run(self, operation: Callable[[Link], Awaitable[T]]) -> T:
        """The operation must be safe to repeat."""
        deadline = None
        while True:
            try:
                return await operation(await self.link())
            except PASSING_FAULTS as error:
                deadline = deadline or time.monotonic() + self._patience
                if time.monotonic() >= deadline:
                    raise StorageError(
                        f"{self.name} has been out of reach for {self._patience:g} s ({error}). "
                        "Bring it back, then resume the run"
                    ) from None
            await asyncio.sleep(_PAUSE_SECONDS)

    async def redial(self) -> None:
        """Try once to replace a lost connection."""
        with suppress(UnavailableError, StorageError):
            await self.link()

    async def tell(self, messages: Iterable[tuple[str, bytes]]) -> None:
        """Send messages that can be spared, if there is a connection."""
        if self._link and self._link.alive:
            with suppress(*PASSING_FAULTS):
                for subject, data in messages:
                    await self._link.publish(subject, data)

    async def close(self) -> None:
        self._closed = True
        if self._opening:
            await asyncio.wait([self._opening])
        if self._link:
            await self._link.close()

    async def _open(self) -> Link | UnavailableError:
        link = Link(answer_seconds=min(_ANSWER_SECONDS, max(1, self._patience)))
        try:
            await link.open(self._url)
        except UnavailableError as error:
            return error
        self._link = link
        return link
