"""The numbers in an event, under the names that every tracker and the dashboard give them."""

from typing import NamedTuple

from rollbook.events import kind_of
from rollbook.v1.events_pb2 import Event


class Scalars(NamedTuple):
    step: int
    values: dict[str, float]


def scalars_of(event: Event) -> Scalars | None:
    """In order of name, since the order of a protobuf map changes from process to process."""
    match kind_of(event):
        case "batch_sealed":
            step, prefix, values = event.batch_sealed.step, "", dict(event.batch_sealed.metrics)
        case "policy_updated":
            update = event.policy_updated
            step, prefix, values = update.version, "learner/", dict(update.metrics)
        case "evaluation_finished" if event.evaluation_finished.n:
            result = event.evaluation_finished
            step, prefix = result.step, f"evaluation/{result.name}/"
            values = {**result.metrics, "score": result.score, "low": result.low, "high": result.high}
        case _:
            return None
    return Scalars(step, {prefix + name: values[name] for name in sorted(values)})
