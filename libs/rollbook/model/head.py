"""From hidden states to each token's log-prob and entropy, one tile of the vocabulary at a time.

The logits are never held whole. A tile stays in the cache, and the backward pass computes it again.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rollbook.model.linear import product

_TILE_ELEMENTS = {"cpu": 1 << 19, "cuda": 1 << 26}
_NARROWEST_TILE = 256


class Scores(NamedTuple):
    """One number for each trained token, after the temperature."""

    logprobs: Tensor
    entropy: Tensor | None


def score_logits(logits: Tensor, targets: Tensor, temperatures: Tensor, *, entropy: bool) -> Scores:
    """For a model that makes its own logits."""
    logprobs = (logits.float() / temperatures[:, None]).log_softmax(-1)
    chosen = logprobs.gather(1, targets[:, None])[:, 0]
    return Scores(chosen, -(logprobs.exp() * logprobs).sum(-1) if entropy else None)


def score_hidden(
    hidden: Tensor,
    layer: torch.nn.Linear,
    targets: Tensor,
    temperatures: Tensor,
    dtype: torch.dtype,
    *,
    entropy: bool,
) -> Scores:
    return Scores(
        *_TiledHead.apply(hidden.to(dtype), layer.weight, layer.bias, targets, temperatures, entropy)
    )


def _tiles(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, temperatures: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Each tile's span of the vocabulary, its weights, and its logits as [tokens in the span, positions]."""
    width = max(1, _TILE_ELEMENTS[hidden.device.type] // len(hidden) // _NARROWEST_TILE) * _NARROWEST_TILE
    for start in range(0, len(weight), width):
        span = slice(start, start + width)
        tile = weight[span].to(hidden.dtype)
        logits = product(tile, hidden).float()
        if bias is not None:
            logits += bias[span, None]
        yield span, tile, logits.div_(temperatures)


def _targets_within(targets: Tensor, span: slice, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each target's row in a tile, and whether it is really there."""
    offsets = targets[None] - span.start
    rows = offsets.clamp(0, len(logits) - 1)
    return rows, rows == offsets


class _TiledHead(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        temperatures: Tensor,
        entropy: bool,
    ) -> tuple[Tensor, Tensor | None]:
        chosen = torch.zeros_like(temperatures)
        masses, means = [], []
        for span, _, logits in _tiles(hidden, weight, bias, temperatures):
            rows, present = _targets_within(targets, span, logits)
            chosen += (logits.gather(0, rows) * present)[0]
            top = logits.amax(0)
            odds = logits.sub_(top).exp()
            total = odds.sum(0)
            masses.append(top + total.log())
            if entropy:
                means.append(top + odds.mul_(logits).sum(0) / total)
        tile_masses = torch.stack(masses)
        mass = tile_masses.logsumexp(0)
        entropies = (tile_masses.softmax(0) * (mass - torch.stack(means))).sum(0) if entropy else None
        ctx.save_for_backward(hidden, weight, bias, targets, temperatures, mass, entropies)
        return chosen - mass, entropies

    @staticmethod
    def backward(ctx: Any, by_logprob: Tensor, by_entropy: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, targets, temperatures, mass, entropies = ctx.saved_tensors
        by_logprob = by_logprob / temperatures
        for_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        for_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for_bias = torch.empty_like(bias) if ctx.needs_input_grad[2] else None
        for span, tile, logits in _tiles(hidden, weight, bias, temperatures):
            logprobs = logits.sub_(mass)
            # d logprob / d logit = [is the target] - p, and d entropy / d logit = -p (log p + entropy).
            factor = -by_logprob
            if by_entropy is not None:
                factor = (logprobs + entropies).mul_(-by_entropy / temperatures).add_(factor)
            grad = logprobs.exp_().mul_(factor)
            rows, present = _targets_within(targets, span, grad)
            grad.scatter_add_(0, rows, by_logprob * present)
            if for_bias is not None:
                for_bias[span] = grad.sum(1)
            grad = grad.to(hidden.dtype)
            for_hidden += product(tile.t(), grad.t()).t()
            if for_weight is not None:
                for_weight[span] = product(grad, hidden.t())
        return for_hidden, for_weight, for_bias, None, None, None
