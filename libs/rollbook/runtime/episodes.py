"""Playing a group of episodes through a run's sampler. The proposer and the solver share this."""

from collections.abc import Sequence

import grpc

from rollbook.errors import BadRequestError
from rollbook.events import NAME
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import open_channel, status_as_errors
from rollbook.runtime.worker import work
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import RolloutFinished, RolloutsRequested
from rollbook.v1.services_pb2 import EncodeRequest, SampleRequest
from rollbook.v1.services_pb2_grpc import SamplerServiceStub

CAPACITY = 256
"""Groups in flight. They only wait for the sampler, which batches better the more it sees."""
MAX_SAMPLES = 4096


class Player:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._channels: dict[str, grpc.aio.Channel] = {}

    async def work(self, service: str) -> None:
        async def handle(job: Event, missing: list[int]) -> list[RolloutFinished]:
            # A sampler that is still loading is no fault of the job, so wait for it.
            return await self._play(job.run, job.rollouts_requested, missing, wait=True)

        try:
            await work(self._context, service, handle, CAPACITY)
        finally:
            for channel in self._channels.values():
                await channel.close()

    async def answer_call(self, run: str, request: RolloutsRequested) -> list[RolloutFinished]:
        if request.samples > MAX_SAMPLES:
            raise BadRequestError(f"a group has at most {MAX_SAMPLES} samples, not {request.samples}")
        run = run or self._context.run or ""
        if "{run}" in self._context.sampler and not NAME.fullmatch(run):
            raise BadRequestError("name the run whose policy should answer")
        return await self._play(run, request, range(request.samples or 1), wait=False)

    async def _play(
        self, run: str, request: RolloutsRequested, samples: Sequence[int], *, wait: bool
    ) -> list[RolloutFinished]:
        address = self._context.sampler.replace("{run}", run)
        if address not in self._channels:
            self._channels[address] = open_channel(address)
        sampler = SamplerServiceStub(self._channels[address])
        async with status_as_errors():
            prompt = await sampler.Encode(EncodeRequest(prompt=request.prompt), wait_for_ready=wait)
            group = SampleRequest(
                run=run, prompt_ids=prompt.prompt_ids, sampling=request.sampling, samples=samples
            )
            drawn = await sampler.Sample(group, wait_for_ready=wait)
        return [
            RolloutFinished(
                role=request.role,
                task_type=request.task_type,
                sample=sample,
                prompt_ids=prompt.prompt_ids,
                completion=completion,
                temperature=request.sampling.temperature,
                dropped_messages=prompt.dropped_messages,
            )
            for sample, completion in zip(samples, drawn.completions, strict=True)
        ]
