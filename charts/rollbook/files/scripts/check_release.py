"""`helm test`: the shared services work, they refuse strangers, and every run has started."""

import argparse
import asyncio
import os
import secrets
from collections.abc import Awaitable

import grpc
import httpx
from common import run_script, the_bus, until_recorded

from rollbook.errors import RollbookError
from rollbook.events import RUN_STARTED_ID
from rollbook.runtime.rpc import open_channel
from rollbook.v1.services_pb2 import CheckRequest, CheckResponse
from rollbook.v1.services_pb2_grpc import ExecutorServiceStub
from rollbook.v1.task_pb2 import Task, TaskProposed

CHECK_SECONDS = 240


async def double(executor: str) -> CheckResponse:
    task = Task(program="def f(x): return 2 * x", inputs=["21"])
    request = CheckRequest(validate=TaskProposed(task=task))
    async with open_channel(executor) as channel:
        return await ExecutorServiceStub(channel).Check(request, wait_for_ready=True)


async def runs_a_program(executor: str) -> bool:
    return list((await double(executor)).outputs) == ["42"]


async def refuses_a_wrong_token(executor: str) -> bool:
    os.environ["ROLLBOOK_TOKEN"] = secrets.token_hex(16)
    try:
        await double(executor)
    except grpc.aio.AioRpcError as error:
        return error.code() == grpc.StatusCode.UNAUTHENTICATED
    return False


async def answers_only_with_its_token(dashboard: str) -> bool:
    bearer = {"Authorization": f"Bearer {os.environ['ROLLBOOK_DASHBOARD_TOKEN']}"}
    retrying = httpx.AsyncHTTPTransport(retries=8)
    async with httpx.AsyncClient(base_url=dashboard, timeout=60, transport=retrying) as client:
        replies = [await client.get("/api/runs", headers=headers) for headers in (bearer, {})]
    return [reply.status_code for reply in replies] == [200, 401]


async def has_started(run: str) -> bool:
    async with the_bus() as log:
        await until_recorded(log, run, RUN_STARTED_ID)
    return True


async def expect(claim: str, check: Awaitable[bool]) -> None:
    try:
        if not await asyncio.wait_for(check, CHECK_SECONDS):
            raise RollbookError(f"FAILED: {claim}")
    except (TimeoutError, httpx.HTTPError, grpc.aio.AioRpcError) as error:
        raise RollbookError(f"FAILED: {claim} ({error!r}). See that pod's logs") from None
    print(f"ok: {claim}")


async def main(executor: str, dashboard: str | None, runs: list[str]) -> None:
    async with the_bus():
        print("ok: the bus has its stream")
    await expect("the executor runs a program", runs_a_program(executor))
    await expect("the executor refuses a wrong token", refuses_a_wrong_token(executor))
    if dashboard:
        await expect("the dashboard answers only with its token", answers_only_with_its_token(dashboard))
    for run in runs:
        await expect(f"the game-master has started run {run}", has_started(run))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--executor", required=True)
    parser.add_argument("--dashboard")
    parser.add_argument("runs", nargs="*")
    run_script(main(**vars(parser.parse_args())))
