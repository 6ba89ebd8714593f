"""The single process's AdamW, on the pieces that ZeRO gives this rank."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn

from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.optimizer import clipped_adamw
from rollbook.model.zero.shards import put, read_on_first_rank, whole, write_on_first_rank

_MOMENTS = ("mean", "variance")


class Pieces(torch.optim.Optimizer):
    """DeepSpeed swaps the weights for flat float32 pieces, and calls `step` once their gradient is whole."""

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        super().__init__(weights, {})
        self.apply: Callable[[Tensor, Tensor, Tensor], None] | None = None

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for piece in group["params"]:
                state = self.state[piece]
                state.update({name: torch.zeros_like(piece) for name in _MOMENTS if name not in state})
                if self.apply:
                    self.apply(piece, *(state[name] for name in _MOMENTS))


class ShardedOptimizer:
    def __init__(
        self, engine: Any, weights: Mapping[str, nn.Parameter], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self._engine = engine
        self._weights = weights
        self._shapes = shapes
        self._steps = 0
        self._has_gradients = False

    def make_room_for_gradients(self) -> None:
        """DeepSpeed has its own."""

    def backward(self, loss: Tensor) -> None:
        # The ranks' gradients are averaged, and the loss already has the whole batch's denominator.
        self._engine.backward(loss * distributed.get_world_size())
        self._has_gradients = True

    def step(self, settings: LearnerSettings) -> float:
        # DeepSpeed leaves the pieces alone if the gradient is not finite.
        norm, moved = math.nan, False

        def apply(piece: Tensor, mean: Tensor, variance: Tensor) -> None:
            nonlocal norm, moved
            norm = float(self._engine.optimizer._global_grad_norm)
            steps = piece.new_tensor(self._steps)
            moved = clipped_adamw([piece], [mean], [variance], [steps], piece.new_tensor(norm), settings)

        self._finish(apply)
        self._steps += moved
        return norm

    def drop_gradients(self) -> None:
        if self._has_gradients:
            self._finish(None)

    def save(self, path: Path) -> None:
        def state() -> Iterator[tuple[str, Tensor]]:
            for name, weight in self._weights.items():
                yield from ((f"{name}.{moment}", whole(weight, moment)) for moment in _MOMENTS)
                yield f"{name}.steps", torch.tensor(float(self._steps))

        write_on_first_rank(state(), path)

    def load(self, path: Path) -> None:
        shapes = {f"{name}.{moment}": shape for name, shape in self._shapes.items() for moment in _MOMENTS}
        shapes |= {f"{name}.steps": () for name in self._shapes}
        for key, value in read_on_first_rank(shapes, path, self._engine.device):
            name, _, kind = key.rpartition(".")
            if kind == "steps":
                self._steps = int(value)
            else:
                put(value, self._weights[name], kind)

    def _finish(self, apply: Callable[[Tensor, Tensor, Tensor], None] | None) -> None:
        self._engine.basic_optimizer.apply = apply
        self._has_gradients = False
        self._engine.step()
