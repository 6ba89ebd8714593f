"""Stopping a run whose search backend is down. Without results the policy would learn not to search."""

from rollbook.outages import FEWEST_FAILURES, outage
from rollbook.recipes.round import Round


def require_no_outage(round: Round) -> None:
    episodes = [outcome.rollout_finished.episode for outcome in round.outcomes.values()]
    sent = sum(episode.calls - episode.broken_calls for episode in episodes)
    if sum(episode.failed_calls for episode in episodes) == sent >= FEWEST_FAILURES:
        raise outage(
            round, f"is not trained on, since all {sent} of its searches failed (see its tool_called events)"
        )
