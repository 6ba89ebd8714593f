"""Keeping up with the learner. Consumes: policy_updated. A version that is already superseded is skipped."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from rollbook.artifacts import DamagedArtifactError
from rollbook.events import LEARNER
from rollbook.runtime.context import Context
from rollbook.runtime.tasks import forever
from rollbook.v1.training_pb2 import PolicyUpdated

RELOAD_SECONDS = 1.0

logger = logging.getLogger(__name__)


async def follow_policy(context: Context, load: Callable[[PolicyUpdated], Awaitable[None]]) -> None:
    """Load the latest published version first, and then each new one. Version 0 is the starting model."""
    if not context.log:
        await load(PolicyUpdated())
        return await forever()
    log, plan, _ = context.of_one_run()
    latest, loaded, seq = PolicyUpdated(), None, 0
    while True:
        up_to_date = loaded == latest.version
        async with aclosing(log.read(plan.run, after=seq, follow=up_to_date, producer=LEARNER)) as pages:
            async for page in pages:
                seq = page[-1].seq
                latest = max(
                    latest, *(event.policy_updated for event in page), key=lambda update: update.version
                )
                if up_to_date and latest.version != loaded:
                    break
        try:
            await load(latest)
            loaded = latest.version
        except (DamagedArtifactError, FileNotFoundError) as error:
            # Pruned because a newer version exists, or still being rebuilt by the learner.
            logger.info("waiting for weights: %s", error)
            await asyncio.sleep(RELOAD_SECONDS)
