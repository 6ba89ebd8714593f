"""Recording the steps of a job as they happen, so that a retry goes on from them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from google.protobuf.message import Message

from rollbook.events import SOLVER, new_event
from rollbook.log.interface import Log
from rollbook.v1.events_pb2 import Event


@dataclass(frozen=True)
class Journal:
    """A direct call has no job, and records nothing."""

    log: Log | None
    job: Event | None

    async def once(
        self, names: Sequence[str], cause: str, make: Callable[[list[int]], Awaitable[Sequence[Message]]]
    ) -> list[Event]:
        """The steps as the log has them. `make` gets the positions of those that it lacks."""
        log, job = self.log if self.job else None, self.job or Event()
        ids = [f"{job.id}/{name}" for name in names]
        steps = await log.get(job.run, SOLVER, ids) if log else {}
        if missing := [index for index, id in enumerate(ids) if id not in steps]:
            made = [
                new_event(job.run, ids[index], SOLVER, body, round=job.round, causes=[cause or job.id])
                for index, body in zip(missing, await make(missing), strict=True)
            ]
            steps |= {event.id: event for event in (await log.append(made) if log else made)}
        return [steps[id] for id in ids]
