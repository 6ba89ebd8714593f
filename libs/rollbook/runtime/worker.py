"""The loop of every stateless service.

Consumes: its queue's jobs, at least once. Each job's outcomes are appended, and only then is it acked.
A job that fails is tried again, and after MAX_TRIES is set aside as job_failed.
"""

import asyncio
import logging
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
FIRST_RETRY_SECONDS = 0.1

Handler = Callable[[Event, list[int]], Awaitable[Sequence[Message]]]
"""Takes a job and the positions of its outcomes that are not in the log yet, and returns their bodies."""

logger = logging.getLogger(__name__)


async def work(context: Context, service: str, handle: Handler, capacity: int) -> None:
    """Runs until it is cancelled, or until the log refuses a write."""
    if not (log := context.log):
        return await forever()
    try:
        async with (
            aclosing(log.consume(service, capacity=capacity)) as deliveries,
            asyncio.TaskGroup() as jobs,
        ):
            async for delivery in deliveries:
                jobs.create_task(_settle(log, service, handle, delivery))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def _settle(log: Log, service: str, handle: Handler, delivery: Delivery) -> None:
    job, tries = delivery.event, delivery.attempt
    ids = outcome_ids(job)
    recorded = await log.get(job.run, service, ids)
    if missing := [position for position, id in enumerate(ids) if id not in recorded]:
        bodies = await _attempt(handle, job, missing, tries)
        if bodies is None:
            return await delivery.retry(FIRST_RETRY_SECONDS * 2 ** (tries - 1))
        await log.append(
            [
                new_event(job.run, ids[position], service, body, round=job.round, causes=[job.id])
                for position, body in zip(missing, bodies, strict=True)
            ]
        )
    return await delivery.ack()


async def _attempt(handle: Handler, job: Event, missing: list[int], tries: int) -> Sequence[Message] | None:
    """The outcomes, or None if the job deserves another try."""
    reason, detail = "retries_exhausted", "its worker stopped each time that it held this job"
    try:
        if tries <= MAX_TRIES:
            return await handle(job, missing)
    except BadRequestError as error:
        reason, detail = error.reason, str(error)
    except Exception as error:
        detail = str(error.details()) if isinstance(error, grpc.aio.AioRpcError) else repr(error)
        logger.warning("try %d of %d at %s failed: %s", tries, MAX_TRIES, job.id, detail)
        if tries < MAX_TRIES:
            return None
    return [JobFailed(reason=reason, detail=detail[:1000], tries=min(tries, MAX_TRIES))] * len(missing)
