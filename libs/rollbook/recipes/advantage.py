"""Advantage = (reward - mean) / standard deviation, within a group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Baseline:
    mean: float
    scale: float
    """Zero for a group without signal."""

    @classmethod
    def of(cls, rewards: Sequence[float], weights: Sequence[int] | None = None) -> "Baseline":
        """The mean and population standard deviation, with each reward counted `weight` times."""
        # Tested exactly: the rounded mean of equal rewards can differ from them, and would give noise.
        if len(set(rewards)) <= 1:
            return cls(rewards[0] if rewards else 0.0, 0.0)
        counted = list(zip(rewards, weights or [1] * len(rewards), strict=True))
        total = sum(weight for _, weight in counted) or 1
        mean = math.fsum(reward * weight for reward, weight in counted) / total
        variance = math.fsum((reward - mean) * (reward - mean) * weight for reward, weight in counted) / total
        return cls(mean, math.sqrt(variance))

    def advantage(self, reward: float) -> float:
        return (reward - self.mean) / self.scale if self.scale else 0.0
