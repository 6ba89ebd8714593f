"""Calls to a run's sampler."""

from collections.abc import Iterable, Sequence

import grpc

from rollbook.errors import BadRequestError
from rollbook.runtime.rpc import status_as_errors
from rollbook.v1.rollout_pb2 import Completion, Message, Prompt, RolloutFinished, Sampling
from rollbook.v1.services_pb2 import (
    EncodeBetweenRequest,
    EncodeRequest,
    EncodeResponse,
    EncodeTranscriptRequest,
    SampleRequest,
)
from rollbook.v1.services_pb2_grpc import SamplerServiceStub

MAX_SAMPLES = 4096


def check_group_size(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise BadRequestError(f"a group has at most {MAX_SAMPLES} samples, not {samples}")


class Sampler:
    def __init__(self, channel: grpc.aio.Channel, run: str, *, wait: bool) -> None:
        """With `wait`, a call waits for a sampler that is not up yet."""
        self._stub = SamplerServiceStub(channel)
        self._run = run
        self._wait = wait

    async def encode(self, prompt: Prompt) -> EncodeResponse:
        async with status_as_errors():
            return await self._stub.Encode(EncodeRequest(prompt=prompt), wait_for_ready=self._wait)

    async def encode_between(
        self, messages: Iterable[Message], tools: Iterable[str], last_token: int
    ) -> list[int]:
        request = EncodeBetweenRequest(messages=messages, tools=tools, last_token=last_token)
        async with status_as_errors():
            return list((await self._stub.EncodeBetween(request, wait_for_ready=self._wait)).token_ids)

    async def encode_transcript(self, conversation: Prompt) -> RolloutFinished:
        request = EncodeTranscriptRequest(conversation=conversation)
        async with status_as_errors():
            return (await self._stub.EncodeTranscript(request, wait_for_ready=self._wait)).rollout

    async def sample(
        self, prompt_ids: Iterable[int], sampling: Sampling, samples: Sequence[int]
    ) -> list[Completion]:
        request = SampleRequest(run=self._run, prompt_ids=prompt_ids, sampling=sampling, samples=samples)
        async with status_as_errors():
            return list((await self._stub.Sample(request, wait_for_ready=self._wait)).completions)
