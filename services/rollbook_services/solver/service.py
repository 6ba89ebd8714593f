"""Consumes: rollouts_requested in the solver's role. Emits: rollout_finished."""

from rollbook.events import SOLVER
from rollbook.runtime.context import Context
from rollbook.runtime.episodes import Player
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.v1.services_pb2 import SolveRequest, SolveResponse
from rollbook.v1.services_pb2_grpc import add_SolverServiceServicer_to_server


class Solver(Player):
    async def Solve(self, request: SolveRequest, call: Call) -> SolveResponse:
        async with errors_as_status(call):
            return SolveResponse(rollouts=await self.answer_call(request.run, request.job))


async def serve(context: Context) -> None:
    solver = Solver(context)
    async with serving(context, "SolverService", add_SolverServiceServicer_to_server, solver):
        await solver.work(SOLVER)
