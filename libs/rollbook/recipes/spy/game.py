"""One game: deal, perform, vote."""

from collections import Counter
from dataclasses import dataclass

from rollbook.events import round_id
from rollbook.recipes.recipe import Row
from rollbook.recipes.round import Play, Round
from rollbook.recipes.spy.prompts import ABSTAIN, performing_prompt, read_vote, voting_prompt, voting_sampling
from rollbook.recipes.spy.settings import SpySettings
from rollbook.recipes.spy.tasks import Task, find_task
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import Sampling
from rollbook.v1.spy_pb2 import GameDealt, VoteCast

PERFORM, DETECT = "perform", "detect"
SPY, CIVILIAN = "spy", "civilian"


@dataclass(frozen=True)
class Vote:
    rollout: Event
    cast: Event


@dataclass(frozen=True)
class Game:
    dealt: Event
    performances: dict[int, Event]
    """By seat. Empty if one of them failed: such a game has no vote."""
    votes: list[Vote]
    whole: bool
    """Whether every job succeeded. Otherwise the tally is not known."""

    def tally(self, vote_samples: int) -> dict[int, float]:
        """The votes that each seat received. Abstentions and invalid votes count for nobody."""
        counts = Counter(vote.cast.vote_cast.suspect for vote in self.votes)
        return {seat: counts[seat] / vote_samples for seat in self.performances}


def play_game(round: Round, name: str, document: Row, phase: str, settings: SpySettings) -> Play[Game]:
    task = find_task(settings.task)
    dealt = _deal(round, name, task, document, phase, settings)
    deal = dealt.game_dealt

    sampling = Sampling(max_tokens=settings.performance_tokens, temperature=settings.temperature)
    jobs = [
        round.sample(
            f"{name}/{side}",
            performing_prompt(task, input),
            sampling,
            samples,
            role=PERFORM,
            task_type=side,
            causes=[dealt.id],
        )
        for side, input, samples in ((SPY, deal.spy_input, 1), (CIVILIAN, deal.input, len(deal.civilians)))
    ]
    yield
    rollouts = [rollout for job in jobs for rollout in job.rollouts]
    if len(rollouts) < settings.players:
        return Game(dealt, {}, [], whole=False)
    by_seat = dict(zip([deal.spy, *deal.civilians], rollouts, strict=True))
    performances = {seat: by_seat[seat] for seat in sorted(by_seat)}

    outputs = [rollout.rollout_finished.completion.text for rollout in performances.values()]
    ballots = {
        voter: round.sample(
            f"{name}/voter/{voter}",
            voting_prompt(
                task, deal.spy_input if voter == deal.spy else deal.input, outputs, voter, settings
            ),
            voting_sampling(voter, settings),
            settings.vote_samples,
            role=DETECT,
            causes=[rollout.id for rollout in performances.values()],
        )
        for voter in performances
        if voter != deal.spy or settings.spy_votes
    }
    yield
    votes = [
        _cast(round, dealt, voter, rollout, settings)
        for voter, job in ballots.items()
        for rollout in job.rollouts
    ]
    return Game(dealt, performances, votes, whole=len(votes) == len(ballots) * settings.vote_samples)


def _deal(round: Round, name: str, task: Task, document: Row, phase: str, settings: SpySettings) -> Event:
    spy, *civilians = round.random(f"{name}/seats").sample(range(1, settings.players + 1), settings.players)
    seen, hidden = task.degrade(document["text"], settings.mask or task.mask, round.random(f"{name}/mask"))
    deal = GameDealt(
        task=settings.task,
        source=document["source"],
        input=document["text"],
        spy_input=seen,
        hidden=hidden,
        spy=spy,
        civilians=civilians,
        phase=phase,
        cut_chars=document["cut_chars"],
    )
    return round.record(f"{round.number}/{name}", deal, [round_id(round.number)])


def _cast(round: Round, dealt: Event, voter: int, rollout: Event, settings: SpySettings) -> Vote:
    spy = dealt.game_dealt.spy
    suspect = read_vote(rollout.rollout_finished.completion.text, voter, settings)
    outcome = {None: "invalid", ABSTAIN: "abstained", spy: SPY}.get(suspect, CIVILIAN)
    body = VoteCast(voter=voter, outcome=outcome, suspect=suspect or ABSTAIN, by_spy=voter == spy)
    return Vote(rollout, round.record(f"{rollout.id}/vote", body, [rollout.id, dealt.id]))
