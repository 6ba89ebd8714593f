"""Consumes: calls from proposers and solvers, and policy_updated. Emits: nothing."""

import asyncio
import logging
from contextlib import aclosing

import grpc

from rollbook.artifacts import ArtifactStore, DamagedArtifactError
from rollbook.errors import BadRequestError
from rollbook.events import LEARNER
from rollbook.log.interface import Log
from rollbook.model.chat import ChatFormat
from rollbook.model.engine import Engine
from rollbook.runtime.batcher import Batcher
from rollbook.runtime.context import Context
from rollbook.runtime.live_policy import LivePolicy
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.runtime.sampling import MAX_SAMPLES
from rollbook.runtime.tasks import first_to_end
from rollbook.v1.services_pb2 import EncodeRequest, EncodeResponse, SampleRequest, SampleResponse
from rollbook.v1.services_pb2_grpc import add_SamplerServiceServicer_to_server
from rollbook.v1.training_pb2 import PolicyUpdated

RELOAD_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Sampler:
    def __init__(self, run: str, chat: ChatFormat, batcher: Batcher) -> None:
        self._run = run
        self._chat = chat
        self._batcher = batcher

    async def Encode(self, request: EncodeRequest, call: Call) -> EncodeResponse:
        async with errors_as_status(call):
            ids, dropped = self._chat.encode(request.prompt)
            return EncodeResponse(prompt_ids=ids, dropped_messages=dropped)

    async def Sample(self, request: SampleRequest, call: Call) -> SampleResponse:
        if self._run and request.run not in ("", self._run):
            refusal = f"this sampler holds the policy of run {self._run}, not {request.run}"
            await call.abort(grpc.StatusCode.FAILED_PRECONDITION, refusal)
        async with errors_as_status(call):
            if len(request.samples) > MAX_SAMPLES:
                raise BadRequestError(
                    f"a group has at most {MAX_SAMPLES} samples, not {len(request.samples)}"
                )
            return SampleResponse(completions=await self._batcher.sample(request))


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
    config = context.plan.config
    live = context.policy or await LivePolicy.load(context.plan, trainable=False)
    chat = await live.compute(ChatFormat.load, config.model)
    batcher = Batcher(live, Engine(live.policy, chat, config.sampler))
    loops = [batcher.run()]
    if source:
        log, plan, artifacts = source
        loops.append(follow_policy(live, log, plan.run, artifacts))
    elif not context.policy:
        live.version = 0
    sampler = Sampler(context.plan.run, chat, batcher)
    async with serving(context, "SamplerService", add_SamplerServiceServicer_to_server, sampler):
        await first_to_end(*loops)
