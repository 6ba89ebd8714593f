"""Samplers without a model, behind the real server, and the certificates and DNS to reach them by."""

import asyncio
import socket
import struct
import subprocess
from contextlib import asynccontextmanager

from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from rollbook.events import new_event
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import serving
from rollbook.v1.rollout_pb2 import Completion, RolloutsRequested
from rollbook.v1.services_pb2 import EncodeResponse, SampleRequest, SampleResponse
from rollbook.v1.services_pb2_grpc import (
    SamplerServiceServicer,
    SamplerServiceStub,
    add_SamplerServiceServicer_to_server,
)

TOKEN = "made-up-token-0123456789"


class Replica(SamplerServiceServicer):
    """Answers with its own name, once `released` is set."""

    def __init__(self, name, listen):
        self.name = name
        self.context = Context(listen, on_listening=lambda address: setattr(self, "address", address))
        self.asked = asyncio.Queue()
        self.released = asyncio.Event()
        self.released.set()

    async def Encode(self, request, call):
        return EncodeResponse(prompt_ids=[1])

    async def Sample(self, request, call):
        self.asked.put_nowait(request)
        await self.released.wait()
        return SampleResponse(completions=[Completion(text=self.name) for _ in request.samples or [0]])


@asynccontextmanager
async def replica(name="only", listen="127.0.0.1:0", **options):
    sampler = Replica(name, listen)
    async with serving(
        sampler.context, "SamplerService", add_SamplerServiceServicer_to_server, sampler, **options
    ):
        yield sampler


async def who_answers(channel, wait=False):
    reply = await SamplerServiceStub(channel).Sample(SampleRequest(), wait_for_ready=wait, timeout=30)
    return reply.completions[0].text


async def is_serving(channel, check=""):
    reply = await HealthStub(channel).Check(
        HealthCheckRequest(service=check), wait_for_ready=True, timeout=60
    )
    return reply.status == HealthCheckResponse.SERVING


async def eventually(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.01)


def solver_job(id):
    return new_event("run", id, "game-master", RolloutsRequested(samples=1), queue="solver")


def certificate(folder, name):
    """The paths of a self-signed certificate and of its key."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return str(cert), str(key)


@asynccontextmanager
async def name_server(addresses):
    """Gives its HOST:PORT. Every name has the IPv4 addresses that are in the list when it is asked."""

    class Protocol(asyncio.DatagramProtocol):
        def datagram_received(self, query, sender):
            question = query[12 : query.index(b"\0", 12) + 5]
            found = addresses if question.endswith(b"\0\1\0\1") else []
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            records = [struct.pack("!3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(ip) for ip in found]
            transport.sendto(b"".join([header, question, *records]), sender)

    loop = asyncio.get_running_loop()
    transport, _ = await loop.create_datagram_endpoint(Protocol, local_addr=("127.0.0.1", 0))
    try:
        yield f"127.0.0.1:{transport.get_extra_info('sockname')[1]}"
    finally:
        transport.close()
