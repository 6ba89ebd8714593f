"""Working through the items that a journal lacks, several at a time."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from rollbook.errors import BadRequestError, RollbookError
from rollbook.judging.settings import ChatModelSettings
from rollbook.runtime.tasks import gather_or_cancel
from rollbook.synth.journal import Journal
from rollbook.synth.outcome import Dropped, Outcome, Report

Maker = Callable[[int, Counter[str]], Awaitable[dict[str, Any]]]
"""Given an item's number and a count of discarded parts to add to, returns its row or raises Dropped."""
Progress = Callable[[Outcome], None]

MAX_FAILURES_IN_A_ROW = 5


def identity(model: ChatModelSettings) -> list[str]:
    """Not the endpoint's address, which may change between a kill and a restart."""
    return [model.model, model.revision]


async def work_through(journal: Journal, count: int, make: Maker, at_once: int, progress: Progress) -> Report:
    """Raises if the model or the search seems to be down. What was finished is published either way."""
    pending = (item for item in range(count) if item not in journal.outcomes)
    failed: dict[int, str] = {}
    in_a_row = 0

    async def worker() -> None:
        nonlocal in_a_row
        for item in pending:
            try:
                outcome = await _outcome(item, make)
            except RollbookError as error:
                failed[item] = str(error)
                # An over-long prompt fails every time, and must not keep the run from the items after it.
                in_a_row += not isinstance(error, BadRequestError)
                if in_a_row >= MAX_FAILURES_IN_A_ROW:
                    raise _stopped(str(error), journal) from None
            else:
                in_a_row = 0
                journal.record(outcome)
                progress(outcome)

    try:
        await gather_or_cancel(worker() for _ in range(at_once))
    except BaseException:
        if journal.outcomes:
            journal.publish(failed)
        raise
    if not journal.outcomes:
        raise _stopped(failed[min(failed)], journal)
    return journal.publish(failed)


async def _outcome(item: int, make: Maker) -> Outcome:
    discarded: Counter[str] = Counter()
    try:
        return Outcome(item, await make(item, discarded), discarded=dict(discarded))
    except Dropped as dropped:
        return Outcome(item, None, dropped.reason, dropped.detail, dict(discarded))


def _stopped(cause: str, journal: Journal) -> RollbookError:
    return RollbookError(f"{cause}. Finished items ({len(journal.outcomes)}) are kept: run it again to go on")
