"""Consumes: rollouts_requested and transcript_requested.

Emits: rollout_finished, and before it an episode's turn_sampled and tool_called.
"""

from collections.abc import Sequence

from rollbook.errors import BadRequestError
from rollbook.events import EXAMPLE, SOLVER
from rollbook.runtime.context import Context
from rollbook.runtime.episodes import Player, blank_rollout
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.runtime.tasks import gather_or_cancel
from rollbook.search_web import SCHEMA
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import RolloutFinished, RolloutsRequested
from rollbook.v1.services_pb2 import SolveRequest, SolveResponse
from rollbook.v1.services_pb2_grpc import add_SolverServiceServicer_to_server
from rollbook_services.solver.episode import Episode, Group
from rollbook_services.solver.journal import Journal
from rollbook_services.solver.searching import Searcher


class Solver(Player):
    async def Solve(self, request: SolveRequest, call: Call) -> SolveResponse:
        async with errors_as_status(call):
            if request.job.HasField("search") and not request.job.prompt.tools:
                request.job.prompt.tools.append(SCHEMA)
            return SolveResponse(rollouts=await self.answer_call(request.run, request.job))

    async def handle(self, job: Event, missing: list[int]) -> list[RolloutFinished]:
        if not job.HasField("transcript_requested"):
            return await super().handle(job, missing)
        rollout = await self.sampler(job.run, job).encode_transcript(job.transcript_requested.conversation)
        rollout.role, rollout.task_type = EXAMPLE, job.transcript_requested.task_type
        return [rollout]

    async def play(
        self, run: str, request: RolloutsRequested, samples: Sequence[int], job: Event | None
    ) -> list[RolloutFinished]:
        if not request.HasField("search"):
            return await super().play(run, request, samples, job)
        sampler = self.sampler(run, job)
        prompt = await sampler.encode(request.prompt)
        if not prompt.HasField("call_format"):
            raise BadRequestError("an episode with searches needs the search tool's schema in prompt.tools")
        searcher = Searcher(self.channel(self.context.search_tool, run), wait=job is not None)
        group = Group(request, prompt, sampler, searcher, Journal(self.context.log, job))
        first_turns = await group.take_turn(0, prompt.prompt_ids, samples)
        return await gather_or_cancel(
            Episode(group, blank_rollout(request, prompt, sample)).play(turn)
            for sample, turn in zip(samples, first_turns, strict=True)
        )


async def serve(context: Context) -> None:
    solver = Solver(context)
    async with serving(context, "SolverService", add_SolverServiceServicer_to_server, solver):
        await solver.work(SOLVER)
