"""Reading sealed batches, with their rollouts, out of the log."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from rollbook.errors import RollbookError
from rollbook.events import GAME_MASTER, PROPOSER, SOLVER
from rollbook.log.interface import LogReader
from rollbook.model.samples import Sample
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import RolloutFinished


@dataclass(frozen=True)
class SealedBatch:
    step: int
    samples: list[Sample]


async def sealed_batches(
    log: LogReader, run: str, *, after_step: int = 0, after_seq: int = 0, follow: bool = False
) -> AsyncGenerator[SealedBatch, None]:
    """In step order. Only the rollouts of rounds that are still open are held."""
    rollouts: dict[int, dict[str, RolloutFinished]] = {}
    async with aclosing(log.read(run, after=after_seq, follow=follow)) as pages:
        async for page in pages:
            for event in page:
                if event.round <= after_step:
                    continue
                if event.HasField("rollout_finished") and event.producer in (PROPOSER, SOLVER):
                    rollouts.setdefault(event.round, {}).setdefault(event.id, event.rollout_finished)
                elif event.HasField("batch_sealed") and event.producer == GAME_MASTER:
                    after_step = event.batch_sealed.step
                    yield _gather(event, rollouts.pop(event.round, {}))


def _gather(sealed: Event, rollouts: dict[str, RolloutFinished]) -> SealedBatch:
    samples = []
    for entry in sealed.batch_sealed.entries:
        if not (rollout := rollouts.get(entry.rollout)):
            raise RollbookError(f"{sealed.id} lists the rollout {entry.rollout}, which its round lacks")
        samples.append(
            Sample(
                prompt_ids=rollout.prompt_ids,
                token_ids=rollout.completion.token_ids,
                logprobs=rollout.completion.logprobs,
                temperature=rollout.temperature,
                advantage=entry.advantage,
                weight=entry.weight,
                objective=entry.objective or "clipped",
                masked=[(span.start, span.end) for span in rollout.tool_spans],
                allowed=rollout.completion.allowed_ids,
            )
        )
    return SealedBatch(sealed.batch_sealed.step, samples)
