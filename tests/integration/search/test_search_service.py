import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest

from rollbook.config import load_config
from rollbook.plan import Plan
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import open_channel
from rollbook.runtime.tasks import cancel_all, first_to_end
from rollbook.v1.search_pb2 import SearchRequest
from rollbook.v1.search_pb2_grpc import SearchServiceStub
from rollbook_services.search_tool.service import serve


@asynccontextmanager
async def search_tool(*overrides):
    addresses = asyncio.Queue()
    plan = Plan("run", load_config("azr-cpu", overrides))
    service = asyncio.create_task(serve(Context("127.0.0.1:0", plan=plan, on_listening=addresses.put_nowait)))

    async def its_failure():
        await asyncio.shield(service)

    try:
        async with open_channel(await first_to_end(addresses.get(), its_failure())) as channel:
            yield lambda query, limit=0: SearchServiceStub(channel).Search(
                SearchRequest(query=query, limit=limit)
            )
    finally:
        await cancel_all([service])


async def status_of(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value.code()


async def test_limits_on_results_and_queries(indexed):
    async with search_tool(f"search.index={indexed({f't{n}': 'word' for n in range(12)})}") as search:
        assert [len((await search("word", limit)).hits) for limit in (0, 3, 99)] == [10, 3, 10]
        assert not (await search("語" * 250)).hits
        for query in ("", " \n", "x" * 251):
            assert await status_of(search(query)) == grpc.StatusCode.INVALID_ARGUMENT


async def test_a_failed_backend_is_not_an_empty_result(stand_in):
    stand_in.replies[:] = [(500, b"", {}), (200, {"results": []}, {})]
    web = ("search.backend=searxng", f"search.url={stand_in.url}", "search.requests_per_second=1000")
    async with search_tool(*web, "search.retries=0") as search:
        assert await status_of(search("word")) == grpc.StatusCode.UNAVAILABLE
        assert not (await search("word")).hits
