"""Copying a run from one log to another."""

from contextlib import aclosing

from rollbook.log.envelope import PAGE_EVENTS
from rollbook.log.interface import Log


async def copy_events(source: Log, target: Log, run: str, *, follow: bool = False) -> None:
    """Append to `target`, in log order, the events of `run` that it lacks.

    The two logs must tell one history, of which either may hold more.
    """
    after = await _copied_through(source, target, run)
    async with aclosing(source.read(run, after=after, follow=follow)) as pages:
        async for page in pages:
            await target.append(page)


async def _copied_through(source: Log, target: Log, run: str) -> int:
    """The source's position of a late event that both hold. Positions differ from log to log.

    It lies at least a page back, since a bus that refused part of the last page may have kept what followed.
    """
    start, step = await target.last_seq(run), PAGE_EVENTS
    while (start := start - step) > 0:
        async with aclosing(target.read(run, after=start)) as pages:
            copy = next((event for event in await anext(pages, []) if not event.queue), None)
        if copy:
            original = (await source.get(run, copy.producer, [copy.id])).get(copy.id)
            # Only a copy keeps the time, so this is no namesake that was appended on its own.
            if original and original.time == copy.time:
                return original.seq
        step *= 2
    return 0
