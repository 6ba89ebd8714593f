"""Playing a group of episodes through a run's sampler. The proposer and the solver share this."""

import asyncio
from collections.abc import Sequence

import grpc

from rollbook.errors import BadRequestError
from rollbook.events import NAME
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import open_channel, warn_if_unreachable
from rollbook.runtime.sampling import Sampler, check_group_size
from rollbook.runtime.tasks import cancel_all
from rollbook.runtime.worker import work
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import RolloutFinished, RolloutsRequested
from rollbook.v1.services_pb2 import EncodeResponse

CAPACITY = 256
"""Groups in flight. They only wait for the sampler, which batches better the more it sees."""


def blank_rollout(request: RolloutsRequested, prompt: EncodeResponse, sample: int) -> RolloutFinished:
    return RolloutFinished(
        role=request.role,
        task_type=request.task_type,
        sample=sample,
        prompt_ids=prompt.prompt_ids,
        temperature=request.sampling.temperature,
        dropped_messages=prompt.dropped_messages,
    )


class Player:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._checks: list[asyncio.Task[None]] = []

    async def work(self, service: str) -> None:
        try:
            await work(self.context, service, self.handle, CAPACITY)
        finally:
            await cancel_all(self._checks)
            for channel in self._channels.values():
                await channel.close()

    async def handle(self, job: Event, missing: list[int]) -> list[RolloutFinished]:
        return await self.play(job.run, job.rollouts_requested, missing, job)

    async def answer_call(self, run: str, request: RolloutsRequested) -> list[RolloutFinished]:
        check_group_size(request.samples)
        return await self.play(run or self.context.run or "", request, range(request.samples or 1), None)

    async def play(
        self, run: str, request: RolloutsRequested, samples: Sequence[int], job: Event | None
    ) -> list[RolloutFinished]:
        """`job` is None for a direct call."""
        sampler = self.sampler(run, job)
        prompt = await sampler.encode(request.prompt)
        rollouts = [blank_rollout(request, prompt, sample) for sample in samples]
        completions = await sampler.sample(prompt.prompt_ids, request.sampling, samples)
        for rollout, completion in zip(rollouts, completions, strict=True):
            rollout.completion.CopyFrom(completion)
        return rollouts

    def sampler(self, run: str, job: Event | None) -> Sampler:
        # A sampler that is still loading is no fault of a job, so a job waits for it.
        return Sampler(self.channel(self.context.sampler, run), run, wait=job is not None)

    def channel(self, address: str, run: str) -> grpc.aio.Channel:
        if "{run}" in address and not NAME.fullmatch(run):
            raise BadRequestError("name the run whose policy should answer")
        address = address.replace("{run}", run)
        if address not in self._channels:
            channel = self._channels[address] = open_channel(address)
            self._checks.append(asyncio.create_task(warn_if_unreachable(channel, address)))
        return self._channels[address]
