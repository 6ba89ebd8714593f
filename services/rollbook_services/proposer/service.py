"""Consumes: rollouts_requested in the proposer's role. Emits: rollout_finished."""

from rollbook.events import PROPOSER
from rollbook.runtime.context import Context
from rollbook.runtime.episodes import Player
from rollbook.runtime.rpc import Call, errors_as_status, serving
from rollbook.v1.services_pb2 import ProposeRequest, ProposeResponse
from rollbook.v1.services_pb2_grpc import add_ProposerServiceServicer_to_server


class Proposer(Player):
    async def Propose(self, request: ProposeRequest, call: Call) -> ProposeResponse:
        async with errors_as_status(call):
            return ProposeResponse(rollouts=await self.answer_call(request.run, request.job))


async def serve(context: Context) -> None:
    proposer = Proposer(context)
    async with serving(context, "ProposerService", add_ProposerServiceServicer_to_server, proposer):
        await proposer.work(PROPOSER)
