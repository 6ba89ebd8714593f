"""Consumes: calls from proposers and solvers, and policy_updated. Emits: nothing."""

import asyncio
import logging
from contextlib import aclosing
from functools import cached_property

import grpc

from rollbook.artifacts import ArtifactStore, DamagedArtifactError
from rollbook.events import LEARNER
from rollbook.log.interface import Log
from rollbook.model.chat import ChatFormat
from rollbook.model.engine import Engine
from rollbook.model.turns import Turns
from rollbook.plan import Plan
from rollbook.runtime.batcher import Batcher
from rollbook.runtime.context import Context
from rollbook.runtime.live_policy import LivePolicy
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.runtime.sampling import check_group_size
from rollbook.runtime.tasks import first_to_end
from rollbook.runtime.torch_thread import compute
from rollbook.v1.services_pb2 import (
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
from rollbook.v1.training_pb2 import PolicyUpdated

RELOAD_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Sampler:
    def __init__(self, plan: Plan, chat: ChatFormat, live: LivePolicy) -> None:
        self._plan = plan
        self._chat = chat
        self._policy = self._batcher_for(live)
        self._reference: asyncio.Future[Batcher] = asyncio.get_running_loop().create_future()
        self._reference_wanted = asyncio.Event()

    async def Encode(self, request: EncodeRequest, call: Call) -> EncodeResponse:
        async with errors_as_status(call):
            ids, dropped = self._chat.encode(request.prompt)
            tools = request.prompt.tools
            format = self._turns.call_format(tools[0]) if tools else None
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
            batcher = self._policy
            if request.sampling.reference:
                request.sampling.oldest_version = 0
                self._reference_wanted.set()
                batcher = await asyncio.shield(self._reference)
            return SampleResponse(completions=await batcher.sample(request))

    async def run(self) -> None:
        await first_to_end(self._policy.run(), self._run_reference())

    async def _run_reference(self) -> None:
        """The starting model is loaded only for a recipe that asks for it."""
        await self._reference_wanted.wait()
        self._reference.set_result(self._batcher_for(await LivePolicy.frozen(self._plan.config.model)))
        await self._reference.result().run()

    def _batcher_for(self, live: LivePolicy) -> Batcher:
        return Batcher(live, Engine(live.policy, self._chat, self._plan.config.sampler))

    @cached_property
    def _turns(self) -> Turns:
        return Turns(self._chat)


async def follow_policy(live: LivePolicy, log: Log, run: str, artifacts: ArtifactStore) -> None:
    """Load the latest published weights before anything is sampled, and then each new version."""
    latest, seq = PolicyUpdated(), 0
    while True:
        up_to_date = live.version == latest.version
        async with aclosing(log.read(run, after=seq, follow=up_to_date, producer=LEARNER)) as pages:
            async for page in pages:
                seq = page[-1].seq
                latest = max(
                    latest, *(event.policy_updated for event in page), key=lambda update: update.version
                )
                if up_to_date and latest.version != live.version:
                    break
        try:
            async with live.changing_weights():
                if latest.version:
                    await live.load_weights(artifacts, latest.weights)
                live.version = latest.version
        except DamagedArtifactError as error:
            # Pruned because a newer version exists, or still being rebuilt by the learner.
            logger.info("waiting for weights: %s", error)
            await asyncio.sleep(RELOAD_SECONDS)


async def serve(context: Context) -> None:
    assert context.plan
    source = context.of_one_run() if context.log and not context.policy else None
    live = context.policy or await LivePolicy.load(context.plan, trainable=False)
    chat = await compute(ChatFormat.load, context.plan.config.model)
    sampler = Sampler(context.plan, chat, live)
    loops = [sampler.run()]
    if source:
        log, plan, artifacts = source
        loops.append(follow_policy(live, log, plan.run, artifacts))
    elif not context.policy:
        live.version = 0
    async with serving(context, "SamplerService", add_SamplerServiceServicer_to_server, sampler):
        await first_to_end(*loops)
