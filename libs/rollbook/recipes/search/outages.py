"""Stopping a run whose search backend or judge is down. Its rollouts would still have rewards."""

from rollbook.errors import RollbookError
from rollbook.recipes.round import Round

FEWEST_FAILURES = 4
"""Fewer than this in a step may be bad luck."""


def require_no_outage(round: Round) -> None:
    """Without results the policy learns not to search. Without verdicts only non-answers are scored."""
    episodes = [outcome.rollout_finished.episode for outcome in round.outcomes.values()]
    sent = sum(episode.calls - episode.broken_calls for episode in episodes)
    if sum(episode.failed_calls for episode in episodes) == sent >= FEWEST_FAILURES:
        raise _outage(round, f"all {sent} of its searches failed (its tool_called events say why)")
    jobs = {decision.id for decision in round.decisions if decision.HasField("judgement_requested")}
    failures = [event for event in round.failures() if jobs.intersection(event.causes)]
    if len(failures) == len(jobs) >= FEWEST_FAILURES:
        raise _outage(round, f"all {len(jobs)} of its judgements failed ({failures[0].job_failed.detail})")


def _outage(round: Round, what: str) -> RollbookError:
    return RollbookError(
        f"step {round.number} is not trained on, since {what}. Fix that, then fork at step {round.number - 1}"
    )
