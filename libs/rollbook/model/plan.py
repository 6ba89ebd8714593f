"""Splits a batch into micro-batches that fit a token budget and keep shared prefixes together."""

from collections.abc import Mapping
from itertools import groupby

from rollbook.model.scoring import Trajectory
from rollbook.model.tree import MIN_SHARED_TOKENS, common_length


def plan_micro_batches(
    items: Mapping[int, Trajectory], budget: int, *, shares_prefixes: bool
) -> list[list[int]]:
    """The keys of `items`, in micro-batches. A group that cannot fit in one has several to itself."""

    def added(index: int, previous: int | None) -> int:
        """The tokens that a trajectory adds to a micro-batch that ends with `previous`."""
        if previous is None or not shares_prefixes:
            return len(items[index].inputs)
        shared = common_length(items[previous].stem, items[index].stem)
        return len(items[index].inputs) - (shared if shared >= MIN_SHARED_TOKENS else 0)

    order = sorted(items, key=lambda index: (items[index].stem.tobytes(), items[index].tokens.tobytes()))
    plan: list[list[int]] = []
    free = 0
    for _, members in groupby(order, key=lambda index: items[index].stem.tobytes()):
        first, *rest = members
        costs = [added(index, first) for index in rest]
        if plan and (cost := added(first, plan[-1][-1]) + sum(costs)) <= free:
            plan[-1] += [first, *rest]
            free -= cost
            continue
        plan.append([first])
        free = budget - added(first, None)
        for index, cost in zip(rest, costs, strict=True):
            if cost <= free:
                plan[-1].append(index)
                free -= cost
            else:
                plan.append([index])
                free = budget - added(index, None)
        if plan[-1][0] != first:
            free = 0
    return plan
