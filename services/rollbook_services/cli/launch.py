"""Making a run's directory, and training in it until the run finishes or is stopped."""

import asyncio
import shlex
import signal
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rollbook.artifacts import ArtifactStore
from rollbook.config import RunConfig
from rollbook.errors import RollbookError
from rollbook.events import GAME_MASTER, LEARNER, RUN_FINISHED_ID, policy_id
from rollbook.history.fork import plan_fork, write_fork
from rollbook.history.source import BUS_SCHEMES, Source, open_run
from rollbook.log.interface import Log
from rollbook.log.nats_address import without_credentials
from rollbook.log.sqlite import SqliteLog
from rollbook.model.capacity import require_room
from rollbook.plan import Plan, make_plan, read_plan
from rollbook.run_directory import RunDirectory
from rollbook.runtime.tasks import Interrupted, until_signal
from rollbook.tracking.follower import tracked
from rollbook_services.cli.stages import Stages, checked_before_stages
from rollbook_services.learner.ranks import require_deepspeed
from rollbook_services.learner.training import WEIGHTS

Fill = Callable[[Log, Path], Awaitable[object]]


def start(out: Path, name: str, config: RunConfig, bus: str) -> None:
    directory = RunDirectory(out)
    directory.require_unused()
    asyncio.run(_require_bus(bus))
    if config.world:
        config = checked_before_stages(config)
        _require_learner(config, bus)
        with directory.locked():
            Stages(directory).begin(name, config, _without_credentials(bus))
        return resume(out, bus)
    plan = make_plan(name, config)
    _require_learner(plan.config, bus)
    with directory.locked():
        _begin(directory, plan, bus)
        return _train(directory, bus)


def fork(origin: str, at: int, out: Path, name: str, overrides: Sequence[str], bus: str) -> None:
    directory = RunDirectory(out)
    directory.require_unused()
    asyncio.run(_require_bus(bus))

    async def create() -> None:
        async with open_run(origin) as source:
            plan = await plan_fork(source, name, at, overrides)
            _require_learner(plan.config, bus)
            await _require_weights_for_another_layout(source, plan, at)
            with directory.locked():
                await _create(
                    directory, bus, lambda log, folder: write_fork(source, plan, log, ArtifactStore(folder))
                )

    asyncio.run(create())
    resume(out, bus)


def resume(path: Path, bus: str | None) -> None:
    directory = RunDirectory(path)
    if directory.in_stages:
        with directory.locked(), _resumable(directory):
            stages = Stages(directory)
            name, config, first_bus = stages.order()
            _begin(directory, make_plan(name, stages.finish(config)), first_bus)
    directory.require_run()
    recorded = directory.recorded_bus()
    if bus and bus != recorded and not (bus.startswith(BUS_SCHEMES) and recorded.startswith(BUS_SCHEMES)):
        raise RollbookError(
            f"this run is on --bus {recorded}, which may hold its latest events: leave --bus out"
        )
    with directory.locked():
        _train(directory, bus or recorded)


async def _require_bus(bus: str) -> None:
    """Before anything is written, so that the same command can be tried again."""
    if bus == "nats":
        from rollbook.log.nats_server import find_nats_server

        find_nats_server()
    elif bus.startswith(BUS_SCHEMES):
        from rollbook.log.jetstream import JetStreamLog

        await (await JetStreamLog.connect(bus)).close()
    elif bus != "local":
        raise RollbookError("--bus takes local, nats or nats://HOST:PORT")


def _require_learner(config: RunConfig, bus: str) -> None:
    if config.learner.nodes > 1:
        raise RollbookError(
            "this command runs on one machine, so set learner.nodes=1. "
            "For several, use the chart, or `rollbook serve learner` on each"
        )
    if config.learner.zero:
        require_deepspeed()
    require_room(config.model, config.learner, config.sampler, one_process=bus == "local")


async def _require_weights_for_another_layout(source: Source, plan: Plan, at: int) -> None:
    """Other ranks round differently, so they cannot rebuild a step whose weights are gone."""
    if all(plan.config_at(step).learner.layout == plan.config.learner.layout for step in range(1, at + 1)):
        return
    pages = source.log.read(source.run, producer=LEARNER)
    [update] = [event async for page in pages for event in page if event.id == policy_id(at)]
    kept = ArtifactStore(source.directory).list(WEIGHTS) if source.directory else []
    if update.policy_updated.weights not in kept:
        raise RollbookError(
            f"step {at}'s weights are not kept, and a learner with other learner.zero, ranks or offload "
            "cannot rebuild them. Fork the run's directory at its last step, or at a kept checkpoint"
        )


def _without_credentials(bus: str) -> str:
    return without_credentials(bus) if bus.startswith(BUS_SCHEMES) else bus


def _begin(directory: RunDirectory, plan: Plan, bus: str) -> None:
    asyncio.run(_create(directory, bus, lambda log, folder: log.append(plan.opening_events())))


async def _create(directory: RunDirectory, bus: str, fill: Fill) -> None:
    async with directory.creating(_without_credentials(bus)) as (log, folder):
        await fill(log, folder)


@contextmanager
def _resumable(directory: RunDirectory) -> Iterator[None]:
    try:
        yield
    except (Interrupted, KeyboardInterrupt) as signalled:
        stop = signalled if isinstance(signalled, Interrupted) else Interrupted(signal.SIGINT)
        stop.args = (f"stopped. Carry on with: rollbook resume {shlex.quote(str(directory.path))}",)
        raise stop from None


def _train(directory: RunDirectory, bus: str) -> None:
    try:
        with _resumable(directory):
            asyncio.run(until_signal(_train_to_the_end(directory, bus)))
    finally:
        directory.unlist_services()
    print(f"finished: the model is in {directory.path / 'model'}")


async def _train_to_the_end(directory: RunDirectory, bus: str) -> None:
    log = await SqliteLog.open(directory.log)
    try:
        [run] = await log.runs()
        if await log.get(run, GAME_MASTER, [RUN_FINISHED_ID]):
            return
        plan = await read_plan(log, run)
        print(
            f"run {run} in {directory.path}: {plan.config.model.name}, {plan.config.steps} steps", flush=True
        )
        if plan.config.sampler.engine == "vllm":
            from rollbook.vllm.flags import require_server

            await require_server(plan.config.model)
        async with tracked(log, plan.run, plan.config.tracking, directory.path):
            if bus == "local":
                from rollbook_services.cli.embedded import train_embedded

                await train_embedded(directory, log, plan)
            else:
                from rollbook_services.cli.distributed import train_on_bus

                await train_on_bus(directory, log, plan, None if bus == "nats" else bus)
    finally:
        await log.close()
