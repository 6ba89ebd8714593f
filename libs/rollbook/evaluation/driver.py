"""Doing an evaluation's jobs in this process, with no log."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from rollbook.errors import BadRequestError, RollbookError
from rollbook.events import new_event, outcome_ids
from rollbook.recipes.round import Play, Round
from rollbook.runtime.episodes import CAPACITY
from rollbook.runtime.tasks import gather_or_cancel
from rollbook.v1.events_pb2 import Event, JobFailed
from rollbook.v1.task_pb2 import SandboxProfile

T = TypeVar("T")

Worker = Callable[[Event], Awaitable[Sequence[Message]]]
"""From a job to the bodies of its outcomes."""

FAILURES_IN_A_ROW = 16
"""After these a service is down, and going on would only be slow."""


class Driver:
    def __init__(self, workers: Mapping[str, Worker], on_progress: Callable[[str, int, int], None]) -> None:
        """`on_progress` gets a service, and how many of how many jobs it has done."""
        self._workers = workers
        self._on_progress = on_progress
        self._slots = asyncio.Semaphore(CAPACITY)
        self._failures: Counter[str] = Counter()

    async def drive(self, begin: Callable[[Round], Play[T]]) -> T:
        round = Round("eval", 1, 0, 0, SandboxProfile())
        play = begin(round)
        while True:
            try:
                next(play)
            except StopIteration as end:
                result: T = end.value
                return result
            jobs, round.decisions = round.decisions, []
            asked, done = Counter(job.queue for job in jobs), Counter[str]()
            await gather_or_cancel(self._settle(round, job, asked, done) for job in jobs)

    async def _settle(self, round: Round, job: Event, asked: Counter[str], done: Counter[str]) -> None:
        ids = outcome_ids(job)
        async with self._slots:
            bodies = await self._attempt(job, len(ids))
        for id, body in zip(ids, bodies, strict=True):
            round.outcomes[id] = new_event(job.run, id, job.queue, body)
        done[job.queue] += 1
        self._on_progress(job.queue, done[job.queue], asked[job.queue])

    async def _attempt(self, job: Event, outcomes: int) -> Sequence[Message]:
        """The sandbox and endpoints have tried again by themselves."""
        try:
            bodies = await self._workers[job.queue](job)
        except BadRequestError as error:
            return [JobFailed(reason=error.reason, detail=str(error))] * outcomes
        except (RollbookError, grpc.aio.AioRpcError) as error:
            detail = str(error if isinstance(error, RollbookError) else error.details())
            self._failures[job.queue] += 1
            if self._failures[job.queue] >= FAILURES_IN_A_ROW:
                raise RollbookError(f"{FAILURES_IN_A_ROW} jobs failed in a row: {detail}") from None
            return [JobFailed(reason="retries_exhausted", detail=detail)] * outcomes
        del self._failures[job.queue]
        return bodies
