"""Finding a server among several, and TLS."""

import asyncio
import socket

import pytest

from rollbook.errors import BusUnreachableError, RollbookError
from rollbook.log.jetstream import JetStreamLog
from rollbook.log.nats_address import Server, bus_and_run, servers_in, with_credentials, without_credentials
from tests.support.buses import servers
from tests.support.logs import note, read_all, soon, stays_pending
from tests.support.replicas import certificate


@pytest.mark.parametrize(
    "url",
    ["tls://me:p,@ss@a:1,b", "tls://me:p,@ss@a:1, b", "tls://me:p,@ss@a:1,tls://me:p,@ss@b"],
)
def test_a_url_names_several_servers_and_a_run(url):
    assert servers_in(url) == [Server("tls://", "me:p,@ss@", "a:1"), Server("tls://", "me:p,@ss@", "b")]
    assert without_credentials(url) == "tls://a:1,b"
    assert bus_and_run(f"{url}/demo/") == (url, "demo")
    assert bus_and_run(url) == (url, "")


@pytest.mark.parametrize(
    ("url", "dialled"),
    [
        ("tls://A:4222,b:2", "tls://me:secret@A:4222,tls://me:secret@b:2"),
        ("tls://a,c", "tls://me:secret@a,tls://c"),
        ("tls://you:own@a", "tls://you:own@a"),
        ("tls://a:2", "tls://a:2"),
        ("tls://a:x", "tls://a:x"),
        ("nats://a", "nats://a"),
    ],
)
def test_the_environments_credentials_go_to_its_own_servers_alone(url, dialled, monkeypatch):
    monkeypatch.setenv("ROLLBOOK_BUS", "tls://me:secret@a,b:2")
    assert with_credentials(url) == dialled


async def test_dead_servers_and_addresses_are_passed_over(server, closing, monkeypatch):
    port, resolve = int(server.url.rpartition(":")[2]), socket.getaddrinfo
    with socket.socket() as unheard, socket.socket() as unheard_too:
        unheard.bind(("127.0.0.1", 0))
        unheard_too.bind(("127.0.0.2", port))

        def find(host, *args, **options):
            ips = {"pods": ["127.0.0.2", "127.0.0.1"], "gone": []}.get(host, [host])
            if not ips:
                raise socket.gaierror
            return [found for ip in ips for found in resolve(ip, *args, **options)]

        monkeypatch.setattr(socket, "getaddrinfo", find)
        log = closing(
            await JetStreamLog.connect(f"nats://gone,127.0.0.1:{unheard.getsockname()[1]},pods:{port}")
        )
        stored = await log.append([note("a")])
        server.start()
        assert await read_all(log) == stored


async def test_a_server_that_is_still_starting_can_be_waited_for(server, closing):
    server.kill()
    connecting = asyncio.create_task(JetStreamLog.connect(server.url, start_wait=60))
    assert await stays_pending(connecting)
    server.start()
    assert await closing(await soon(connecting)).runs() == []


async def test_tls_checks_the_server_and_presents_the_client(tmp_path, closing, monkeypatch):
    (cert, key), (client_cert, client_key) = (
        certificate(tmp_path, "localhost"),
        certificate(tmp_path, "client"),
    )
    tls = {"cert_file": cert, "key_file": key, "ca_file": client_cert, "verify": True, "timeout": 30}
    with servers(tmp_path / "nats", tls=tls) as bus:
        by_address = bus.url().replace("nats://", "tls://")
        url = by_address.replace("127.0.0.1", "localhost")
        with pytest.raises(BusUnreachableError, match=r"not trusted.*ROLLBOOK_NATS_CA"):
            await JetStreamLog.connect(url)
        monkeypatch.setenv("ROLLBOOK_NATS_CA", cert)
        with pytest.raises(BusUnreachableError, match="ROLLBOOK_NATS_CERT"):
            await JetStreamLog.connect(url)
        monkeypatch.setenv("ROLLBOOK_NATS_CERT", client_cert)
        with pytest.raises(RollbookError, match="cannot load the bus's TLS files"):
            await JetStreamLog.connect(url)
        monkeypatch.setenv("ROLLBOOK_NATS_KEY", client_key)
        with pytest.raises(BusUnreachableError, match=r"not trusted.*mismatch"):
            await JetStreamLog.connect(by_address)
        log = closing(await JetStreamLog.connect(url))
        assert await log.append([note("a", "big" * 400_000)]) == await read_all(log)


async def test_a_tls_url_never_falls_back_to_plain_text(server):
    with pytest.raises(BusUnreachableError, match="offers no TLS"):
        await JetStreamLog.connect(server.url.replace("nats://", "tls://"))
