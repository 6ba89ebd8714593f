"""Jobs for the verifier, and a real executor process to send them to."""

import asyncio
import sys
from contextlib import asynccontextmanager, suppress

import psutil

from rollbook.runtime.rpc import open_channel
from rollbook.sandbox.profiles import SandboxSettings
from rollbook.v1.services_pb2 import CheckRequest, CheckStreamRequest
from rollbook.v1.services_pb2_grpc import ExecutorServiceStub
from rollbook.v1.task_pb2 import AnswerSubmitted, Task, TaskProposed

IDENTITY = "def f(x):\n    return x"
LOOP = "def f(x):\n    while True:\n        pass"

_SERVE = """
import asyncio, contextlib
from rollbook.runtime.context import Context
from rollbook.runtime.tasks import Interrupted, until_signal
from rollbook_services.executor_sandbox.service import serve
context = Context(listen="127.0.0.1:0", on_listening=lambda address: print(address, flush=True))
with contextlib.suppress(Interrupted):
    asyncio.run(until_signal(serve(context)))
"""


def returning(expression):
    return f"def f(x):\n    return {expression}"


def proposal(program, *inputs, type="", **limits):
    task = Task(type=type, program=program, inputs=inputs)
    return TaskProposed(task=task, profile=SandboxSettings(**limits).to_proto())


def submission(type, program, inputs, outputs, answer, **limits):
    task = Task(type=type, program=program, inputs=inputs, outputs=outputs)
    return AnswerSubmitted(task=task, answer=answer, profile=SandboxSettings(**limits).to_proto())


@asynccontextmanager
async def executor_process(**options):
    """Yields the process and a stub. It leads a process group of its own."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", _SERVE, stdout=asyncio.subprocess.PIPE, start_new_session=True, **options
    )
    try:
        address = (await process.stdout.readline()).decode().strip()
        assert address, "the executor did not start"
        async with open_channel(address) as channel:
            yield process, ExecutorServiceStub(channel)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


async def validate_all(stub, proposals, batch=50):
    checks = [CheckRequest(validate=job) for job in proposals]
    requests = [CheckStreamRequest(checks=checks[at : at + batch]) for at in range(0, len(checks), batch)]
    return [verdict async for response in stub.CheckStream(iter(requests)) for verdict in response.verdicts]


def workers_of(pid):
    """A process's fork servers, then their children."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if "rollbook.sandbox.child.server" in " ".join(process.cmdline()):
                found.append(process)
    return found


async def busy_child(pid):
    """Waits for a child that has been running a program for a while."""
    async with asyncio.timeout(30):
        while True:
            for worker in workers_of(pid):
                with suppress(psutil.Error):
                    if worker.ppid() != pid and worker.cpu_times().user > 0.02:
                        return worker
            await asyncio.sleep(0.005)
