"""Consumes: calls from proposers and solvers, and policy_updated. Emits: nothing."""

from collections.abc import Callable
from functools import cached_property, lru_cache

import grpc

from rollbook.model.chat import ChatFormat
from rollbook.model.turns import Turns
from rollbook.plan import Plan
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.runtime.sampling import check_group_size
from rollbook.runtime.torch_thread import compute
from rollbook.v1.services_pb2 import (
    CallFormat,
    EncodeBetweenRequest,
    EncodeBetweenResponse,
    EncodeRequest,
    EncodeResponse,
    EncodeTranscriptRequest,
    EncodeTranscriptResponse,
    SampleRequest,
    SampleResponse,
)
from rollbook.v1.services_pb2_grpc import add_SamplerServiceServicer_to_server
from rollbook.vllm.server import ServerLostError
from rollbook_services.sampler.engines import TorchSampling, VllmSampling, open_engine

CACHED_TOOLS = 64


class Sampler:
    def __init__(self, plan: Plan, chat: ChatFormat, engine: TorchSampling | VllmSampling) -> None:
        self._plan = plan
        self._chat = chat
        self._engine = engine

    async def Encode(self, request: EncodeRequest, call: Call) -> EncodeResponse:
        async with errors_as_status(call):
            ids, dropped = self._chat.encode(request.prompt)
            tools = request.prompt.tools
            format = self._call_format(tools[0]) if tools else None
            return EncodeResponse(prompt_ids=ids, dropped_messages=dropped, call_format=format)

    async def EncodeBetween(self, request: EncodeBetweenRequest, call: Call) -> EncodeBetweenResponse:
        async with errors_as_status(call):
            ids = self._turns.between(request.messages, request.tools, request.last_token)
            return EncodeBetweenResponse(token_ids=ids)

    async def EncodeTranscript(
        self, request: EncodeTranscriptRequest, call: Call
    ) -> EncodeTranscriptResponse:
        async with errors_as_status(call):
            return EncodeTranscriptResponse(rollout=self._turns.transcript(request.conversation))

    async def Sample(self, request: SampleRequest, call: Call) -> SampleResponse:
        if self._plan.run and request.run not in ("", self._plan.run):
            refusal = f"this sampler holds the policy of run {self._plan.run}, not {request.run}"
            await call.abort(grpc.StatusCode.FAILED_PRECONDITION, refusal)
        async with errors_as_status(call):
            check_group_size(len(request.samples))
            try:
                return SampleResponse(completions=await self._engine.sample(request))
            except ServerLostError as error:
                empty = grpc.aio.Metadata()
                raise grpc.aio.AioRpcError(grpc.StatusCode.UNAVAILABLE, empty, empty, str(error)) from None

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self._chat)

    @cached_property
    def _call_format(self) -> Callable[[str], CallFormat | None]:
        return lru_cache(CACHED_TOOLS)(self._turns.call_format)


async def serve(context: Context) -> None:
    assert context.plan
    chat = await compute(ChatFormat.load, context.plan.config.model)
    async with open_engine(context, chat) as engine:
        sampler = Sampler(context.plan, chat, engine)
        async with serving(
            context, "SamplerService", add_SamplerServiceServicer_to_server, sampler, ready=False
        ):
            await engine.run()
