"""Copying a run from one log to another."""

from collections import defaultdict
from contextlib import aclosing

from rollbook.log.interface import Log
from rollbook.v1.events_pb2 import Event

_FIRST_WINDOW = 16


async def copy_events(source: Log, target: Log, run: str, *, follow: bool = False) -> None:
    """Append to `target`, in log order, the events of `run` that it lacks.

    The two logs must tell one history, of which either may hold more.
    """
    after = await _copied_through(source, target, run)
    async with aclosing(source.read(run, after=after, follow=follow)) as pages:
        async for page in pages:
            await target.append(page)


async def _copied_through(source: Log, target: Log, run: str) -> int:
    """The source's position of a late event that both hold. Positions differ from log to log."""
    if not await source.last_seq(run):
        return 0
    start, window, shared = await target.last_seq(run), _FIRST_WINDOW, 0
    while start and not shared:
        start, window = max(0, start - window), window * 4
        async with aclosing(target.read(run, after=start)) as pages:
            shared = await _last_shared(source, run, await anext(pages, []))
    return shared


async def _last_shared(source: Log, run: str, events: list[Event]) -> int:
    by_producer: dict[str, dict[str, Event]] = defaultdict(dict)
    for event in events:
        if not event.queue:
            by_producer[event.producer][event.id] = event
    last = 0
    for producer, copies in by_producer.items():
        for id, original in (await source.get(run, producer, list(copies))).items():
            # Only a copy keeps the time, so this is no namesake that was appended on its own.
            if original.time == copies[id].time:
                last = max(last, original.seq)
    return last
