"""Connecting a service that runs by itself to its bus, its run and its artifacts."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from rollbook.errors import RollbookError
from rollbook.events import GAME_MASTER, LEARNER, NAME, SAMPLER
from rollbook.log.jetstream import JetStreamLog

if TYPE_CHECKING:
    from rollbook.artifacts import ArtifactStore
    from rollbook.log.interface import Log
    from rollbook.plan import Plan

logger = logging.getLogger(__name__)


async def attach(
    cleanup: AsyncExitStack,
    service: str,
    bus: str | None,
    run: str | None,
    artifacts: str | None,
    config: str | None,
    overrides: Sequence[str],
) -> tuple[Log | None, Plan | None, ArtifactStore | None]:
    if run is not None and not NAME.fullmatch(run):
        raise RollbookError(f"--run takes up to 64 letters, digits, hyphens and underscores, not {run!r}")
    takes_config = service == GAME_MASTER or (service == SAMPLER and not bus)
    if (config or overrides) and not (config and takes_config):
        raise RollbookError("--config, and --set with it, are for the game-master or a sampler with no bus")
    log = await JetStreamLog.connect(bus) if bus else None
    if log:
        cleanup.push_async_callback(log.close)
    if service not in (GAME_MASTER, SAMPLER, LEARNER):
        return log, None, None

    # Imported here, so that the stateless services start quickly and stay small.
    from rollbook.artifacts import ArtifactStore
    from rollbook.config import load_config
    from rollbook.plan import make_plan, read_plan

    if service == SAMPLER and config:
        return None, make_plan(run or "", load_config(config, overrides)), None
    if not (log and run and artifacts):
        other = ", or only --config to serve a starting model" if service == SAMPLER else ""
        raise RollbookError(f"the {service} belongs to one run: give it --bus, --run and --artifacts{other}")
    if not await log.last_seq(run):
        if config:
            await log.append(make_plan(run, load_config(config, overrides)).opening_events())
        else:
            logger.info("waiting for run %s to start", run)
    return log, await read_plan(log, run, wait=True), ArtifactStore(artifacts)
