"""Consumes: judgement_requested. Emits: rubric_judged."""

from google.protobuf.message import Message

from rollbook.events import RUBRIC_JUDGE
from rollbook.judging.chat_model import open_chat_model
from rollbook.judging.judge import Judge
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.runtime.same_model import SameModel
from rollbook.runtime.worker import work
from rollbook.v1.events_pb2 import Event
from rollbook.v1.judging_pb2 import JudgeRequest, JudgeResponse
from rollbook.v1.judging_pb2_grpc import add_RubricJudgeServiceServicer_to_server

JOBS_AT_ONCE = 64


class RubricJudge:
    def __init__(self, judge: Judge, same_model: SameModel) -> None:
        self._judge = judge
        self._same_model = same_model

    async def Judge(self, request: JudgeRequest, call: Call) -> JudgeResponse:
        async with errors_as_status(call):
            return JudgeResponse(judgement=await self._judge.judge(request.job))

    async def handle(self, job: Event, missing: list[int]) -> list[Message]:
        await self._same_model.require(job.run)
        return [await self._judge.judge(job.judgement_requested)]


async def serve(context: Context) -> None:
    assert context.plan
    settings = context.plan.config.judge
    async with open_chat_model(settings) as model:
        judge = RubricJudge(Judge(model, settings), SameModel(context, "judge"))
        async with serving(context, "RubricJudgeService", add_RubricJudgeServiceServicer_to_server, judge):
            await work(context, RUBRIC_JUDGE, judge.handle, capacity=max(JOBS_AT_ONCE, settings.concurrency))
