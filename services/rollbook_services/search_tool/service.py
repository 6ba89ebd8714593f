"""Consumes and emits nothing: the solver calls it, and records what it answered."""

import grpc

from rollbook.runtime.context import Context
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.runtime.tasks import forever
from rollbook.search.backends import Search, open_search
from rollbook.search.query import SearchUnavailableError
from rollbook.v1.search_pb2 import SearchRequest, SearchResponse
from rollbook.v1.search_pb2_grpc import add_SearchServiceServicer_to_server


class SearchTool:
    def __init__(self, search: Search) -> None:
        self._search = search

    async def Search(self, request: SearchRequest, call: Call) -> SearchResponse:
        async with errors_as_status(call):
            try:
                return SearchResponse(hits=await self._search(request.query, request.limit))
            except SearchUnavailableError as error:
                failure = str(error)
        # Outside the block, which would turn this status into INTERNAL.
        return await call.abort(grpc.StatusCode.UNAVAILABLE, failure)


async def serve(context: Context) -> None:
    assert context.plan
    async with (
        open_search(context.plan.config.search) as search,
        serving(context, "SearchService", add_SearchServiceServicer_to_server, SearchTool(search)),
    ):
        await forever()
