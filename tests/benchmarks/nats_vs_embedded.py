"""The headline step with a process for each service on NATS, against the same step in one process."""

from tests.benchmarks.whole_step import Shape, our_turn, side_by_side


def measure() -> dict:
    return side_by_side([our_turn(Shape(), 3, "--bus", "nats")], [our_turn(Shape(), 3)])
