"""What every log offers. One contract suite holds both stores to it."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Protocol

from rollbook.v1.events_pb2 import Event


class Delivery(Protocol):
    """A job handed to one worker. The log keeps the claim alive until it is settled or the worker dies."""

    @property
    def event(self) -> Event: ...

    @property
    def attempt(self) -> int:
        """1 the first time that the job is handed out."""

    async def ack(self) -> None:
        """The job's outcomes are in the log."""

    async def retry(self, delay: float) -> None:
        """Hand the job out again after `delay` seconds."""


class LogReader(Protocol):
    """What the reading commands need. An exported log offers this much."""

    def read(
        self, run: str, *, after: int = 0, follow: bool = False, producer: str | None = None
    ) -> AsyncGenerator[list[Event], None]:
        """A run's events with `seq` above `after`, in log order, in non-empty pages of bounded size.

        It ends at the event that was last when it began, unless it follows.
        """

    async def runs(self) -> list[str]:
        """The names of the runs that have a run_started event."""

    async def close(self) -> None: ...


class Log(LogReader, Protocol):
    """A write-once, ordered store of events for any number of runs."""

    async def append(self, events: Sequence[Event]) -> list[Event]:
        """Store events durably and in order, and return each as stored, with its `seq` and `time`.

        The first append of a (run, id) wins. A later one gets the winner back.
        """

    async def get(self, run: str, producer: str, ids: Sequence[str]) -> dict[str, Event]:
        """Those of the ids that are stored. Jobs cannot be looked up this way."""

    async def last_seq(self, run: str) -> int:
        """The position of the run's latest event, or 0."""

    def consume(
        self, queue: str, *, capacity: int, run: str | None = None, until: asyncio.Event | None = None
    ) -> AsyncGenerator[Delivery, None]:
        """One service's jobs, at least once, shared among the workers that give the same `run`.

        Without a run, they are the jobs of every run.
        At most `capacity` deliveries are unsettled at a time. Closing gives those back.
        Once `until` is set it hands out no more, and ends when the last delivery is settled.
        """
