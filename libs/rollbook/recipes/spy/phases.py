"""Gated alternation: which role trains, and when it gives way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from rollbook.recipes.spy.settings import SpySettings
from rollbook.v1.spy_pb2 import VoteCast

DETECTION, PERFORMING, JOINT = "detection", "performing", "joint"

# An average that has sat exactly on a threshold may round to either side of it.
_ROUNDING = 1e-9


def vote_shares(votes: Sequence[VoteCast]) -> dict[str, float]:
    """The share of the civilians' votes that had each outcome. Empty if there were none."""
    outcomes = [vote.outcome for vote in votes if not vote.by_spy]
    names = ("spy", "abstained", "invalid") if outcomes else ()
    return {name: fmean(outcome == name for outcome in outcomes) for name in names}


@dataclass(frozen=True)
class Rates:
    """Moving averages, corrected for their start at zero."""

    accuracy: float = 0.0
    abstention: float = 0.0
    weight: float = 0.0
    """1 - smoothing ** steps: what an uncorrected average would have to be divided by."""

    def after(self, accuracy: float, abstention: float, smoothing: float) -> "Rates":
        weight = smoothing * self.weight + (1 - smoothing)
        step = (1 - smoothing) / weight
        return Rates(
            self.accuracy + step * (accuracy - self.accuracy),
            self.abstention + step * (abstention - self.abstention),
            weight,
        )


@dataclass(frozen=True)
class Switch:
    gate: str
    updates: int


@dataclass(frozen=True)
class Phase:
    name: str = DETECTION
    updates: int = 0
    rates: Rates = Rates()
    switch: Switch | None = None
    """Set only for the first round of a phase, which records it."""

    def after(self, trained: str, votes: Sequence[VoteCast], settings: SpySettings) -> "Phase":
        """A stale round may have `trained` the last phase's role, which is no update of this one."""
        rates = self.rates
        if shares := vote_shares(votes):
            rates = rates.after(shares["spy"], shares["abstained"], settings.smoothing)
        phase = replace(self, updates=self.updates + (trained == self.name), rates=rates, switch=None)
        if gate := open_gate(phase, settings):
            other = PERFORMING if self.name == DETECTION else DETECTION
            return Phase(other, 0, rates, Switch(gate, phase.updates))
        return phase


def open_gate(phase: Phase, settings: SpySettings) -> str:
    """The gate through which the phase ends now, or nothing."""
    accuracy, abstention = phase.rates.accuracy, phase.rates.abstention
    if not settings.alternate or phase.updates < settings.shortest_phase:
        return ""
    if phase.name == DETECTION:
        if _reaches(accuracy, settings.accuracy_to_perform) and _reaches(
            settings.abstention_to_perform, abstention
        ):
            return "accuracy"
    elif _reaches(abstention, settings.abstention_to_detect):
        return "abstention"
    elif _reaches(1 - accuracy, settings.error_to_detect):
        return "error"
    return "cap" if phase.updates >= settings.longest_phase else ""


def _reaches(value: float, threshold: float) -> bool:
    return value >= threshold - _ROUNDING
