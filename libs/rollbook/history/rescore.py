"""What other reward settings would have given on the same rollouts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from rollbook.conductor import Conductor
from rollbook.differences import DivergenceError, require_same
from rollbook.errors import RollbookError
from rollbook.history.fork import require_same_foundation
from rollbook.history.replay import fold, replay
from rollbook.log.interface import LogReader
from rollbook.plan import read_plan
from rollbook.v1.events_pb2 import Event


@dataclass
class GroupChange:
    rewards: int = 0
    rewards_changed: int = 0
    advantages_changed: int = 0
    signs_changed: int = 0
    """Advantages that now push the other way, or that gained or lost their signal."""
    mean_before: float = 0.0
    mean_after: float = 0.0


@dataclass
class Rescored:
    groups: dict[str, GroupChange] = field(default_factory=lambda: defaultdict(GroupChange))
    """By role and task type."""
    batches: int = 0
    batches_changed: int = 0

    def compare(self, decided: Event, recorded: Event) -> None:
        if decided.HasField("batch_sealed"):
            self.batches += 1
            self.batches_changed += decided.batch_sealed.entries != recorded.batch_sealed.entries
        elif decided.HasField("reward_assigned"):
            new, old = decided.reward_assigned, recorded.reward_assigned
            group = self.groups[f"{old.role} {old.task_type}".strip()]
            group.rewards += 1
            group.rewards_changed += new.reward != old.reward
            group.advantages_changed += abs(new.advantage - old.advantage) > 1e-9
            group.signs_changed += _sign(new.advantage) != _sign(old.advantage)
            group.mean_before += (old.reward - group.mean_before) / group.rewards
            group.mean_after += (new.reward - group.mean_after) / group.rewards
        else:
            require_same(decided, recorded)


def _sign(advantage: float) -> int:
    return (advantage > 1e-9) - (advantage < -1e-9)


async def rescore(log: LogReader, run: str, overrides: Sequence[str]) -> Rescored:
    plan = await read_plan(log, run)
    changed = replace(
        plan,
        config=plan.config.overridden(overrides),
        inherited=tuple(replace(part, config=part.config.overridden(overrides)) for part in plan.inherited),
    )
    require_same_foundation(plan.config, changed.config)
    if changed.config.evaluation != plan.config.evaluation:
        raise RollbookError("[evaluation] changes no reward: measure the model with `rollbook eval`, or fork")
    recorded = await replay(log, run)  # Or an edit to the log would pass for an effect of the settings.
    summary = Rescored()
    conductor = Conductor(changed, compare=summary.compare)
    try:
        await fold(log, conductor)
    except DivergenceError as error:
        if conductor.failure and not recorded.failure:
            raise conductor.failure from None
        raise RollbookError(
            f"these settings change more than rewards, starting with {error.event_id}, so the recorded "
            "rollouts do not apply. Try them with `rollbook fork`"
        ) from None
    return summary
