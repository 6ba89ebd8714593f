"""Consumes: comparison_requested. Emits: preference_scored."""

from google.protobuf.message import Message

from rollbook.events import PREFERENCE_RM
from rollbook.preference.comparer import Comparer, open_comparer
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.runtime.same_model import SameModel
from rollbook.runtime.worker import work
from rollbook.v1.events_pb2 import Event
from rollbook.v1.judging_pb2 import CompareRequest, CompareResponse
from rollbook.v1.judging_pb2_grpc import add_PreferenceServiceServicer_to_server

JOBS_AT_ONCE = 64


class PreferenceRm:
    def __init__(self, comparer: Comparer, same_model: SameModel) -> None:
        self._comparer = comparer
        self._same_model = same_model

    async def Compare(self, request: CompareRequest, call: Call) -> CompareResponse:
        async with errors_as_status(call):
            return CompareResponse(score=await self._comparer.compare(request.job))

    async def handle(self, job: Event, missing: list[int]) -> list[Message]:
        await self._same_model.require(job.run)
        return [await self._comparer.compare(job.comparison_requested)]


async def serve(context: Context) -> None:
    assert context.plan
    async with open_comparer(context.plan.config.preference) as comparer:
        service = PreferenceRm(comparer, SameModel(context, "preference"))
        async with serving(context, "PreferenceService", add_PreferenceServiceServicer_to_server, service):
            await work(context, PREFERENCE_RM, service.handle, capacity=JOBS_AT_ONCE)
