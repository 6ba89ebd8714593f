"""What both stores promise about work queues."""

import asyncio
from contextlib import aclosing

from tests.support.logs import ACK_WAIT, cancel, child, job, note, soon, stays_pending


async def test_a_queue_gets_its_own_jobs_from_every_run_once(log):
    stored = await log.append([job(0), note(1), job(2, queue="other"), job(0, run="second"), job(0)])
    async with aclosing(log.consume("work", capacity=9)) as jobs:
        deliveries = [await soon(anext(jobs)) for _ in range(2)]
        assert [(d.event, d.attempt) for d in deliveries] == [(stored[0], 1), (stored[3], 1)]
        waiting = asyncio.ensure_future(anext(jobs))
        assert await stays_pending(waiting)
        late = await log.append([job("late")])
        assert [(await soon(waiting)).event] == late


async def test_workers_share_a_queue_within_their_capacity(log):
    await log.append([job(n) for n in range(3)])
    async with aclosing(log.consume("work", capacity=2)) as a, aclosing(log.consume("work", capacity=2)) as b:
        held = [await soon(anext(a)), await soon(anext(a))]
        waiting = asyncio.ensure_future(anext(a))
        assert await stays_pending(waiting)
        held.append(await soon(anext(b)))
        await log.append([job(3)])
        await held[0].ack()
        held.append(await soon(waiting))
        assert [delivery.event.id for delivery in held] == ["0", "1", "2", "3"]


async def test_busy_workers_do_each_job_once(log):
    done, finished = [], asyncio.Event()

    async def work():
        async with aclosing(log.consume("work", capacity=4)) as jobs:
            async for delivery in jobs:
                await delivery.ack()
                done.append(int(delivery.event.id))
                if len(done) == 200:
                    finished.set()

    workers = [asyncio.create_task(work()) for _ in range(3)]
    for start in range(0, 200, 20):
        await log.append([job(n) for n in range(start, start + 20)])
    await soon(finished.wait())
    for worker in workers:
        await cancel(worker)
    assert sorted(done) == list(range(200))


async def test_retry_counts_attempts_and_frees_the_slot_during_its_delay(log):
    await log.append([job("a")])
    async with aclosing(log.consume("work", capacity=1)) as jobs:
        for attempt, delay in enumerate([0, 0.05, 600], 1):
            delivery = await soon(anext(jobs))
            assert (delivery.event.id, delivery.attempt) == ("a", attempt)
            await delivery.retry(delay)
        await log.append([job("b")])
        assert (await soon(anext(jobs))).event.id == "b"


async def test_a_claim_outlives_the_ack_wait(log):
    await log.append([job("slow")])
    async with aclosing(log.consume("work", capacity=1)) as jobs:
        await soon(anext(jobs))
        rival = asyncio.ensure_future(anext(log.consume("work", capacity=1)))
        assert await stays_pending(rival, 2 * ACK_WAIT)
        await cancel(rival)


async def test_closing_gives_back_only_unsettled_jobs(log):
    await log.append([job("done"), job("open")])
    async with aclosing(log.consume("work", capacity=2)) as jobs:
        done, stale = await soon(anext(jobs)), await soon(anext(jobs))
        await done.ack()
    async with aclosing(log.consume("work", capacity=2)) as jobs:
        delivery = await soon(anext(jobs))
        assert (delivery.event.id, delivery.attempt) == ("open", 2)
        await stale.retry(0)
        await done.retry(0)
        waiting = asyncio.ensure_future(anext(jobs))
        assert await stays_pending(waiting)
        await cancel(waiting)


async def test_a_killed_workers_job_is_handed_out_again(address, open_log):
    body = [
        "await log.append([job('done'), job('open')])",
        "jobs = log.consume('work', capacity=1)",
        "await (await anext(jobs)).ack()",
        "print((await anext(jobs)).event.id)",
    ]
    async with child(address, body) as worker:
        assert await soon(worker.stdout.readline()) == b"open\n"
    async with aclosing((await open_log()).consume("work", capacity=2)) as jobs:
        delivery = await soon(anext(jobs))
        assert (delivery.event.id, delivery.attempt) == ("open", 2)


async def test_a_draining_worker_keeps_its_claims_takes_no_more_and_ends(log):
    await log.append([job("held"), job("pulled")])
    until = asyncio.Event()
    jobs = log.consume("work", capacity=3, until=until)
    held = await soon(anext(jobs))
    until.set()
    ending = asyncio.ensure_future(anext(jobs, None))
    async with aclosing(log.consume("work", capacity=3)) as rival:
        assert (await soon(anext(rival))).event.id == "pulled"
        stealing = asyncio.ensure_future(anext(rival))
        assert await stays_pending(stealing, 1.5 * ACK_WAIT) and not ending.done()
        await held.ack()
        assert await soon(ending) is None
        await cancel(stealing)


async def test_an_idle_worker_ends_when_told_to_drain(log):
    until = asyncio.Event()
    ending = asyncio.ensure_future(anext(log.consume("work", capacity=1, until=until), None))
    assert await stays_pending(ending)
    until.set()
    assert await soon(ending) is None
