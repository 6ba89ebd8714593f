"""The loop of every stateless service.

Consumes: its queue's jobs, at least once. Each job's outcomes are appended, and only then is it acked.
A job that fails is tried again. It is set aside as job_failed once it has failed MAX_TRIES times in one
worker, or has been handed out MAX_DELIVERIES times, which bounds a job that kills its workers.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

import grpc
from google.protobuf.message import Message

from rollbook.errors import BadRequestError
from rollbook.events import new_event, outcome_ids
from rollbook.log.interface import Delivery, Log
from rollbook.runtime.context import Context
from rollbook.runtime.tasks import forever
from rollbook.v1.events_pb2 import Event, JobFailed

MAX_TRIES = 8
MAX_DELIVERIES = 32
"""Well above MAX_TRIES, since every job in flight is handed out again after a Ctrl-C or a crash."""
FIRST_RETRY_SECONDS = 0.1
FOREIGN_RETRY_SECONDS = 600.0
"""For a job of a run whose sampler this worker does not know. The run's own workers may be doing it."""

Handler = Callable[[Event, list[int]], Awaitable[Sequence[Message]]]
"""Takes a job and the positions of its outcomes that are not in the log yet, and returns their bodies."""

logger = logging.getLogger(__name__)


async def work(context: Context, service: str, handle: Handler, capacity: int) -> None:
    """Runs until it is cancelled, or until the log refuses a write."""
    if not (log := context.log):
        return await forever()
    worker = _Worker(log, service, handle)
    try:
        async with (
            aclosing(log.consume(service, capacity=capacity, run=context.run)) as deliveries,
            asyncio.TaskGroup() as jobs,
        ):
            async for delivery in deliveries:
                jobs.create_task(worker.settle(delivery))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


class _Worker:
    def __init__(self, log: Log, service: str, handle: Handler) -> None:
        self._log = log
        self._service = service
        self._handle = handle
        self._failures: Counter[int] = Counter()
        """By the job's position in the log."""

    async def settle(self, delivery: Delivery) -> None:
        job = delivery.event
        ids = outcome_ids(job)
        recorded = await self._log.get(job.run, self._service, ids)
        if missing := [position for position, id in enumerate(ids) if id not in recorded]:
            bodies = await self._attempt(job, missing, delivery.attempt)
            if isinstance(bodies, float):
                return await delivery.retry(bodies)
            await self._log.append(
                [
                    new_event(job.run, ids[position], self._service, body, round=job.round, causes=[job.id])
                    for position, body in zip(missing, bodies, strict=True)
                ]
            )
        del self._failures[job.seq]
        return await delivery.ack()

    async def _attempt(self, job: Event, missing: list[int], attempt: int) -> Sequence[Message] | float:
        """The outcomes, or the seconds to wait before another try."""
        reason, detail = "retries_exhausted", "its worker stopped each time that it held this job"
        try:
            if attempt <= MAX_DELIVERIES:
                return await self._handle(job, missing)
        except BadRequestError as error:
            reason, detail = error.reason, str(error)
        except Exception as error:
            detail = str(error.details()) if isinstance(error, grpc.aio.AioRpcError) else repr(error)
            logger.warning("try %d at %s failed: %s", attempt, job.id, detail)
            if (
                isinstance(error, grpc.aio.AioRpcError)
                and error.code() == grpc.StatusCode.FAILED_PRECONDITION
            ):
                return FOREIGN_RETRY_SECONDS
            self._failures[job.seq] += 1
            if self._failures[job.seq] < MAX_TRIES and attempt < MAX_DELIVERIES:
                return FIRST_RETRY_SECONDS * 2.0 ** (self._failures[job.seq] - 1)
        failure = JobFailed(reason=reason, detail=detail[:1000], tries=min(attempt, MAX_DELIVERIES))
        return [failure] * len(missing)
