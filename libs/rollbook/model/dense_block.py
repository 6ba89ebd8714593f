"""Attention of many queries to one block of keys, all of which they see, as plain matrix products.

torch's fused CPU kernel multiplies with BLAS. On a large block, oneDNN's products more than pay for holding
a tile of the scores. Tensors are float32 and [1, heads, tokens, width], as for the fused kernel.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from rollbook.model.linear import NATS_PER_BIT, product, suits_onednn

_SMALLEST_BLOCK = 1 << 15
_TILE_ELEMENTS = 1 << 19


def is_worthwhile(query: Tensor, key: Tensor) -> bool:
    return (
        suits_onednn(key) and key.dtype == torch.float32 and query.shape[2] * key.shape[2] >= _SMALLEST_BLOCK
    )


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The output, and the log-sum-exp of each query's scores."""
    queries, keys, values = (
        _by_key_head(tensor, key) for tensor in (query * (scale / NATS_PER_BIT), key, value)
    )
    output, mass = torch.empty_like(queries), queries.new_empty(*queries.shape[:2], 1)
    for head, rows in _tiles(queries, keys):
        bits = product(queries[head, rows], keys[head])
        top = bits.amax(1, keepdim=True)
        total = bits.sub_(top).exp2_().sum(1, keepdim=True)
        torch.div(product(bits, values[head].t()), total, out=output[head, rows])
        torch.add(top, total.log2_(), out=mass[head, rows])
    return output.view(query.shape), mass.view(query.shape[:3]) * NATS_PER_BIT


def attend_backward(
    grad: Tensor, query: Tensor, key: Tensor, value: Tensor, output: Tensor, mass: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of query, key and value."""
    queries, keys, values, grads, masses, means = (
        _by_key_head(tensor, key)
        for tensor in (
            *(query * (scale / NATS_PER_BIT), key, value, grad),
            *(mass[..., None] / NATS_PER_BIT, (grad * output).sum(-1, keepdim=True)),
        )
    )
    for_query = torch.empty_like(queries)
    # Transposed, so that the products below never have to transpose a tile of scores.
    for_key, for_value = keys.new_zeros(2, *keys.mT.shape)
    for head, rows in _tiles(queries, keys):
        shares = product(queries[head, rows], keys[head]).sub_(masses[head, rows]).exp2_()
        for_value[head].add_(product(grads[head, rows].t(), shares.t()))
        for_scores = product(grads[head, rows], values[head]).sub_(means[head, rows]).mul_(shares)
        torch.mul(product(for_scores, keys[head].t()), scale, out=for_query[head, rows])
        for_key[head].add_(product(queries[head, rows].t(), for_scores.t()), alpha=NATS_PER_BIT)
    return for_query.view(query.shape), for_key.mT[None], for_value.mT[None]


def _by_key_head(tensor: Tensor, key: Tensor) -> Tensor:
    """The heads that share a key head become more rows of it."""
    return tensor.contiguous().view(key.shape[1], -1, tensor.shape[3])


def _tiles(queries: Tensor, keys: Tensor) -> Iterator[tuple[int, slice]]:
    height = max(128, _TILE_ELEMENTS // keys.shape[1])
    for head in range(len(keys)):
        for start in range(0, queries.shape[1], height):
            yield head, slice(start, start + height)
