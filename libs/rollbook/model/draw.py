"""Draws one token for each row of logits, each row from a random stream of its own."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rollbook.errors import RollbookError

_BLOCK = 256
# Its probability is exactly zero at any temperature. Minus infinity would make the entropy NaN.
_BANNED = -1e20


def random_stream(seed: int, sample: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(sample,)))


def softmax_temperature(temperature: float) -> float:
    """A greedy sample's log-probs are those of the model as it is."""
    return temperature or 1.0


def restricted(logits: Tensor, allowed: Sequence[Sequence[int]]) -> Tensor:
    """Leave each row only its allowed tokens. A row that lists none keeps them all."""
    if not any(allowed):
        return logits
    banned = np.zeros(logits.shape, bool)
    for row, ids in enumerate(allowed):
        if ids:
            banned[row] = True
            banned[row, list(ids)] = False
    return logits.float().masked_fill(torch.from_numpy(banned).to(logits.device), _BANNED)


def draw(
    logits: Tensor, temperatures: Sequence[float], streams: Sequence[np.random.Generator]
) -> tuple[list[int], list[float]]:
    """The tokens, and their log-probs after the temperature.

    An exponential race picks a block of the vocabulary, and another picks a token within it. That is exact,
    and needs hundreds of random numbers instead of one for each token. Unlike a search of the cumulative sum,
    it is hardly ever swayed by the rounding differences between one batch and another.
    """
    logits = logits.float()
    divisors = [softmax_temperature(temperature) for temperature in temperatures]
    if set(divisors) != {1.0}:
        logits = logits / logits.new_tensor(divisors)[:, None]
    probabilities = logits.softmax(-1)
    if padding := -logits.shape[1] % _BLOCK:
        probabilities = functional.pad(probabilities, (0, padding))
    blocks = probabilities.unflatten(1, (-1, _BLOCK))
    clocks = np.stack([stream.standard_exponential(_BLOCK + blocks.shape[1]) for stream in streams])
    times = torch.from_numpy(clocks).to(logits.device)
    rows = torch.arange(len(logits), device=logits.device)
    block = (blocks.sum(-1) / times[:, _BLOCK:]).argmax(-1)
    tokens = block * _BLOCK + (blocks[rows, block] / times[:, :_BLOCK]).argmax(-1)
    if greedy := [row for row, temperature in enumerate(temperatures) if not temperature]:
        tokens[greedy] = logits[greedy].argmax(-1)
    logprobs = probabilities[rows, tokens].log().tolist()
    if not all(map(math.isfinite, logprobs)):
        raise RollbookError("the model's logits are not finite. Go back to earlier weights")
    return tokens.tolist(), logprobs
