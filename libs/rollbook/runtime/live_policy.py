"""A model in memory whose weights change while it is being sampled from."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from rollbook.artifacts import ArtifactStore
from rollbook.model.policy import Policy
from rollbook.model.settings import ModelSettings
from rollbook.plan import Plan
from rollbook.runtime.torch_thread import compute
from rollbook.v1.training_pb2 import Artifact

logger = logging.getLogger(__name__)


class LivePolicy:
    """Sampling and changing the weights take turns, so a rollout comes from one version throughout."""

    def __init__(self, policy: Policy, version: int | None = None) -> None:
        self.policy = policy
        self.version = version
        """None until the weights have caught up with the log."""
        self.writers_waiting = 0
        self.changed = asyncio.Event()
        self.lock = asyncio.Lock()
        self.caches: list[Callable[[], None]] = []
        """Each drops what was computed from the weights."""

    @classmethod
    async def load(cls, plan: Plan, *, trainable: bool) -> "LivePolicy":
        model = plan.config.model
        policy = await compute(Policy.load, model, plan.config_at(0).seed, trainable=trainable)
        if not policy.shares_prefixes:
            logger.warning("%s takes transformers' plain, slower path: %s", model.name, policy.plain_reason)
        return cls(policy)

    @classmethod
    async def frozen(cls, model: ModelSettings) -> "LivePolicy":
        """A copy of its own that stays at version 0, such as a reference or a judge."""
        plain = model.model_copy(update={"lora_rank": 0})
        return cls(await compute(Policy.load, plain, trainable=False), version=0)

    @asynccontextmanager
    async def changing_weights(self) -> AsyncIterator[None]:
        """Waits for the rollouts in flight. Set `version` inside, once the weights are that version."""
        self.writers_waiting += 1
        try:
            async with self.lock:
                for forget in self.caches:
                    await compute(forget)
                yield
        finally:
            self.writers_waiting -= 1
            self.changed.set()

    async def load_weights(self, artifacts: ArtifactStore, weights: Artifact) -> None:
        def load() -> None:
            with artifacts.open_file(weights) as path:
                self.policy.load_weights(path)

        await compute(load)
