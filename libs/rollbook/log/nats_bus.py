"""Riding out the death of a NATS server: each operation starts again on a new connection."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from rollbook.errors import StorageError
from rollbook.log.nats_address import servers_in, tls_context, with_credentials, without_credentials
from rollbook.log.nats_link import PASSING_FAULTS, Link, NoServerError, UnavailableError

T = TypeVar("T")

_ANSWER_SECONDS = 10
_PAUSE_SECONDS = 0.1
_MOVE_ON_SECONDS = 10
"""Longer than an election. A node that fails for so long may be cut off from the others."""


class Bus:
    """Runs operations on the current link, again and again, until patience runs out."""

    def __init__(self, url: str, patience: float) -> None:
        self.name = f"the bus at {ascii(without_credentials(url))[1:-1]}"
        self._servers = servers_in(with_credentials(url))
        self._tls = tls_context() if any(server.scheme == "tls://" for server in self._servers) else None
        self._turn = 0
        self.patience = patience
        self._link: Link | None = None
        self._opening: asyncio.Task[Link | UnavailableError] | None = None
        self._opened_at = 0.0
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
            raise opened.with_traceback(None)
        return opened

    async def run(self, operation: Callable[[Link], Awaitable[T]]) -> T:
        """The operation must be safe to repeat."""
        failing_since = None
        while True:
            try:
                return await operation(await self.link())
            except PASSING_FAULTS as error:
                failing_since = failing_since or time.monotonic()
                if time.monotonic() >= failing_since + self.patience:
                    raise StorageError(
                        f"{self.name} has been out of reach for {self.patience:g} s ({error}). "
                        "Bring it back, then resume the run"
                    ) from None
            await self.pause(failing_since)

    async def pause(self, failing_since: float) -> None:
        """Between two tries. The next goes to another node if this one has had its chance."""
        overdue = time.monotonic() >= max(failing_since, self._opened_at) + _MOVE_ON_SECONDS
        if overdue and self._link and self._link.clustered:
            await self._link.close()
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
        """Tries each address once, starting after the one that was last in use."""
        urls = [url for server in self._servers for url in await server.urls()]
        problem: UnavailableError = NoServerError()
        for _ in urls:
            url, host = urls[self._turn % len(urls)]
            self._turn += 1
            link = Link(answer_seconds=min(_ANSWER_SECONDS, max(1, self.patience)))
            try:
                await link.open(url, host, self._tls)
            except UnavailableError as error:
                problem = error if isinstance(problem, NoServerError) else problem
            else:
                self._link, self._opened_at = link, time.monotonic()
                return link
        return problem
