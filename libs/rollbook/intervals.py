"""Confidence intervals for measured shares, mean scores and paired differences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """The 95% Wilson score interval. With no trials, anything is possible."""
    if not 0 <= successes <= trials:
        raise ValueError(f"{successes} successes cannot come from {trials} trials")
    if not trials:
        return 0.0, 1.0
    centre = successes + _Z**2 / 2
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    scale = trials + _Z**2
    low = (centre - spread) / scale if successes else 0.0
    high = (centre + spread) / scale if successes < trials else 1.0
    return low, high


@dataclass(frozen=True)
class Share:
    """So many successes in so many trials. A tie may count as half."""

    successes: float
    trials: int

    @property
    def value(self) -> float:
        return self.successes / self.trials if self.trials else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        return wilson_interval(self.successes, self.trials)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.1%} ({self.successes:g} of {self.trials}; 95% interval {low:.1%} to {high:.1%})"


def mean_interval(scores: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the mean of scores from 0 to 1. For right-or-wrong scores it is Wilson's.

    Scores in between vary less, and count as that many more trials. Two imagined scores of the largest
    possible variance keep a few equal ones from passing for certainty.
    """
    mean = fmean(scores) if scores else 0.0
    trials: float = len(scores)
    if (largest := mean * (1 - mean)) > 0:
        trials *= (len(scores) + 2) * largest / (_squares(scores) + 2 * largest)
    return wilson_interval(mean * trials, trials)


def described_score(score: float, interval: tuple[float, float], n: int, unscored: int = 0) -> str:
    left_out = f"; {unscored} unscored" if unscored else ""
    if not n:
        return f"no item was scored{left_out}"
    return f"{score:.1%} of {n} (95% interval {interval[0]:.1%} to {interval[1]:.1%}{left_out})"


@dataclass(frozen=True)
class Difference:
    """The mean change over items that were scored twice."""

    value: float
    interval: tuple[float, float]
    n: int
    gained: int
    lost: int

    @property
    def p_value(self) -> float:
        """The two-sided sign test, which for right-or-wrong scores is McNemar's exact test."""
        changed, ways, tail = self.gained + self.lost, 1, 0
        for count in range(min(self.gained, self.lost) + 1):
            tail, ways = tail + ways, ways * (changed - count) // (count + 1)
        return min(1.0, 2 * tail / (1 << changed))

    def __str__(self) -> str:
        low, high = (100 * end for end in self.interval)
        return (
            f"{100 * self.value:+.1f} points (95% interval {low:+.1f} to {high:+.1f}; "
            f"{self.gained} of {self.n} gained and {self.lost} lost, p = {self.p_value:.2g})"
        )


def paired_difference(before: Sequence[float], after: Sequence[float]) -> Difference:
    """`after` less `before`, for scores from 0 to 1 of the same items in the same order.

    The 95% interval is Wald's once a gain and a loss, each as large as any seen, are added. For
    right-or-wrong scores that is Bonett and Price's interval, which holds when few items change.
    """
    changes = [float(new) - float(old) for old, new in zip(before, after, strict=True)]
    largest = max(map(abs, changes), default=0) or 1.0
    padded = [*changes, largest, -largest]
    centre, spread = fmean(padded), _Z * math.sqrt(_squares(padded)) / len(padded)
    return Difference(
        fmean(changes) if changes else 0.0,
        (max(-1.0, centre - spread), min(1.0, centre + spread)),
        len(changes),
        gained=sum(change > 0 for change in changes),
        lost=sum(change < 0 for change in changes),
    )


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) * (value - mean) for value in values)
