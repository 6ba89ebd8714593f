"""One rank's part in an update. The plan, the packing and the loss are the single process's.

The ranks talk during every pass, so all must make the same number of them. A micro-batch is one pass, and
a rank that has run out makes one with no weight.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, distributed

from rollbook.model.head import Scores
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.optimizer import Optimizer
from rollbook.model.samples import Sample
from rollbook.model.scoring import Trajectory
from rollbook.model.settings import ModelSettings
from rollbook.model.trainer import MicroBatch, Trainer
from rollbook.model.zero.optimizer import ShardedOptimizer
from rollbook.model.zero.policy import ShardedPolicy


class ShardedTrainer(Trainer):
    _policy: ShardedPolicy

    def __init__(self, model: ModelSettings, seed: int, settings: LearnerSettings) -> None:
        super().__init__(ShardedPolicy(model, seed, settings, trainable=True), settings)
        # A first step, of nothing, has DeepSpeed lay out the optimiser's state for saving and loading.
        super()._sums([self._idle("likelihood")])
        self._optimizer.drop_gradients()

    def _make_optimizer(self) -> Optimizer:
        return ShardedOptimizer(self._policy.engine, self._policy.weights, self._policy.shapes)

    def _sums(self, micro_batches: list[MicroBatch]) -> dict[str, float]:
        if not self._policy.shares_prefixes:  # Then each sample is a pass.
            micro_batches = [[member] for members in micro_batches for member in members]
        ranks, [(sample, _), *_] = distributed.get_world_size(), micro_batches[0]
        # Passes of like size go side by side, so that the ranks wait little for each other.
        queue = sorted(micro_batches, key=_size, reverse=True)
        queue += [self._idle(sample.objective)] * (-len(queue) % ranks)
        own = super()._sums(queue[distributed.get_rank() :: ranks])
        totals = torch.tensor([*own.values()], dtype=torch.float64, device=self._policy.network.device)
        distributed.all_reduce(totals)
        return dict(zip(own, totals.tolist(), strict=True))

    def _scores(self, batches: list[list[Trajectory]]) -> Iterator[Scores]:
        return (self._policy.engine(batch=batch, entropy=self.settings.entropy > 0) for batch in batches)

    @torch.no_grad()
    def _reference_logprobs(self, batches: list[list[Trajectory]]) -> Sequence[Tensor | None]:
        with self._policy.starting_engine() as engine:
            return [engine(batch=batch, entropy=False).logprobs for batch in batches]

    def _idle(self, objective: str) -> MicroBatch:
        sample = Sample([0, 0], [0], [0.0], temperature=1.0, advantage=0.0, weight=0.0, objective=objective)
        return [(sample, self._trajectory(sample))]


def _size(members: MicroBatch) -> int:
    """Its tokens, near enough."""
    stems = {item.stem.tobytes(): len(item.stem) for _, item in members}
    return sum(stems.values()) + sum(len(item.inputs) - len(item.stem) for _, item in members)
