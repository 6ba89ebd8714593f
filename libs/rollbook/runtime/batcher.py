"""Feeds every caller's requests into one engine.

Consumes: sample requests. One waits until the policy is at least as new as it asks for. When new weights
are waiting, no more are admitted, and those in flight finish on the version that they began with.
"""

import asyncio
import itertools
from dataclasses import dataclass

from rollbook.model.engine import Engine
from rollbook.runtime.live_policy import LivePolicy
from rollbook.runtime.torch_thread import compute
from rollbook.v1.rollout_pb2 import Completion
from rollbook.v1.services_pb2 import SampleRequest


@dataclass(frozen=True)
class _Call:
    request: SampleRequest
    result: asyncio.Future[list[Completion]]


class Batcher:
    def __init__(self, live: LivePolicy, engine: Engine) -> None:
        self._live = live
        self._engine = engine
        live.caches.append(engine.forget)
        self._keys = itertools.count()
        self._waiting: list[_Call] = []
        self._admitted: dict[int, _Call] = {}

    async def sample(self, request: SampleRequest) -> list[Completion]:
        self._engine.check(request.prompt_ids, request.sampling)
        call = _Call(request, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        self._live.changed.set()
        return await call.result

    async def run(self) -> None:
        while True:
            await self._live.changed.wait()
            self._live.changed.clear()
            async with self._live.lock:
                while self._admit():
                    await self._step()

    def _admit(self) -> bool:
        """Returns whether the engine has work."""
        for key in [key for key, call in self._admitted.items() if call.result.cancelled()]:
            self._engine.cancel(key)
            del self._admitted[key]
        version = self._live.version
        if version is not None and not self._live.writers_waiting:
            calls, self._waiting = [call for call in self._waiting if not call.result.cancelled()], []
            for call in calls:
                request = call.request
                if request.sampling.oldest_version > version:
                    self._waiting.append(call)
                    continue
                key = next(self._keys)
                self._admitted[key] = call
                self._engine.submit(key, request.prompt_ids, request.sampling, request.samples or [0])
        return bool(self._admitted)

    async def _step(self) -> None:
        for key, completions in await compute(self._engine.step):
            for completion in completions:
                completion.policy_version = self._live.version or 0
            result = self._admitted.pop(key).result
            if not result.cancelled():
                result.set_result(completions)
