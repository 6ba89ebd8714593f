"""Signals to a solver process on NATS, while its sampler holds a job up."""

import asyncio
import signal
from contextlib import AsyncExitStack, aclosing
from types import SimpleNamespace

import grpc
import pytest

from rollbook.log.jetstream import JetStreamLog
from rollbook.log.nats_server import LocalNatsServer
from rollbook.processes import free_ports
from tests.support.logs import soon, stays_pending
from tests.support.replicas import eventually, is_serving, replica, solver_job
from tests.support.runs import finish, start

_PROBE_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]


@pytest.fixture
async def bus(tmp_path):
    with LocalNatsServer(tmp_path / "nats", fsync=False) as server:
        # So long, that only a job which was handed back can come again within a test.
        log = await JetStreamLog.connect(server.url, ack_wait=600)
        yield SimpleNamespace(url=server.url, log=log)
        await log.close()


@pytest.fixture
async def serve(bus):
    """Starts a service, and gives its process and a channel to its health port."""
    async with AsyncExitStack() as cleanup:

        async def serve(*args):
            [port] = free_ports(1)
            process = start("serve", *args, "--port", 0, "--health-port", port, "--bus", bus.url)
            cleanup.callback(process.kill)
            probe = await cleanup.enter_async_context(
                grpc.aio.insecure_channel(f"127.0.0.1:{port}", _PROBE_OPTIONS)
            )
            return process, probe

        yield serve


@pytest.fixture
async def busy_solver(bus, serve):
    async with replica() as sampler:

        async def busy_solver(drain_seconds):
            sampler.released.clear()
            await bus.log.append([solver_job("first")])
            process, probe = await serve(
                "solver", "--sampler", sampler.address, "--drain-seconds", drain_seconds
            )
            await soon(sampler.asked.get())
            assert await is_serving(probe)
            return process, probe, sampler

        yield busy_solver


async def until_draining(probe):
    async def unready():
        return not await is_serving(probe)

    await eventually(unready)
    assert await is_serving(probe, "liveness")


async def next_job(log):
    async with aclosing(log.consume("solver", capacity=1)) as deliveries:
        return (await soon(anext(deliveries))).event.id


async def test_sigterm_finishes_the_job_in_flight_and_takes_no_other(bus, busy_solver):
    process, probe, sampler = await busy_solver(600)
    process.terminate()
    await until_draining(probe)
    await bus.log.append([solver_job("second")])
    assert await stays_pending(asked := asyncio.create_task(sampler.asked.get()))
    assert await next_job(bus.log) == "second"
    sampler.released.set()
    await asyncio.to_thread(finish, process)
    assert asked.cancel()
    outcomes = await bus.log.get("run", "solver", ["first/0", "second/0"])
    assert list(outcomes) == ["first/0"] and outcomes["first/0"].HasField("rollout_finished")


@pytest.mark.parametrize(
    ("drain_seconds", "signals"),
    [(0.2, [signal.SIGTERM]), (600, [signal.SIGINT]), (600, [signal.SIGTERM, signal.SIGTERM])],
)
async def test_a_job_that_is_not_finished_in_time_is_handed_back(bus, busy_solver, drain_seconds, signals):
    process, probe, _ = await busy_solver(drain_seconds)
    process.send_signal(signals[0])
    for number in signals[1:]:
        await until_draining(probe)
        process.send_signal(number)
    assert "Traceback" not in await asyncio.to_thread(finish, process)
    assert not await bus.log.get("run", "solver", ["first/0"])
    assert await next_job(bus.log) == "first"


async def test_a_service_that_waits_for_its_run_is_alive_and_not_ready(serve, tmp_path):
    process, probe = await serve("game-master", "--run", "later", "--artifacts", tmp_path)
    assert await is_serving(probe, "liveness") and not await is_serving(probe)
    process.terminate()
    await asyncio.to_thread(finish, process)
