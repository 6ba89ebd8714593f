"""Packs sequences into one row of tokens, in which a shared prefix appears once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]

# A shorter common stretch costs more in attention calls than sharing it saves.
MIN_SHARED_TOKENS = 8


def as_ids(tokens: Sequence[int]) -> Ids:
    return np.fromiter(tokens, np.int64, len(tokens))


def common_length(first: Ids, second: Ids) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def runs_sharing(sequences: Sequence[Ids], at_least: int) -> Iterator[tuple[slice, int]]:
    """Cut `sequences` where neighbours share fewer than `at_least` tokens. Gives each run's common length."""
    start, common = 0, len(sequences[0])
    for index, (previous, sequence) in enumerate(pairwise(sequences), start=1):
        shared = common_length(previous, sequence)
        if shared < at_least:
            yield slice(start, index), common
            start, common = index, len(sequence)
        else:
            common = min(common, shared)
    yield slice(start, len(sequences)), common


@dataclass(frozen=True)
class Node:
    """Packed tokens [start, end). Those in [end, subtree_end) continue them."""

    start: int
    end: int
    subtree_end: int


class PrefixTree:
    """Nodes lie depth first, so everything that attends to a node is one slice of the row."""

    def __init__(self, sequences: Sequence[Ids]) -> None:
        self.nodes: list[Node] = []
        # For each sequence, where each of its tokens lies in the row.
        self.slots = [np.empty_like(sequence) for sequence in sequences]
        self.size = 0
        self._grow(sequences, sorted(range(len(sequences)), key=lambda i: sequences[i].tobytes()), 0)
        self.nodes.sort(key=lambda node: node.start)
        self.tokens = np.empty(self.size, np.int64)
        self.positions = np.empty(self.size, np.int64)
        for sequence, slots in zip(sequences, self.slots, strict=True):
            self.tokens[slots] = sequence
            self.positions[slots] = np.arange(len(sequence))

    def _grow(self, sequences: Sequence[Ids], members: list[int], depth: int) -> None:
        for run, common in runs_sharing([sequences[i] for i in members], depth + MIN_SHARED_TOKENS):
            start, end = self.size, self.size + common - depth
            self.size = end
            for member in members[run]:
                self.slots[member][depth:common] = np.arange(start, end)
            if longer := [member for member in members[run] if len(sequences[member]) > common]:
                self._grow(sequences, longer, common)
            self.nodes.append(Node(start, end, self.size))
