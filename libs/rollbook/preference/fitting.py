"""The Bradley-Terry loss on both orders, and the two stages that lower it."""

import random
from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional

from rollbook.errors import RollbookError
from rollbook.model.recompute import recomputing
from rollbook.preference.model import MICRO_BATCH_TOKENS, PreferenceModel, micro_batches
from rollbook.preference.tokens import Comparison

BATCH_PAIRS = 8
# The head's prior: margins of about this size. It keeps a fit to few pairs from being sure of itself.
_TYPICAL_MARGIN = 4.0


def bradley_terry(margins: Tensor) -> Tensor:
    """Each pair's loss, from [pairs, 2]: d(chosen, rejected) and d(rejected, chosen)."""
    return (functional.softplus(-margins[:, 0]) + functional.softplus(margins[:, 1])) / 2


@torch.enable_grad()
def fit_head(model: PreferenceModel, pairs: Sequence[Comparison]) -> None:
    """With the backbone frozen the problem is convex, so one forward pass gives the best head."""
    head, features = model.head, model.frozen_features(pairs)
    scale = features.square().mean((0, 1)).sqrt()
    head.scale.copy_(scale + scale.mean() / 100 + 1e-8)
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        prior = head.weight.square().sum() * len(head.weight) / (2 * _TYPICAL_MARGIN**2)
        loss = (bradley_terry(head(features)).sum() + prior) / len(pairs)
        loss.backward()
        return loss

    optimizer.step(objective)
    optimizer.zero_grad()


@torch.enable_grad()
def fine_tune(
    model: PreferenceModel, pairs: Sequence[Comparison], epochs: int, learning_rate: float, seed: int
) -> None:
    """Trains the head and every layer, at a rate that falls to zero. The embeddings stay as they are."""
    model.backbone.get_input_embeddings().requires_grad_(False)
    weights = [*model.head.parameters(), *model.backbone.base_model.parameters()]
    weights = [weight for weight in weights if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, learning_rate, weight_decay=0, fused=True)
    starts, shuffler = range(0, len(pairs), BATCH_PAIRS), random.Random(seed)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * len(starts))
    for _ in range(epochs):
        shuffled = shuffler.sample(pairs, len(pairs))
        for start in starts:
            for batch in micro_batches(shuffled[start : start + BATCH_PAIRS]):
                is_long = batch[0].tokens > MICRO_BATCH_TOKENS
                with recomputing(model.backbone, keep_costly=False) if is_long else nullcontext():
                    (bradley_terry(model.head(model.features(batch))).sum() / BATCH_PAIRS).backward()
            if not torch.nn.utils.clip_grad_norm_(weights, 1.0).isfinite():
                raise RollbookError("the preference model's gradient is not finite. Lower --learning-rate")
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
