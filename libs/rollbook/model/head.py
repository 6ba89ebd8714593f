"""From hidden states to each token's log-prob and entropy, one tile of the vocabulary at a time.

The logits are never held whole. A tile stays in the cache, and the backward pass computes it again.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from rollbook.model.draw import restricted
from rollbook.model.linear import NATS_PER_BIT, product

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
    arguments = (hidden.to(dtype), layer.weight, layer.bias, targets, temperatures, entropy)
    return Scores(*_TiledHead.apply(*arguments))  # type: ignore[no-untyped-call]


def score_choices(
    hidden: Tensor,
    layer: torch.nn.Linear,
    targets: Tensor,
    temperatures: Tensor,
    allowed: Sequence[Sequence[int]],
    dtype: torch.dtype,
    *,
    entropy: bool,
) -> Scores:
    """For positions that each allow a few tokens. Only those rows of the output layer are touched."""
    columns = {id: column for column, id in enumerate(sorted({id for ids in allowed for id in ids}))}
    ids = targets.new_tensor(list(columns))
    logits = (hidden.to(dtype) @ functional.embedding(ids, layer.weight, sparse=True).to(dtype).t()).float()
    if layer.bias is not None:
        logits = logits + layer.bias.index_select(0, ids)
    logits = restricted(logits, [[columns[id] for id in own] for own in allowed])
    return score_logits(logits, torch.searchsorted(ids, targets), temperatures, entropy=entropy)


def _tiles(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, temperatures: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Each tile's span of the vocabulary, its weights, and its logits in bits, as [span, positions]."""
    width = max(1, _TILE_ELEMENTS[hidden.device.type] // len(hidden) // _NARROWEST_TILE) * _NARROWEST_TILE
    scale = 1 / (temperatures * NATS_PER_BIT)
    for start in range(0, len(weight), width):
        span = slice(start, start + width)
        tile = weight[span].to(hidden.dtype)
        logits = product(tile, hidden).float()
        if bias is not None:
            logits += bias[span, None]
        yield span, tile, logits.mul_(scale)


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
            odds = logits.sub_(top).exp2()
            total = odds.sum(0)
            masses.append(top + total.log2())
            if entropy:
                means.append(top + odds.mul_(logits).sum(0) / total)
        tile_masses = torch.stack(masses) * NATS_PER_BIT
        mass = tile_masses.logsumexp(0)
        entropies = None
        if entropy:
            entropies = (tile_masses.softmax(0) * (mass - torch.stack(means) * NATS_PER_BIT)).sum(0)
        ctx.save_for_backward(hidden, weight, bias, targets, temperatures, mass, entropies)
        return chosen * NATS_PER_BIT - mass, entropies

    @staticmethod
    def backward(ctx: Any, by_logprob: Tensor, by_entropy: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, bias, targets, temperatures, mass, entropies = ctx.saved_tensors
        by_logprob = by_logprob / temperatures
        for_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        # This gradient is large, so it is added in place where there is a place.
        in_place = ctx.needs_input_grad[1] and weight.is_leaf and weight.grad is not None
        for_weight = (
            weight.grad if in_place else torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        )
        for_bias = torch.empty_like(bias) if ctx.needs_input_grad[2] else None
        for span, tile, logits in _tiles(hidden, weight, bias, temperatures):
            bits = logits.sub_(mass / NATS_PER_BIT)
            # d logprob / d logit = [is the target] - p, and d entropy / d logit = -p (log p + entropy).
            factor = -by_logprob
            if by_entropy is not None:
                factor = entropies.add(bits, alpha=NATS_PER_BIT).mul_(-by_entropy / temperatures).add_(factor)
            grad = bits.exp2_().mul_(factor)
            rows, present = _targets_within(targets, span, grad)
            grad.scatter_add_(0, rows, by_logprob * present)
            if for_bias is not None:
                for_bias[span] = grad.sum(1)
            grad = grad.to(hidden.dtype)
            for_hidden += product(tile.t(), grad.t()).t()
            if for_weight is not None:
                for_weight[span].add_(product(grad, hidden.t()))
        return for_hidden, None if in_place else for_weight, for_bias, None, None, None
