"""Two sampler replicas and the other services on NATS, with training held still at chosen moments."""

import asyncio
import queue
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack

import pytest

from rollbook.artifacts import ArtifactStore
from rollbook.events import RUN_FINISHED_ID, batch_id, policy_id, round_id
from rollbook.log.nats_server import LocalNatsServer
from rollbook.model.policy import Policy
from rollbook.model.trainer import Trainer
from rollbook.runtime import torch_thread, worker
from rollbook_services.sampler.service import Sampler
from tests.support.logs import open_at, read_all, stays_pending
from tests.support.runs import of_kind
from tests.support.sampler_bench import (
    Service,
    even_plan,
    lags,
    logprob_error,
    open_bench,
    unless_one_fails,
    wait_for_event,
)


class Run:
    def __init__(self, log, plan, artifacts):
        self.log, self.plan, self.artifacts = log, plan, artifacts
        self.samplers = [Service("sampler", log, plan, artifacts) for _ in range(2)]
        replicas = ",".join(sampler.address for sampler in self.samplers)
        self.master, self.learner, self.solver = (
            Service(name, log, plan, artifacts, replicas) for name in ("game-master", "learner", "solver")
        )
        self.services = [*self.samplers, self.master, self.learner, self.solver]

    async def wait_for(self, id):
        await unless_one_fails(wait_for_event(self.log, id), *self.services)

    async def events(self):
        return {event.id: event for event in await read_all(self.log)}

    async def finish(self):
        """Every rollout is there, differs from the rest, and came from the version that it names."""
        await self.wait_for(RUN_FINISHED_ID)
        events, policy = await self.events(), Policy.load(self.plan.config.model)
        rollouts = [event.rollout_finished for event in of_kind(events, "rollout_finished")]
        expected = self.plan.config.steps * self.plan.config.recipe.groups * self.plan.config.recipe.samples
        assert len({tuple(rollout.completion.token_ids) for rollout in rollouts}) == expected
        for version in range(self.plan.config.steps):
            if version:
                with self.artifacts.open_file(events[policy_id(version)].policy_updated.weights) as file:
                    policy.load_weights(file)
            for rollout in rollouts:
                if rollout.completion.policy_version == version:
                    assert logprob_error(policy, rollout.prompt_ids, rollout.completion, 1.0) < 1e-4
        return events


@pytest.fixture
async def open_run(model, tmp_path, monkeypatch):
    # As in processes of their own, the learner and the samplers do not take turns on one thread.
    monkeypatch.setattr(torch_thread, "_thread", ThreadPoolExecutor(4))
    loading, load = threading.Lock(), Policy.load

    def load_alone(*args, **options):
        with loading:  # transformers patches globals while it loads.
            return load(*args, **options)

    monkeypatch.setattr(Policy, "load", load_alone)
    async with AsyncExitStack() as cleanup:
        log = await open_at(cleanup.enter_context(LocalNatsServer(tmp_path / "nats", fsync=False)).url)
        cleanup.push_async_callback(log.close)

        async def open_run(*overrides):
            settings = ["learner.learning_rate=1e-2", "checkpoints.every=1", "checkpoints.keep=99"]
            plan = even_plan(model, "recipe.samples=2", *settings, *overrides)
            await log.append(plan.opening_events())
            run = Run(log, plan, ArtifactStore(tmp_path / "artifacts"))
            for service in run.services:
                cleanup.push_async_callback(service.stop)
            return run

        yield open_run


@pytest.fixture
def updates(monkeypatch):
    """Each update stops halfway, with its gradient computed, and puts here the event that lets it go on."""
    held, gates, accumulate = queue.Queue(), [], Trainer.accumulate_gradients

    def accumulate_and_wait(*args, **options):
        result = accumulate(*args, **options)
        gates.append(gate := threading.Event())
        held.put(gate)
        gate.wait(60)
        return result

    monkeypatch.setattr(Trainer, "accumulate_gradients", accumulate_and_wait)
    yield lambda: asyncio.to_thread(held.get, timeout=60)
    held.put(None)
    for gate in gates:
        gate.set()


@pytest.mark.parametrize("staleness", [0, 2])
async def test_sampling_overlaps_training_up_to_the_bound_across_restarts(open_run, updates, staleness):
    run = await open_run(f"staleness={staleness}", f"steps={staleness + 3}")
    for service in run.services:
        service.start()
    first = await unless_one_fails(updates(), *run.services)
    await run.wait_for(batch_id(1 + staleness))
    for sampler in run.samplers:
        await sampler.stop()
    first.set()
    if staleness:
        second = await updates()
        assert f"{2 + staleness}/say/0/0" not in await run.events()
    for sampler in run.samplers:
        sampler.start()
    # With a bound above 0, this whole step is sampled in the middle of the second update.
    await run.wait_for(batch_id(2 + staleness))
    if not staleness:
        second = await updates()

    for service in (run.master, run.learner, run.samplers[0]):
        await service.stop()
        service.start()
    again = await updates()
    second.set()
    beyond = asyncio.create_task(run.wait_for(round_id(3 + staleness)))
    assert await stays_pending(beyond) and policy_id(2) not in await run.events()
    again.set()
    await beyond
    for _ in range(1 + staleness):
        (await updates()).set()

    behind = lags(await run.finish())
    assert set(behind.values()) == set(range(staleness + 1))
    assert behind[f"{2 + staleness}/say/0/0"] == staleness


async def test_calls_spread_over_replicas_and_losing_one_costs_no_try(open_run, monkeypatch):
    monkeypatch.setattr(worker, "MAX_TRIES", 1)
    calls, sample, stuck = Counter(), Sampler.Sample, asyncio.Event()
    run = await open_run("steps=3", "recipe.groups=6")
    doomed = run.samplers[0]

    async def counted(self, request, call):
        address = self._engine._context.listen
        calls[address] += 1
        if address == doomed.address and request.sampling.oldest_version:
            stuck.set()
            await asyncio.Event().wait()
        return await sample(self, request, call)

    monkeypatch.setattr(Sampler, "Sample", counted)
    for service in run.services:
        service.start()
    await unless_one_fails(stuck.wait(), *run.services)
    await doomed.stop()
    assert not of_kind(await run.finish(), "job_failed")
    assert len(calls) == 2 and calls.total() > 18


async def test_a_replica_is_not_ready_without_the_latest_weights(model, tmp_path):
    async with open_bench(tmp_path, model) as bench:
        await bench.service.stop()
        await bench.publish()
        bench.artifacts.remove(bench.published[1])
        bench.service.start()
        job = asyncio.create_task(bench.assert_samples_from(2))
        assert await bench.service.health() == "NOT_SERVING"
        assert await stays_pending(job) and await bench.service.health() == "NOT_SERVING"
        await bench.publish()
        await job
        assert await bench.service.health() == "SERVING"


async def test_a_replica_that_lags_holds_a_request_until_it_is_new_enough(model, tmp_path):
    async with open_bench(tmp_path, model) as bench:
        await bench.sample()
        job = asyncio.create_task(bench.assert_samples_from(1, oldest_version=1))
        assert await stays_pending(job)
        await bench.publish()
        await job
