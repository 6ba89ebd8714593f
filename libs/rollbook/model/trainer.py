"""One optimiser step from a batch of samples."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rollbook.errors import BadRequestError
from rollbook.model.draw import softmax_temperature
from rollbook.model.learner_settings import LearnerSettings
from rollbook.model.loss import OBJECTIVES, Targets, policy_loss
from rollbook.model.memory import release_freed_memory
from rollbook.model.optimizer import Optimizer
from rollbook.model.plan import plan_micro_batches
from rollbook.model.policy import Policy
from rollbook.model.recompute import recomputing
from rollbook.model.scoring import Scorer, Trajectory, per_token
from rollbook.model.tree import Ids, as_ids


@dataclass(frozen=True)
class Sample:
    prompt_ids: Sequence[int]
    token_ids: Sequence[int]
    # The sampler's, after the temperature.
    logprobs: Sequence[float]
    temperature: float
    advantage: float
    # Multiplies the loss of each of its tokens.
    weight: float
    objective: str = "clipped"
    # [start, end) of each stretch of `token_ids` that the model did not write.
    masked: Sequence[tuple[int, int]] = ()
    # The tokens that the sampler chose among. Empty for the whole vocabulary.
    allowed: Sequence[int] = ()

    def trained(self) -> Ids:
        """Positions in `token_ids`."""
        kept = np.ones(len(self.token_ids), bool)
        for start, end in self.masked:
            kept[start:end] = False
        return np.flatnonzero(kept)


@dataclass(frozen=True)
class Update:
    """With the same micro-batches and threads, the same CPU repeats the update bit for bit."""

    micro_batches: list[list[int]]
    threads: int
    metrics: dict[str, float]


class Trainer:
    def __init__(self, policy: Policy, settings: LearnerSettings) -> None:
        self.settings = settings
        self._policy = policy
        self._optimizer = Optimizer(policy.weights)
        # A pass touches few of the embedding's rows, so only those are added to its gradient.
        policy.network.model.get_input_embeddings().sparse = True

    def update(self, samples: Sequence[Sample], plan: list[list[int]] | None = None) -> Update:
        """Take one step. If the loss or gradient is not finite, nothing moves and `skipped` is 1."""
        try:
            plan, metrics = self.accumulate_gradients(samples, plan)
            usable = math.isfinite(metrics["loss"])
            metrics["grad_norm"] = self._optimizer.step(self.settings) if usable else math.nan
        finally:
            self._optimizer.drop_gradients()
            release_freed_memory()
        metrics["skipped"] = float(not math.isfinite(metrics["grad_norm"]))
        # Metrics end up in JSON, which has no NaN.
        finite = {name: value if math.isfinite(value) else 0.0 for name, value in metrics.items()}
        return Update(plan, torch.get_num_threads(), finite)

    @torch.enable_grad()
    def accumulate_gradients(
        self, samples: Sequence[Sample], plan: list[list[int]] | None = None
    ) -> tuple[list[list[int]], dict[str, float]]:
        """Add the loss's gradient to the weights' `grad`. Gives the plan that it followed, and metrics."""
        settings, policy = self.settings, self._policy
        if len(objectives := {sample.objective for sample in samples}) > 1 or objectives - {*OBJECTIVES}:
            raise BadRequestError(f"a batch has one objective, out of {', '.join(OBJECTIVES)}")
        items = {i: self._trajectory(sample) for i, sample in enumerate(samples) if self._has_signal(sample)}
        if plan is None:
            plan = plan_micro_batches(
                items, settings.micro_batch_tokens, shares_prefixes=policy.shares_prefixes
            )
        elif not all(plan) or sorted(chain.from_iterable(plan)) != list(items):
            raise BadRequestError("the micro-batch plan is for another batch or other learner settings")
        metrics = {"loss": 0.0, "trained_tokens": 0.0, "sampler_kl": 0.0, "clip_fraction": 0.0}
        if not plan:
            return plan, metrics

        self._optimizer.make_room_for_gradients()
        batches = [[items[i] for i in members] for members in plan]
        references = self._reference_logprobs(batches)
        scorer = Scorer(policy.network, policy.shares_prefixes, entropy=settings.entropy > 0)
        sums: dict[str, float] = defaultdict(float)
        with self._recomputing():
            for index, scores in enumerate(scorer.score_each(batches)):
                targets = self._targets([samples[i] for i in plan[index]], batches[index], references[index])
                loss, measures = policy_loss(scores, targets, settings)
                loss.backward()
                metrics["loss"] += loss.item()
                metrics["trained_tokens"] += len(scores.logprobs)
                for name, values in measures.items():
                    sums[name] += values.sum().item()
        return plan, metrics | {name: total / metrics["trained_tokens"] for name, total in sums.items()}

    def save_optimizer(self, path: Path) -> None:
        self._optimizer.save(path)

    def load_optimizer(self, path: Path) -> None:
        self._optimizer.load(path)

    def _has_signal(self, sample: Sample) -> bool:
        has_term = sample.advantage or self.settings.kl or self.settings.entropy
        return bool(has_term and sample.weight and len(sample.trained()))

    def _trajectory(self, sample: Sample) -> Trajectory:
        prompt, network = len(sample.prompt_ids), self._policy.network
        tokens = as_ids([*sample.prompt_ids, *sample.token_ids])
        if not prompt or len(sample.logprobs) != len(sample.token_ids) or not sample.temperature >= 0:
            raise BadRequestError("a sample needs a prompt, a temperature, and a log-prob for each token")
        if tokens.min() < 0 or tokens.max() >= network.vocabulary or len(tokens) > self._policy.context:
            raise BadRequestError("a sample does not fit the model's vocabulary or context. Check model.name")
        allowed = tuple(sample.allowed)
        if allowed and not (set(sample.token_ids) <= set(allowed) and max(allowed) < network.vocabulary):
            raise BadRequestError("a sample's allowed tokens must be the model's, and include those drawn")
        return Trajectory(tokens, prompt + sample.trained(), softmax_temperature(sample.temperature), allowed)

    @torch.no_grad()
    def _reference_logprobs(self, batches: list[list[Trajectory]]) -> Sequence[Tensor | None]:
        if not self.settings.kl:
            return [None] * len(batches)
        with self._policy.starting_network() as network:
            return [
                scores.logprobs
                for scores in Scorer(network, self._policy.shares_prefixes).score_each(batches)
            ]

    def _targets(self, samples: list[Sample], batch: list[Trajectory], reference: Tensor | None) -> Targets:
        device = self._policy.network.device
        logprobs = [np.array(sample.logprobs, np.float32)[sample.trained()] for sample in samples]
        return Targets(
            objective=samples[0].objective,
            sampler_logprobs=torch.from_numpy(np.concatenate(logprobs)).to(device),
            advantages=per_token([sample.advantage for sample in samples], batch, device),
            weights=per_token([sample.weight for sample in samples], batch, device),
            reference_logprobs=reference,
        )

    def _recomputing(self) -> AbstractContextManager[None]:
        network = self._policy.network
        if self.settings.activation_checkpointing:
            return recomputing(network.model, keep_costly=False)
        # Only our own CPU kernels mark their work as costly.
        if self._policy.shares_prefixes and network.device.type == "cpu" and network.dtype == torch.float32:
            return recomputing(network.model, keep_costly=True)
        return nullcontext()
