"""One channel over several servers."""

import asyncio

import pytest

from rollbook.errors import RollbookError
from rollbook.processes import free_ports
from rollbook.runtime import rpc
from rollbook.runtime.rpc import open_channel
from tests.support.logs import soon, stays_pending
from tests.support.replicas import eventually, name_server, replica, who_answers
from tests.support.runs import rollbook_here


async def until_answered_by(channel, *names):
    async def only_these():
        return {await who_answers(channel, wait=True) for _ in range(12)} == set(names)

    await eventually(only_these)


async def test_calls_go_in_turn_to_the_ready_replicas_of_a_list():
    async with (
        replica("a") as a,
        replica("b") as b,
        replica("c", ready=False) as c,
        open_channel(f"{a.address}, {b.address.replace('127.0.0.1', 'localhost')},{c.address}") as channel,
    ):
        await until_answered_by(channel, "a", "b")
        assert sorted([await who_answers(channel) for _ in range(6)]) == list("aaabbb")
        assert c.asked.empty()
        await c.context.lifecycle.set_ready(True)
        await a.context.lifecycle.set_ready(False)
        await until_answered_by(channel, "b", "c")


async def test_a_call_waits_for_a_replica_to_be_ready():
    async with replica(ready=False) as only, open_channel(only.address) as channel:
        call = asyncio.create_task(who_answers(channel, wait=True))
        assert await stays_pending(call)
        await only.context.lifecycle.set_ready(True)
        assert await call == "only"


async def test_a_replica_that_drains_answers_the_call_that_it_has_and_gets_no_other():
    async with (
        replica("a") as a,
        replica("b", ready=False) as b,
        open_channel(f"{a.address},{b.address}") as channel,
    ):
        a.released.clear()
        call = asyncio.create_task(who_answers(channel, wait=True))
        await soon(a.asked.get())
        drain = asyncio.create_task(a.context.lifecycle.drain(60))
        assert await stays_pending(drain)
        await b.context.lifecycle.set_ready(True)
        await a.context.lifecycle.set_ready(True)  # Too late.
        a.released.set()
        await soon(drain)
        assert await call == "a"
        await until_answered_by(channel, "b")


def test_a_server_that_stops_under_a_clients_health_watch_prints_nothing(capfd):
    async def call_and_stop():
        async with replica() as only, open_channel(only.address) as channel:
            await who_answers(channel, wait=True)

    for _ in range(30):
        asyncio.run(call_and_stop())
    assert "CancelledError" not in capfd.readouterr().err


async def test_a_name_is_looked_up_again_without_cutting_a_long_call(monkeypatch):
    monkeypatch.setattr(rpc, "CONNECTION_SECONDS", 0.3)
    [port], addresses = free_ports(1), ["127.0.0.1"]
    async with (
        name_server(addresses) as dns,
        replica("a", f"127.0.0.1:{port}") as a,
        replica("b", f"127.0.0.2:{port}") as b,
        open_channel(f"dns://{dns}/samplers.test:{port}") as channel,
    ):
        a.released.clear()
        long_call = asyncio.create_task(who_answers(channel, wait=True))
        await soon(a.asked.get())
        addresses.append("127.0.0.2")
        calls = []

        async def reaches_the_new_one():
            calls.append(asyncio.create_task(who_answers(channel)))
            return not b.asked.empty()

        await eventually(reaches_the_new_one)
        a.released.set()
        assert await long_call == "a"
        assert set(await asyncio.gather(*calls)) == {"a", "b"}


@pytest.mark.parametrize("address", ["localhost", "localhost:0", "localhost:1,", "http://localhost:1"])
def test_a_malformed_address_stops_a_worker_as_it_starts(address):
    with pytest.raises(RollbookError, match="is not HOST:PORT"):
        rollbook_here("serve", "solver", "--port", 0, "--sampler", address)
