"""Advantage = (reward - mean) / standard deviation, within a group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Baseline:
    mean: float
    scale: float
    """Zero for a group without signal."""
    rounding: float = 0.0
    """What `mean` lost when it became a float. In a near-tie that is as large as the signal."""

    @classmethod
    def of(cls, rewards: Sequence[float], weights: Sequence[int] | None = None) -> "Baseline":
        """The mean and population standard deviation, with each reward counted `weight` times."""
        pairs = zip(rewards, [1] * len(rewards) if weights is None else weights, strict=True)
        counted = [(reward, weight) for reward, weight in pairs if weight]
        # Tested exactly: the rounded mean of equal rewards can differ from them, and would give noise.
        if len({reward for reward, _ in counted}) <= 1:
            return cls(counted[0][0] if counted else 0.0, 0.0)
        total = sum(weight for _, weight in counted)
        mean = math.fsum(reward * weight for reward, weight in counted) / total
        rounding = math.fsum((reward - mean) * weight for reward, weight in counted) / total
        deviations = [(reward - mean - rounding) * math.sqrt(weight / total) for reward, weight in counted]
        return cls(mean, math.hypot(*deviations), rounding)

    def advantage(self, reward: float) -> float:
        return (reward - self.mean - self.rounding) / self.scale if self.scale else 0.0
