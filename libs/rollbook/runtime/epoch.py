"""Epochs: the newest game-master or learner of a run works, and any older one stops.

Two that overlap cannot corrupt the run, since both derive the same ids and the first append wins.
"""

import itertools
import secrets
from contextlib import aclosing

from rollbook.errors import RollbookError
from rollbook.events import RUN_STARTED_ID, new_event
from rollbook.log.interface import Log
from rollbook.v1.events_pb2 import EpochClaimed, Event


class FencedError(RollbookError):
    """Another process has taken over."""


async def claim_epoch(log: Log, run: str, service: str) -> Event:
    holder = secrets.token_hex(8)
    for epoch in itertools.count(1):
        body = EpochClaimed(epoch=epoch, holder=holder)
        claim = new_event(run, f"run/epoch/{service}/{epoch}", service, body, causes=[RUN_STARTED_ID])
        [stored] = await log.append([claim])
        if stored.epoch_claimed.holder == holder:
            break
    return stored


async def raise_when_fenced(log: Log, claim: Event) -> None:
    async with aclosing(log.read(claim.run, after=claim.seq, follow=True, producer=claim.producer)) as pages:
        async for page in pages:
            for event in page:
                if (epoch := event.epoch_claimed.epoch) > claim.epoch_claimed.epoch:
                    raise FencedError(f"another {claim.producer} took over run {claim.run} (epoch {epoch})")
