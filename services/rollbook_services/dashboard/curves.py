"""A run's metrics by step, and thinning them to what a chart can show."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from typing import Any

import numpy as np

from rollbook.intervals import paired_difference
from rollbook.tracking.scalars import scalars_of
from rollbook.v1.evaluation_pb2 import EvaluationFinished
from rollbook.v1.events_pb2 import Event

MOST_POINTS = 400


class Series:
    """Values in order of step. A step that is set again keeps one value."""

    def __init__(self) -> None:
        self.steps, self.values = array("d"), array("d")

    def set(self, step: int, value: float) -> None:
        place = bisect_left(self.steps, step)
        if place < len(self.steps) and self.steps[place] == step:
            self.values[place] = value
        else:
            self.steps.insert(place, step)
            self.values.insert(place, value)

    def thinned(self, first: int, last: int) -> dict[str, list[float]]:
        """Where there are too many steps, runs of them become a mean, with the least and the most."""
        window = slice(bisect_left(self.steps, first), bisect_left(self.steps, last + 1))
        steps, values = np.array(self.steps[window]), np.array(self.values[window])
        steps, values = steps[np.isfinite(values)], values[np.isfinite(values)]
        if len(steps) <= MOST_POINTS:
            return {"steps": steps.tolist(), "values": values.tolist()}
        starts = np.arange(MOST_POINTS) * len(steps) // MOST_POINTS
        ends = np.append(starts[1:], len(steps))
        return {
            "steps": steps[ends - 1].tolist(),
            "values": (np.add.reduceat(values, starts) / (ends - starts)).tolist(),
            "low": np.minimum.reduceat(values, starts).tolist(),
            "high": np.maximum.reduceat(values, starts).tolist(),
        }


class Curves:
    """Events may come more than once."""

    def __init__(self) -> None:
        self._metrics: dict[str, Series] = defaultdict(Series)
        self._evaluations: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)
        self._earliest: dict[str, tuple[int, dict[str, float]]] = {}
        """Each benchmark's first step, and its items' scores then."""

    def see(self, event: Event) -> None:
        if not (scalars := scalars_of(event)):
            return
        values = scalars.values
        if event.HasField("evaluation_finished"):
            result = event.evaluation_finished
            score, low, high = (
                values.pop(f"evaluation/{result.name}/{key}") for key in ("score", "low", "high")
            )
            point = {"step": result.step, "value": score, "low": low, "high": high, "n": result.n}
            self._evaluations[result.name][result.step] = {**point, "gain": self._gain(result)}
        for name, value in values.items():
            self._metrics[name].set(scalars.step, value)

    def _gain(self, result: EvaluationFinished) -> dict[str, float] | None:
        """The paired difference from the first evaluation, on the items that both scored."""
        after = dict(result.item_scores)
        since, before = self._earliest.setdefault(result.name, (result.step, after))
        shared = sorted(before.keys() & after.keys())
        if result.step <= since or not shared:
            return None
        gain = paired_difference([before[id] for id in shared], [after[id] for id in shared])
        low, high = gain.interval
        return {"step": result.step, "value": gain.value, "low": low, "high": high, "since": since}

    def between(self, first: int, last: int) -> dict[str, Any]:
        return {
            "metrics": {name: series.thinned(first, last) for name, series in sorted(self._metrics.items())},
            "evaluations": {
                name: [points[step] for step in sorted(points) if first <= step <= last]
                for name, points in sorted(self._evaluations.items())
            },
        }
