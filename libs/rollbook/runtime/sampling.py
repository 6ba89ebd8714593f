"""Calls to a run's sampler."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import TypeVar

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
REPEAT_SECONDS = 0.2

Request = TypeVar("Request")
Response = TypeVar("Response")


def check_group_size(samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise BadRequestError(f"a group has at most {MAX_SAMPLES} samples, not {samples}")


class Sampler:
    def __init__(self, channel: grpc.aio.Channel, run: str, *, wait: bool) -> None:
        """With `wait`, a call waits for a replica that is ready, and is repeated if that one is lost."""
        self._stub = SamplerServiceStub(channel)
        self._run = run
        self._wait = wait

    async def encode(self, prompt: Prompt) -> EncodeResponse:
        return await self._call(self._stub.Encode, EncodeRequest(prompt=prompt))

    async def encode_between(
        self, messages: Iterable[Message], tools: Iterable[str], last_token: int
    ) -> list[int]:
        request = EncodeBetweenRequest(messages=messages, tools=tools, last_token=last_token)
        return list((await self._call(self._stub.EncodeBetween, request)).token_ids)

    async def encode_transcript(self, conversation: Prompt) -> RolloutFinished:
        request = EncodeTranscriptRequest(conversation=conversation)
        return (await self._call(self._stub.EncodeTranscript, request)).rollout

    async def sample(
        self, prompt_ids: Iterable[int], sampling: Sampling, samples: Sequence[int]
    ) -> list[Completion]:
        request = SampleRequest(run=self._run, prompt_ids=prompt_ids, sampling=sampling, samples=samples)
        return list((await self._call(self._stub.Sample, request)).completions)

    async def _call(
        self, method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]", request: Request
    ) -> Response:
        while True:
            try:
                async with status_as_errors():
                    return await method(request, wait_for_ready=self._wait)
            except grpc.aio.AioRpcError as error:
                if not self._wait or error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
            await asyncio.sleep(REPEAT_SECONDS)
