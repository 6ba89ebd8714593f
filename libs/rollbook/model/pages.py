"""Keys and values of the rows being decoded, in pages, so that one call serves groups of any length.

A prompt's pages are held once and read by all the rows of its group. A row's own pages are read by that
row alone. Every page is attended to by itself, and a row's results are merged by their log-sum-exp.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rollbook.model.tree import Ids

PROMPT_PAGE = 64
REPLY_PAGE = 32


def attend_fused(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """Attention and its log-sum-exp, on a CPU."""
    output, mass = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default(
        query, key, value, attn_mask=bias, scale=scale
    )
    return output, mass


def attend_anywhere(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float
) -> tuple[Tensor, Tensor]:
    """Attention and its log-sum-exp, on any device."""
    scores = torch.add(bias, (query @ key.mT).float(), alpha=scale)
    return scores.softmax(-1).to(value.dtype) @ value, scores.logsumexp(-1)


class PagePool:
    """The pages in use are always the first ones, so they are one slice. Each has an owner's number."""

    def __init__(self, page_size: int, device: torch.device) -> None:
        self.page_size = page_size
        self.device = device
        self.owners = np.empty(0, np.int64)
        self.filled = np.empty(0, np.int64)
        # For each layer: [keys and values, pages, heads, page_size, width].
        self._layers: dict[int, Tensor] = {}

    def extend(self, owners: Ids, filled: Ids) -> None:
        self.owners = np.concatenate([self.owners, owners])
        self.filled = np.concatenate([self.filled, filled])

    def add_owner(self, owner: int, tokens: int) -> None:
        starts = np.arange(0, tokens, self.page_size)
        self.extend(np.full(len(starts), owner), np.minimum(tokens - starts, self.page_size))

    def copy_of(self, owner: int) -> list[Tensor]:
        """[layers, keys and values, heads, tokens, width], in any order: keys hold their positions."""
        own = np.flatnonzero(self.owners == owner)
        if not len(own):
            return []
        page, slot = np.nonzero(np.arange(self.page_size) < self.filled[own, None])
        pages, slots = self.tensor(own[page]), self.tensor(slot)
        tokens = torch.stack([self._layers[layer][:, pages, :, slots] for layer in sorted(self._layers)])
        return [tokens.permute(0, 2, 3, 1, 4)]

    def renumber(self, numbers: Ids) -> None:
        """Owner i becomes numbers[i]. Where that is -1 its pages are freed, and the last ones move in."""
        owners = numbers[self.owners]
        count = np.count_nonzero(owners >= 0)
        gaps, last = np.flatnonzero(owners[:count] < 0), count + np.flatnonzero(owners[count:] >= 0)
        owners[gaps], self.filled[gaps] = owners[last], self.filled[last]
        self.owners, self.filled = owners[:count], self.filled[:count]
        if len(gaps):
            target, source = self.tensor(gaps), self.tensor(last)
            for pages in self._layers.values():
                pages.index_copy_(1, target, pages.index_select(1, source))

    def pages(self, layer: int, like: Tensor) -> Tensor:
        """The layer's pages in use. `like` is a key tensor, which gives the shape of new ones."""
        count = len(self.owners)
        pages = self._layers.get(layer)
        if pages is None or pages.shape[1] < count:
            # Zeros, because a masked NaN would still spread.
            grown = like.new_zeros(2, count + count // 4, like.shape[1], self.page_size, like.shape[3])
            if pages is not None:
                grown[:, : pages.shape[1]] = pages
            pages = self._layers[layer] = grown
        return pages[:, :count]

    def bias(self) -> Tensor:
        bias = np.where(np.arange(self.page_size) < self.filled[:, None], 0, -np.inf).astype(np.float32)
        return torch.from_numpy(bias).to(self.device)[:, None, None]

    def tensor(self, numbers: Ids) -> Tensor:
        return torch.from_numpy(numbers).to(self.device)


def members_table(owners: Ids, count: int) -> Ids:
    """Row i lists the places where `owners` is i, padded with -1."""
    order = np.argsort(owners, kind="stable")
    order = order[owners[order] >= 0]
    sizes = np.bincount(owners[order], minlength=count)
    table = np.full((count, sizes.max()), -1)
    table[np.arange(table.shape[1]) < sizes[:, None]] = order
    return table


class DecodeLayout:
    """One new token for each row. Its key and value go last in the row's open page of `replies`."""

    def __init__(self, prompts: PagePool, replies: PagePool, groups: Ids, open_pages: Ids) -> None:
        self._pools = (prompts, replies)
        self._biases = [pool.bias() for pool in self._pools]
        self._write = (replies.tensor(open_pages), replies.tensor(replies.filled[open_pages] - 1))
        # For each page, the rows that read it.
        self._readers = (members_table(groups, groups.max() + 1)[prompts.owners], replies.owners[:, None])
        self._rows = len(groups)
        self._indices: dict[tuple[int, int], tuple[list[Tensor], Tensor, Tensor]] = {}

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        heads, key_heads, width = query.shape[1], key.shape[1], key.shape[3]
        if (heads, key_heads) not in self._indices:
            self._indices[heads, key_heads] = self._index(heads, key_heads)
        gathers, parts, padding = self._indices[heads, key_heads]
        stores = [pool.pages(layer, key) for pool in self._pools]
        stores[1][:, self._write[0], :, self._write[1]] = torch.cat([key, value]).permute(2, 0, 1, 3)

        queries = query.transpose(1, 2).reshape(-1, width)
        attend = attend_fused if query.is_cpu else attend_anywhere
        results = [
            attend(functional.embedding(gather, queries), store[0], store[1], bias, scale)
            for gather, store, bias in zip(gathers, stores, self._biases, strict=True)
        ]
        outputs, masses = (_flatten(tensors) for tensors in zip(*results, strict=True))
        shares = masses.take(parts).add_(padding).softmax(-1)
        merged = functional.embedding_bag(parts, outputs.float(), mode="sum", per_sample_weights=shares)
        return merged.to(value.dtype).view(1, self._rows, heads, width)

    def _index(self, heads: int, key_heads: int) -> tuple[list[Tensor], Tensor, Tensor]:
        """Which query each page's results are for, and which results each query merges."""
        # The heads that share a key head count as more readers of its page.
        head = np.arange(heads).reshape(key_heads, 1, -1)
        gathers = [
            (readers[:, None, :, None] * heads + head).reshape(len(readers), key_heads, -1)
            for readers in self._readers
        ]
        parts = members_table(np.concatenate([gather.ravel() for gather in gathers]), self._rows * heads)
        tensor = self._pools[0].tensor
        padding = torch.where(tensor(parts) < 0, -torch.inf, 0.0)
        # Padding repeats a query's own first result, so nothing of another row can reach it.
        parts = np.where(parts < 0, parts[:, :1], parts)
        return [tensor(gather.clip(0)) for gather in gathers], tensor(parts), padding


def _flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten(0, 2) for tensor in tensors])
