"""The gated reward and its two anchored penalties, to be read beside the article.

R = base * s - lambda_tool * pen_tool - lambda_length * pen_length
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean

from rollbook.recipes.search.settings import SearchRecipeSettings

RULE = "base * s - lambda_tool * pen_tool - lambda_length * pen_length"


@dataclass(frozen=True, slots=True)
class Outcome:
    base: int
    """1 for a right answer, or when every rubric passes."""
    s: float
    """The probability that it is preferred to its reference."""
    calls: int
    """Tool calls, less those that the backend failed."""
    length: int
    reference_length: int
    replied: bool = True
    """False if the episode was cut off, or said nothing to the user."""

    @property
    def preferred_winner(self) -> bool:
        return self.base == 1 and self.s >= 0.5


def draw_call_anchor(group: Sequence[Outcome], random: Random) -> int | None:
    """b, one draw for the group. There is none without a winner."""
    calls = [outcome.calls for outcome in group if outcome.base]
    return random.randint(min(calls), math.ceil(fmean(calls))) if calls else None


def gated_rewards(
    group: Sequence[Outcome], anchor: int | None, settings: SearchRecipeSettings
) -> list[tuple[float, dict[str, float]]]:
    """Each rollout's reward, and the terms that it came from."""
    lengths: dict[bool, list[int]] = {}
    for outcome in group:
        lengths.setdefault(outcome.preferred_winner, []).append(outcome.reference_length)
    length_anchors = {preferred: fmean(peers) for preferred, peers in lengths.items()}
    longest = max(map(max, lengths.values()), default=0)
    rewards = []
    for outcome in group:
        pen_tool = _tool_penalty(outcome, anchor, settings)
        length_anchor = length_anchors[outcome.preferred_winner]
        pen_length = _length_penalty(outcome, length_anchor, longest)
        reward = (
            outcome.base * outcome.s - settings.lambda_tool * pen_tool - settings.lambda_length * pen_length
        )
        terms = {
            "base": outcome.base,
            "s": outcome.s,
            "calls": outcome.calls,
            "pen_tool": pen_tool,
            "length": outcome.length,
            "length_anchor": length_anchor,
            "longest_reference": longest,
            "pen_length": pen_length,
        }
        rewards.append((reward, terms if anchor is None else terms | {"call_anchor": anchor}))
    return rewards


def _tool_penalty(outcome: Outcome, anchor: int | None, settings: SearchRecipeSettings) -> float:
    if anchor is None:
        return 0.0
    excess = _saturating(outcome.calls - anchor)
    return settings.alpha_win * excess if outcome.base else settings.alpha_lose * excess + settings.beta_lose


def _length_penalty(outcome: Outcome, anchor: float, longest: int) -> float:
    """A preferred winner pays for being long, and any other rollout for being short."""
    # Beside a reference that was cut off too, giving no reply would otherwise be the cheapest way to lose.
    if outcome.length > longest or not outcome.replied:
        return 1.0
    return _saturating(
        outcome.length / anchor - 1 if outcome.preferred_winner else anchor / outcome.length - 1
    )


def _saturating(excess: float) -> float:
    # Rounded, since exp's last bit differs between maths libraries and a replay must match anywhere.
    return round(1 - math.exp(-max(0, excess)), 10)
