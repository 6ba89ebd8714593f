import pytest

from tests.support.play import plan_of, play

SMALL = [
    "steps=1",
    "recipe.batch=2",
    "recipe.generated_documents=4",
    "recipe.vote_samples=1",
    "recipe.votes=free",
    "recipe.shortest_phase=5",
    "recipe.longest_phase=20",
]


@pytest.fixture
def play_spy():
    """`vote(deal, voter, request)` and `perform(deal, seat, request)` give a scripted player's replies."""

    async def run(*overrides, vote=None, perform=None, shuffle=None):
        def policy(request):
            parts = request.job.id.split("/")
            deal = request.log["/".join(parts[:3])].game_dealt
            if request.body.role == "detect":
                return vote(deal, int(parts[-1]), request) if vote else f"Vote: {deal.spy}"
            seat = deal.spy if request.body.task_type == "spy" else deal.civilians[request.sample]
            return perform(deal, seat, request) if perform else f"The words of seat {seat}."

        return await play(plan_of("spy-cpu", *SMALL, *overrides), policy, shuffle=shuffle)

    return run
