"""Rebuilding a run's weights from its sealed batches."""

import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from rollbook.artifacts import ArtifactStore
from rollbook.differences import DivergenceError
from rollbook.events import LEARNER
from rollbook.log.interface import LogReader
from rollbook.model.policy import Policy
from rollbook.plan import read_plan
from rollbook_services.learner.batches import sealed_batches
from rollbook_services.learner.training import Training


async def retrain(log: LogReader, run: str, out: Path | None = None) -> AsyncIterator[int]:
    """Yields each version whose weights came out bit for bit as recorded. `out` gets the last one."""
    plan = await read_plan(log, run)
    updates = {
        event.policy_updated.version: event
        async for page in log.read(run, producer=LEARNER)
        for event in page
        if event.HasField("policy_updated")
    }
    policy = Policy.load(plan.config.model, plan.config_at(0).seed)
    with tempfile.TemporaryDirectory() as scratch:
        artifacts = ArtifactStore(scratch)
        training = Training(policy, plan, artifacts)
        async for batch in sealed_batches(log, run):
            if not (recorded := updates.get(batch.step)):
                continue
            training.repeat(batch, recorded.policy_updated)
            weights = training.save_weights(batch.step)
            artifacts.remove(weights)
            if weights.digest != recorded.policy_updated.weights.digest:
                raise DivergenceError(
                    recorded,
                    f"retraining gives weights with the digest {weights.digest}. "
                    "Either a rollout was edited, or a GPU, another kind of CPU or other libraries made it",
                )
            yield batch.step
    if out:
        out.mkdir(parents=True, exist_ok=True)
        policy.export(out)
