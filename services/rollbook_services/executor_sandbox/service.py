"""Consumes: task_proposed, answer_submitted and grading_requested.

Emits: task_validated, task_rejected, answer_verified and answer_graded.
"""

from collections.abc import AsyncIterator
from contextlib import aclosing

from google.protobuf.message import Message

from rollbook.errors import BadRequestError
from rollbook.evaluation.grading import Grader
from rollbook.events import EXECUTOR
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.runtime.worker import work
from rollbook.sandbox.ordered import map_in_order
from rollbook.sandbox.verifier import Verifier
from rollbook.v1.events_pb2 import Event
from rollbook.v1.services_pb2 import CheckRequest, CheckResponse, CheckStreamRequest, CheckStreamResponse
from rollbook.v1.services_pb2_grpc import add_ExecutorServiceServicer_to_server
from rollbook.v1.task_pb2 import AnswerVerified, TaskRejected, TaskValidated


class Executor:
    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self._grader = Grader(verifier)

    async def Check(self, request: CheckRequest, call: Call) -> CheckResponse:
        async with errors_as_status(call):
            return await self._check(request)

    async def CheckStream(
        self, requests: AsyncIterator[CheckStreamRequest], call: Call
    ) -> AsyncIterator[CheckStreamResponse]:
        """One response for each request. Checks overlap within a request and between requests."""

        async def checks() -> AsyncIterator[CheckRequest | None]:
            async for request in requests:
                for check in request.checks:
                    yield check
                yield None  # the end of a request

        async def verdict_of(check: CheckRequest | None) -> CheckResponse | None:
            return None if check is None else await self._check(check)

        verdicts = map_in_order(verdict_of, checks(), self._verifier.window)
        async with errors_as_status(call), aclosing(verdicts):
            response = CheckStreamResponse()
            async for verdict in verdicts:
                if verdict is None:
                    yield response
                    response = CheckStreamResponse()
                else:
                    response.verdicts.append(verdict)

    async def handle(self, job: Event, missing: list[int]) -> list[Message]:
        if job.HasField("grading_requested"):
            return [await self._grader.grade(job.grading_requested)]
        if job.HasField("answer_submitted"):
            verdict = await self._verifier.verify(job.answer_submitted)
            return [AnswerVerified(ok=verdict.ok, reason=verdict.reason, detail=verdict.detail)]
        verdict = await self._verifier.validate(job.task_proposed)
        if not verdict.ok:
            return [TaskRejected(reason=verdict.reason, detail=verdict.detail)]
        validated = TaskValidated(task=job.task_proposed.task)
        validated.task.outputs[:] = verdict.outputs
        return [validated]

    async def _check(self, request: CheckRequest) -> CheckResponse:
        if request.HasField("validate"):
            return await self._verifier.validate(request.validate)
        if request.HasField("verify"):
            return await self._verifier.verify(request.verify)
        raise BadRequestError("set either validate or verify")


async def serve(context: Context) -> None:
    async with Verifier() as verifier:
        executor = Executor(verifier)
        async with serving(context, "ExecutorService", add_ExecutorServiceServicer_to_server, executor):
            await work(context, EXECUTOR, executor.handle, capacity=16 * verifier.pool.size)
