import asyncio
from contextlib import aclosing

import pytest

from rollbook.log.copy import copy_events
from rollbook.log.envelope import PAGE_EVENTS
from rollbook.log.sqlite import SqliteLog
from tests.support.logs import cancel, ids, job, note, read_all, take


@pytest.fixture
async def file(tmp_path, closing):
    return closing(await SqliteLog.open(tmp_path / "mirror.db"))


async def history(log):
    events = await read_all(log)
    for event in events:
        event.seq = 0
    return events


def count_appends(log):
    appended, append = [], log.append
    log.append = lambda events: appended.extend(events) or append(events)
    return appended


async def test_seed_then_mirror_keeps_one_history(log, file):
    await log.append([note("x", run="other")])
    await file.append([note(0), job(1), note(2, "big" * 10**6)])
    await copy_events(file, log, "run")
    mirroring = asyncio.create_task(copy_events(log, file, "run", follow=True))
    await log.append([note(3), job(4)])
    async with aclosing(file.read("run", follow=True)) as pages:
        await take(pages, 5)
    await cancel(mirroring)
    await log.append([note(5)])
    await copy_events(log, file, "run")
    assert await history(file) == await history(log)
    assert ids(await read_all(file)) == list("012345")
    assert await file.last_seq("other") == 0


async def test_a_repeat_goes_over_the_tail_only_and_fills_a_gap_there(log, file):
    stored = await file.append([job(n) if n % 3 else note(n) for n in range(3 * PAGE_EVENTS)])
    await log.append(stored[:-20] + stored[-19:-10])
    appended = count_appends(log)
    await copy_events(file, log, "run")
    assert len(appended) < 1.1 * PAGE_EVENTS
    assert sorted(ids(await read_all(log))) == sorted(ids(stored))


async def test_namesakes_are_not_taken_for_copies(log, file):
    await file.append([note(n) for n in range(PAGE_EVENTS + 10)])
    await log.append([note(n) for n in range(1, PAGE_EVENTS + 10)])
    await copy_events(file, log, "run")
    assert "0" in await log.get("run", "solver", ["0"])
