"""What the spy experiments share: real games on held-out documents, and intervals."""

import random
from dataclasses import dataclass
from statistics import StatisticsError, correlation, fmean

from rollbook import events
from rollbook.evaluation.benchmarks.rouge import rouge_l
from rollbook.recipes.round import Round, together
from rollbook.recipes.spy.game import play_game
from rollbook.recipes.spy.prompts import shown
from rollbook.v1.rollout_pb2 import RolloutFinished
from rollbook.v1.task_pb2 import SandboxProfile

HELD_OUT_SEED = 1_000_003
RESAMPLES = 1000


@dataclass(frozen=True)
class Result:
    """One game. Its votes and outputs depend on each other, so intervals resample whole games."""

    accuracy: float
    abstention: float
    civilian_rouge: float
    spy_rouge: float
    seats: list[tuple[float, float]]
    """The votes that each player received, and the ROUGE-L of its output."""


def play_held_out(engine, chat, settings, documents):
    """`documents` are (text, references). Every model gets the same seats, masks and random streams."""
    round = Round("held-out", 1, HELD_OUT_SEED, 0, SandboxProfile())
    plays = together(
        play_game(round, f"game/{index}", {"text": text, "source": "", "cut_chars": 0}, "", settings)
        for index, (text, _) in enumerate(documents)
    )
    try:
        while True:
            next(plays)
            _answer_jobs(round, engine, chat)
    except StopIteration as end:
        games = end.value
    return [
        _result(game, references, settings) for game, (_, references) in zip(games, documents, strict=True)
    ]


def _answer_jobs(round, engine, chat):
    jobs = [job for job in round.decisions if job.queue and events.outcome_ids(job)[0] not in round.outcomes]
    for key, job in enumerate(jobs):
        request = job.rollouts_requested
        engine.submit(key, chat.encode(request.prompt)[0], request.sampling, range(request.samples))
    while not engine.idle:
        for key, completions in engine.step():
            for id, completion in zip(events.outcome_ids(jobs[key]), completions, strict=True):
                body = RolloutFinished(completion=completion)
                round.outcomes[id] = events.new_event("held-out", id, events.SOLVER, body)


def _result(game, references, settings):
    spy, tally = game.dealt.game_dealt.spy, game.tally(settings.vote_samples)
    rouge = {
        seat: 100 * max(rouge_l(shown(rollout.rollout_finished.completion.text), one) for one in references)
        for seat, rollout in game.performances.items()
    }
    outcomes = [vote.cast.vote_cast.outcome for vote in game.votes]
    return Result(
        accuracy=100 * fmean(outcome == "spy" for outcome in outcomes),
        abstention=100 * fmean(outcome == "abstained" for outcome in outcomes),
        civilian_rouge=fmean(score for seat, score in rouge.items() if seat != spy),
        spy_rouge=rouge[spy],
        seats=[(tally[seat], rouge[seat]) for seat in rouge],
    )


def with_interval(items, statistic=fmean):
    """The statistic and its 95% percentile bootstrap interval, in words."""
    draws = random.Random(0)
    try:
        values = sorted(statistic(draws.choices(items, k=len(items))) for _ in range(RESAMPLES))
    except StatisticsError:
        return "undefined"
    return f"{statistic(items):.2f} [{values[RESAMPLES // 40]:.2f}, {values[-1 - RESAMPLES // 40]:.2f}]"


def votes_against_rouge(results):
    """Pearson's r within games. It is negative if better outputs draw fewer votes."""
    centred = []
    for result in results:
        votes, rouge = (fmean(column) for column in zip(*result.seats, strict=True))
        centred += [(m - votes, score - rouge) for m, score in result.seats]
    return correlation(*zip(*centred, strict=True))


def report(title, results, before=None):
    print(f"{title}, {len(results)} held-out games")
    for name in ("accuracy", "abstention", "civilian_rouge", "spy_rouge"):
        line = f"  {name:15} {with_interval([getattr(result, name) for result in results])}"
        for label, earlier in (before or {}).items():
            changes = [
                getattr(new, name) - getattr(old, name) for new, old in zip(results, earlier, strict=True)
            ]
            line += f"   since {label}: {with_interval(changes)}"
        print(line)
    print(f"  r(votes, ROUGE-L) {with_interval(results, votes_against_rouge)}", flush=True)
