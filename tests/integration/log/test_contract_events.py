"""What both stores promise about appending and reading."""

import asyncio
from contextlib import aclosing

import pytest

from rollbook.errors import RollbookError, StorageError
from rollbook.events import RUN_STARTED_ID, SCHEMA_VERSION, new_event
from rollbook.log.envelope import PAGE_BYTES, PAGE_EVENTS
from rollbook.v1.events_pb2 import RunStarted
from tests.support.logs import ids, job, note, plant, read_all, soon, stays_pending, take


async def test_append_stamps_copies_and_leaves_its_arguments_alone(log):
    fresh, copied = note("a"), note("b")
    copied.time.seconds, copied.seq = 5, 999
    before = [fresh.SerializeToString(), copied.SerializeToString()]
    stored = await log.append([fresh, copied])
    assert [fresh.SerializeToString(), copied.SerializeToString()] == before
    assert stored[0].time.seconds > 1e9 and stored[1].time.seconds == 5
    assert 0 < stored[0].seq < stored[1].seq < 999
    assert await read_all(log) == stored
    assert await log.append([]) == []


async def test_first_append_wins_within_a_call_and_after_reopening(open_log):
    log = await open_log()
    first, second = await log.append([note("a/1", "first"), note("a/1", "second")])
    assert second == first and first.task_rejected.detail == "first"
    await log.close()
    log = await open_log()
    again, new = await log.append([note("a/1", "third"), note("a/2")])
    assert again == first
    assert await read_all(log) == [first, new]


async def test_racing_writers_all_adopt_the_winner(open_log):
    logs = await asyncio.gather(*(open_log() for _ in range(3)))
    results = await asyncio.gather(
        *(log.append([note(n, f"writer {w}") for n in range(30)]) for w, log in enumerate(logs * 2))
    )
    stored = await read_all(logs[0])
    assert ids(stored) == [str(n) for n in range(30)]
    assert all(result == stored for result in results)


async def test_read_gives_bounded_pages_in_order_and_ends_where_the_log_did(log):
    stored = await log.append([note(n) for n in range(2 * PAGE_EVENTS + 10)])
    pages = []
    async for page in log.read("run"):
        pages.append(page)
        await log.append([note(f"late/{len(pages)}")])
    assert all(0 < len(page) <= PAGE_EVENTS for page in pages)
    assert [event for page in pages for event in page] == stored
    assert (await read_all(log, after=stored[-3].seq))[:2] == stored[-2:]
    assert await read_all(log, after=await log.last_seq("run")) == []


async def test_runs_and_producers_are_kept_apart(log):
    assert (await log.runs(), await log.last_seq("b"), await read_all(log, "b")) == ([], 0, [])
    await log.append([new_event(run, RUN_STARTED_ID, "game-master", RunStarted()) for run in "ba"])
    a, b, work, c = await log.append(
        [note("x", run="a"), note("x", run="b"), job("y", run="a"), note("x", run="c")]
    )
    assert await log.runs() == ["a", "b"]
    assert [await log.last_seq(run) for run in "abcd"] == [work.seq, b.seq, c.seq, 0]
    assert await read_all(log, "a", producer="solver") == [a, work]
    assert ids(await read_all(log, "a", producer="game-master")) == [RUN_STARTED_ID]
    assert await read_all(log, "a", producer="learner") == []
    assert await log.get("a", "solver", ["x", "y", "missing", RUN_STARTED_ID]) == {"x": a}
    assert await log.get("a", "solver", []) == {}


async def test_a_follower_sees_what_any_writer_adds(log, open_log):
    other = await open_log()
    stored = await log.append([note(0)])
    async with aclosing(log.read("run", follow=True, producer="solver")) as pages:
        assert await take(pages, 1) == stored
        for number, writer in enumerate([log, other], 1):
            waiting = asyncio.ensure_future(anext(pages))
            await writer.append([note(number, run="other"), note(f"l/{number}", producer="learner")])
            assert await stays_pending(waiting)
            stored = await writer.append([note(number)])
            assert await soon(waiting) == stored


async def test_closing_the_log_ends_its_followers(log):
    waiting = asyncio.ensure_future(anext(log.read("run", follow=True)))
    assert await stays_pending(waiting)
    await log.close()
    with pytest.raises(StorageError, match="closed"):
        await soon(waiting)


async def test_oversized_events_come_back_whole_in_bounded_pages(log):
    text = "".join(f"{n:07}" for n in range(400_000))
    events = [note(0), note(1, text), job(2, text), note(3, text), note(4, text[: 2**20 - 100]), note(5)]
    stored = await log.append(events)
    assert [event.task_rejected for event in stored] == [event.task_rejected for event in events]
    pages = [page async for page in log.read("run")]
    assert [event for page in pages for event in page] == stored
    assert max(sum(event.ByteSize() for event in page) for page in pages) < PAGE_BYTES + len(text)
    assert await log.get("run", "solver", ["1"]) == {"1": stored[1]}
    assert await log.append([note(1, "small"), note(0, text)]) == [stored[1], stored[0]]
    async with aclosing(log.consume("work", capacity=1)) as jobs:
        assert (await soon(anext(jobs))).event == stored[2]


async def test_bad_names_are_refused_and_nothing_is_stored(log):
    bad = [note(id) for id in ["", "a.b", "a b", "*", "a\n", "x" * 201]]
    bad += [note("a", run="r.>"), note("a", producer=""), note("a", queue="-"), note("a", queue="q.q")]
    for event in bad:
        with pytest.raises(RollbookError, match=r"^[^\n]+$"):
            await log.append([note("good"), event])
    for call in [log.last_seq("*"), read_all(log, ">"), log.get("run", "solver", ["*"])]:
        with pytest.raises(RollbookError, match="is not a"):
            await call
    assert await read_all(log) == []


@pytest.mark.parametrize("change", ["version", "kind"])
async def test_a_newer_format_asks_for_an_upgrade(log, address, change):
    fact, work = note("fact"), job("job")
    for event in (fact, work):
        if change == "version":
            event.schema_version = SCHEMA_VERSION + 1
        else:
            event.ClearField("task_rejected")
            event.MergeFromString(b"\xc2\x3e\x00")  # an empty message in field 1000
    with pytest.raises(RollbookError, match="Upgrade Rollbook"):
        await log.append([note("good"), fact])
    assert await log.last_seq("run") == 0
    await plant(address, fact)
    await plant(address, work)
    takers = [anext(log.consume("work", capacity=1)) for _ in range(2)]  # the job stays in its queue
    for call in [read_all(log), log.get("run", "solver", ["fact"]), log.append([note("fact")]), *takers]:
        with pytest.raises(RollbookError, match="Upgrade Rollbook"):
            await soon(call)


async def test_an_entry_that_does_not_parse_is_an_error(log, address):
    await plant(address, note("a"), b"\xff\xff\xff")
    for call in [read_all(log), log.get("run", "solver", ["a"]), log.append([note("a")])]:
        with pytest.raises(RollbookError, match="damaged: entry 1 "):
            await call


async def test_the_learners_events_come_in_log_order_and_can_be_followed(log):
    names = [f"{n}/policy" for n in (9, 10, 2, 1)]
    stored = await log.append([note(name, producer=by) for name in names for by in ("learner", "solver")])
    assert await read_all(log, producer="learner") == stored[::2]
    assert await read_all(log, producer="learner", after=stored[2].seq) == stored[4::2]
    async with aclosing(log.read("run", follow=True, producer="learner")) as pages:
        assert await take(pages, 4) == stored[::2]
        late = await log.append([note("0/policy", producer="learner")])
        assert await take(pages, 1) == late
