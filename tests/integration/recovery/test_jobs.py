"""The worker loop on both logs: repeated deliveries, failures and restarts."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import grpc
import pytest

from rollbook.errors import BadRequestError
from rollbook.events import new_event
from rollbook.runtime import worker
from rollbook.runtime.context import Context
from rollbook.v1.rollout_pb2 import RolloutFinished, RolloutsRequested
from tests.support.logs import cancel, open_at, soon


@pytest.fixture(params=["sqlite", "jetstream"])
async def log(request, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "FIRST_RETRY_SECONDS", 0.001)
    on_disk = request.param == "sqlite"
    log = await open_at(str(tmp_path / "log.db") if on_disk else request.getfixturevalue("server").url)
    yield log
    await log.close()


def group(id, samples=1, run="run"):
    return new_event(run, id, "game-master", RolloutsRequested(samples=samples), queue="solver")


async def answer(job, missing):
    return [RolloutFinished(sample=sample) for sample in missing]


@asynccontextmanager
async def working(log, handle, run=None):
    task = asyncio.create_task(worker.work(Context("", log, run=run), "solver", handle, capacity=4))
    try:
        yield
    finally:
        await cancel(task)


async def outcome(log, id, run="run"):
    async with aclosing(log.read(run, follow=True)) as pages:
        while True:
            for event in await soon(anext(pages)):
                if event.id == id:
                    return event


async def hold_and_stop(log, times):
    """As Ctrl-C does to a job in flight."""
    for _ in range(times):
        async with aclosing(log.consume("solver", capacity=1)) as deliveries:
            await soon(anext(deliveries))


async def test_a_job_that_always_fails_is_set_aside_and_holds_up_no_other(log):
    tried = []

    async def handle(job, missing):
        tried.append(job.id)
        if job.id != "sound":
            raise {"poison": OSError("no luck"), "senseless": BadRequestError("no sense")}[job.id]
        return await answer(job, missing)

    await log.append([group("poison", 2), group("senseless"), group("sound")])
    async with working(log, handle):
        failures = [(await outcome(log, id)).job_failed for id in ("poison/0", "poison/1", "senseless/0")]
        assert (await outcome(log, "sound/0")).HasField("rollout_finished")
    assert [(failure.reason, failure.tries) for failure in failures] == [
        ("retries_exhausted", worker.MAX_TRIES),
        ("retries_exhausted", worker.MAX_TRIES),
        ("bad_request", 1),
    ]
    assert "no luck" in failures[0].detail
    assert sorted(tried) == ["poison"] * worker.MAX_TRIES + ["senseless", "sound"]


async def test_stopping_a_run_does_not_use_up_a_jobs_tries(log):
    faults = [OSError()] * (worker.MAX_TRIES - 1)

    async def handle(job, missing):
        if faults:
            raise faults.pop()
        return await answer(job, missing)

    await log.append([group("job")])
    await hold_and_stop(log, worker.MAX_TRIES + 2)
    async with working(log, handle):
        assert (await outcome(log, "job/0")).HasField("rollout_finished")


async def test_a_job_that_always_takes_its_worker_down_is_set_aside(log):
    await log.append([group("job")])
    await hold_and_stop(log, worker.MAX_DELIVERIES)
    async with working(log, answer):
        assert "its worker stopped" in (await outcome(log, "job/0")).job_failed.detail


async def test_a_job_that_comes_again_does_only_what_is_not_recorded(log):
    asked = []

    async def handle(job, missing):
        asked.append((job.id, missing))
        return await answer(job, missing)

    done = [new_event("run", id, "solver", RolloutFinished()) for id in ("whole/0", "part/0", "part/2")]
    await log.append([group("whole"), group("part", 4), *done])
    async with working(log, handle):
        await outcome(log, "part/3")
    assert asked == [("part", [1, 3])]


async def test_a_worker_for_one_run_leaves_the_jobs_of_another(log):
    await log.append([group("job", run="theirs"), group("job", run="ours")])
    async with working(log, answer, run="ours"):
        await outcome(log, "job/0", "ours")
    assert not await log.get("theirs", "solver", ["job/0"])
    async with working(log, answer, run="theirs"):
        await outcome(log, "job/0", "theirs")


async def test_a_worker_with_another_runs_sampler_hands_the_job_back(log, monkeypatch):
    monkeypatch.setattr(worker, "FOREIGN_RETRY_SECONDS", 0.001)
    refusals = [grpc.aio.AioRpcError(grpc.StatusCode.FAILED_PRECONDITION, None, None, "not my run")]
    refusals *= worker.MAX_TRIES + 1

    async def handle(job, missing):
        if refusals:
            raise refusals.pop()
        return await answer(job, missing)

    await log.append([group("foreign")])
    async with working(log, handle):
        assert (await outcome(log, "foreign/0")).HasField("rollout_finished")
