"""The loop of every stateless service.

Consumes: its queue's jobs, at least once. Each job's outcomes are appended, and only then is it acked.
A job that fails is tried again. It is set aside as job_failed once it has failed MAX_TRIES times in one
worker, or has been handed out MAX_DELIVERIES times, which bounds a job that kills its workers.
A worker that drains starts no job, and gives back those that it still holds when it is cancelled.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal, get_args

import grpc
from google.protobuf.message import Message

from rollbook.errors import BadRequestError, RollbookError
from rollbook.events import kind_of, new_event, outcome_ids
from rollbook.log.interface import Delivery, Log
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import has_status
from rollbook.runtime.tasks import forever
from rollbook.telemetry import metrics
from rollbook.telemetry.observed_log import attributes_of
from rollbook.telemetry.tracing import TRACEPARENT, Span
from rollbook.v1.events_pb2 import Event, JobFailed

MAX_TRIES = 8
MAX_DELIVERIES = 32
"""Well above MAX_TRIES, since every job in flight is handed out again after a Ctrl-C or a crash."""
FIRST_RETRY_SECONDS = 0.1
FOREIGN_RETRY_SECONDS = 600.0
"""For a job of a run whose sampler or judge this worker lacks. The run's own workers may be doing it."""
REFUSED_RETRY_SECONDS = 5.0
REPEAT_WARNING_SECONDS = 60.0

Handler = Callable[[Event, list[int]], Awaitable[Sequence[Message]]]
"""Takes a job and the positions of its outcomes that are not in the log yet, and returns their bodies."""

_Result = Literal["done", "rejected", "retried", "failed", "foreign", "refused"]

logger = logging.getLogger(__name__)


class ForeignJobError(RollbookError):
    """The job is sound, but it is not for this worker."""


async def work(context: Context, service: str, handle: Handler, capacity: int) -> None:
    """Runs until it is cancelled, or until the log refuses a write."""
    if not (log := context.log):
        return await forever()
    worker = _Worker(context, log, service, handle)
    metrics.JOB_CAPACITY.labels(service).set(capacity)
    queue = log.consume(service, capacity=capacity, run=context.run, until=context.lifecycle.draining)
    try:
        async with aclosing(queue) as deliveries, asyncio.TaskGroup() as jobs:
            async for delivery in deliveries:
                jobs.create_task(worker.settle(delivery))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return await forever()  # Drained of jobs, but calls may still be in flight.


@dataclass(frozen=True)
class _Try:
    result: _Result
    outcomes: Sequence[Message] = ()
    problem: str = ""
    retry_seconds: float = 0.0


class _Worker:
    def __init__(self, context: Context, log: Log, service: str, handle: Handler) -> None:
        self._context = context
        self._log = log
        self._service = service
        self._handle = handle
        self._failures: Counter[int] = Counter()
        """By the job's position in the log."""
        self._warned: dict[str, float] = {}
        # Made now, since Prometheus sees no increase in a counter's first value.
        self._tries = {result: metrics.JOBS.labels(service, result) for result in get_args(_Result)}
        self._seconds = metrics.JOB_SECONDS.labels(service)
        self._waited = metrics.JOB_WAIT_SECONDS.labels(service)
        self._in_flight = metrics.JOBS_IN_FLIGHT.labels(service)

    async def settle(self, delivery: Delivery) -> None:
        job, lifecycle = delivery.event, self._context.lifecycle
        if delivery.attempt == 1:
            self._waited.observe(max(0, time.time_ns() - job.time.ToNanoseconds()) / 1e9)
        with lifecycle.busy(), self._in_flight.track_inprogress():
            tried = await self._complete(job, delivery.attempt)
            # A wrong token is no fault of the job. Handing it back would use up its deliveries.
            while tried.result == "refused" and not lifecycle.draining.is_set():
                await asyncio.sleep(REFUSED_RETRY_SECONDS)
                tried = await self._complete(job, delivery.attempt)
            if tried.result in ("retried", "foreign", "refused"):
                return await delivery.retry(tried.retry_seconds)
            del self._failures[job.seq]
            return await delivery.ack()

    async def _complete(self, job: Event, attempt: int) -> _Try:
        """One try, which appends the outcomes that the log lacks."""
        ids = outcome_ids(job)
        recorded = await self._log.get(job.run, self._service, ids)
        if not (missing := [position for position, id in enumerate(ids) if id not in recorded]):
            return _Try("done")
        span = Span(f"process {kind_of(job)}", "CONSUMER", job.traceparent, attributes_of(job))
        with self._context.tracer.recording(span) as traceparent, self._seconds.time():
            TRACEPARENT.set(traceparent)  # Each job has a task of its own.
            tried = await self._attempt(job, missing, attempt)
            span.problem = tried.problem
            span.attributes |= {"rollbook.result": tried.result, "rollbook.delivery": attempt}
            if tried.result in ("done", "rejected", "failed"):
                await self._log.append(
                    [
                        new_event(job.run, ids[at], self._service, body, round=job.round, causes=[job.id])
                        for at, body in zip(missing, tried.outcomes, strict=True)
                    ]
                )
        self._tries[tried.result].inc()
        return tried

    async def _attempt(self, job: Event, missing: list[int], attempt: int) -> _Try:
        result: _Result = "failed"
        reason, detail = "retries_exhausted", "its worker stopped each time that it held this job"
        try:
            if attempt <= MAX_DELIVERIES:
                return _Try("done", await self._handle(job, missing))
        except BadRequestError as error:
            result, reason, detail = "rejected", error.reason, str(error)
        except ForeignJobError as error:
            return self._leave(str(error))
        except Exception as error:
            detail = str(error.details()) if isinstance(error, grpc.aio.AioRpcError) else repr(error)
            if has_status(error, grpc.StatusCode.FAILED_PRECONDITION):
                return self._leave(detail)
            if has_status(error, grpc.StatusCode.UNAUTHENTICATED):
                self._warn(f"jobs are held up: {detail}")
                return _Try("refused", problem=detail)
            logger.warning("try %d at %s failed: %s", attempt, job.id, detail)
            self._failures[job.seq] += 1
            if self._failures[job.seq] < MAX_TRIES and attempt < MAX_DELIVERIES:
                seconds = FIRST_RETRY_SECONDS * 2.0 ** (self._failures[job.seq] - 1)
                return _Try("retried", problem=detail, retry_seconds=seconds)
        failure = JobFailed(reason=reason, detail=detail[:1000], tries=min(attempt, MAX_DELIVERIES))
        return _Try(result, [failure] * len(missing), failure.detail)

    def _leave(self, why: str) -> _Try:
        self._warn(f"jobs are left to other workers: {why}")
        return _Try("foreign", problem=why, retry_seconds=FOREIGN_RETRY_SECONDS)

    def _warn(self, message: str) -> None:
        """Every job in flight has the same trouble."""
        if time.monotonic() >= self._warned.get(message, 0):
            self._warned[message] = time.monotonic() + REPEAT_WARNING_SECONDS
            logger.error("%s", message)
