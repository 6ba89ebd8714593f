"""A model in memory whose weights change while it is being sampled from."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import ParamSpec, TypeVar

from rollbook.artifacts import ArtifactStore
from rollbook.model.policy import Policy
from rollbook.plan import Plan
from rollbook.v1.training_pb2 import Artifact

P = ParamSpec("P")
T = TypeVar("T")

logger = logging.getLogger(__name__)


class LivePolicy:
    """Sampling and changing the weights take turns, so a rollout comes from one version throughout."""

    def __init__(self, policy: Policy, thread: ThreadPoolExecutor) -> None:
        self.policy = policy
        self.version: int | None = None
        """None until the weights have caught up with the log."""
        self.writers_waiting = 0
        self.changed = asyncio.Event()
        self.lock = asyncio.Lock()
        self._thread = thread

    @classmethod
    async def load(cls, plan: Plan, *, trainable: bool) -> "LivePolicy":
        config, seed = plan.config, plan.config_at(0).seed
        # One thread does all the torch work, which keeps the event loop free to renew claims on jobs.
        thread = ThreadPoolExecutor(1, thread_name_prefix="torch")
        policy = await asyncio.wrap_future(
            thread.submit(Policy.load, config.model, seed, trainable=trainable)
        )
        if not policy.shares_prefixes:
            logger.warning(
                "%s takes transformers' plain, slower path: %s", config.model.name, policy.plain_reason
            )
        return cls(policy, thread)

    async def compute(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self._thread.submit(function, *args, **kwargs))

    @asynccontextmanager
    async def changing_weights(self) -> AsyncIterator[None]:
        """Waits for the rollouts in flight. Set `version` inside, once the weights are that version."""
        self.writers_waiting += 1
        try:
            async with self.lock:
                yield
        finally:
            self.writers_waiting -= 1
            self.changed.set()

    async def load_weights(self, artifacts: ArtifactStore, weights: Artifact) -> None:
        def load() -> None:
            with artifacts.open_file(weights) as path:
                self.policy.load_weights(path)

        await self.compute(load)
