"""The two ways to sample. Each keeps up with the policy, and is ready only once it holds the latest."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, asynccontextmanager

from rollbook.model.chat import ChatFormat
from rollbook.model.engine import Engine
from rollbook.runtime.batcher import Batcher
from rollbook.runtime.context import Context
from rollbook.runtime.live_policy import LivePolicy
from rollbook.runtime.tasks import first_to_end
from rollbook.v1.rollout_pb2 import Completion
from rollbook.v1.services_pb2 import SampleRequest
from rollbook.v1.training_pb2 import PolicyUpdated
from rollbook.vllm.engine import VllmEngine
from rollbook.vllm.handover import open_handover
from rollbook.vllm.server import Server
from rollbook_services.sampler.following import follow_policy


class TorchSampling:
    def __init__(self, context: Context, chat: ChatFormat, live: LivePolicy) -> None:
        assert context.plan
        self._context = context
        self._config = context.plan.config
        self._chat = chat
        self._live = live
        self._policy = self._batcher_for(live)
        self._reference: asyncio.Future[Batcher] = asyncio.get_running_loop().create_future()
        self._reference_wanted = asyncio.Event()

    async def sample(self, request: SampleRequest) -> list[Completion]:
        if not request.sampling.reference:
            return await self._policy.sample(request)
        request.sampling.oldest_version = 0
        self._reference_wanted.set()
        return await (await asyncio.shield(self._reference)).sample(request)

    async def run(self) -> None:
        loops = [self._policy.run(), self._run_reference()]
        if self._context.policy:  # The learner's own weights, which it keeps current.
            await self._context.lifecycle.set_ready(True)
        else:
            loops.append(follow_policy(self._context, self._load))
        await first_to_end(*loops)

    async def _load(self, update: PolicyUpdated) -> None:
        async with self._live.changing_weights():
            if update.version:
                assert self._context.artifacts
                await self._live.load_weights(self._context.artifacts, update.weights)
            self._live.version = update.version
        await self._context.lifecycle.set_ready(True)

    async def _run_reference(self) -> None:
        """The starting model is loaded only for a recipe that asks for it."""
        await self._reference_wanted.wait()
        self._reference.set_result(self._batcher_for(await LivePolicy.frozen(self._config.model)))
        await self._reference.result().run()

    def _batcher_for(self, live: LivePolicy) -> Batcher:
        return Batcher(live, Engine(live.policy, self._chat, self._config.sampler))


class VllmSampling:
    def __init__(self, context: Context, engine: VllmEngine) -> None:
        self._context = context
        self._engine = engine
        self.sample = engine.sample

    async def run(self) -> None:
        context = self._context
        await first_to_end(self._engine.run(context.lifecycle.set_ready), follow_policy(context, self._load))

    async def _load(self, update: PolicyUpdated) -> None:
        with ExitStack() as opened:
            file = None
            if update.version:
                assert self._context.artifacts
                checking = self._context.artifacts.open_file(update.weights)
                file = await asyncio.to_thread(lambda: opened.enter_context(checking))
            await self._engine.publish(update.version, file)


@asynccontextmanager
async def open_engine(context: Context, chat: ChatFormat) -> AsyncIterator[TorchSampling | VllmSampling]:
    assert context.plan
    config = context.plan.config
    if config.sampler.engine == "torch":
        live = context.policy or await LivePolicy.load(context.plan, trainable=False)
        yield TorchSampling(context, chat, live)
        return
    async with aclosing(Server()) as server:
        with open_handover(server.url, config.model) as handover:
            engine = await asyncio.to_thread(VllmEngine, server, handover, config.model, chat)
            yield VllmSampling(context, engine)
