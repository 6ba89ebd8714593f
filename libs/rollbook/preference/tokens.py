"""How a conversation and two responses become one sequence, in each order."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from rollbook.errors import RollbookError
from rollbook.model.pretrained import load_pretrained
from rollbook.model.tree import Ids, as_ids


@dataclass(frozen=True)
class Comparison:
    """Each part ends with a control token that no text can spell."""

    conversation: Ids
    responses: tuple[Ids, Ids]

    @cached_property
    def orders(self) -> list[Ids]:
        return [
            np.concatenate([self.conversation, *order]) for order in (self.responses, self.responses[::-1])
        ]

    @property
    def tokens(self) -> int:
        """In a pass that reads the conversation once."""
        return len(self.conversation) + 2 * sum(map(len, self.responses))


class PairFormat:
    """`limit` is the most tokens of each of the three parts. Safe to use from several threads."""

    def __init__(self, folder: Path, limit: int) -> None:
        tokenizer = load_pretrained(AutoTokenizer, folder)
        if tokenizer.eos_token_id is None or not hasattr(tokenizer, "backend_tokenizer"):
            raise RollbookError(f"the model in {folder} needs a tokenizer.json with an end-of-sequence token")
        self.limit = limit
        self._end: int = tokenizer.eos_token_id
        self._codec = tokenizer.backend_tokenizer
        self._codec.no_truncation()
        self._codec.no_padding()
        self._codec.encode_special_tokens = True
        marked = self._codec.encode("a")
        self._opening: list[int] = marked.ids[: marked.special_tokens_mask.index(0)]

    def encode(self, conversation: str, first: str, second: str) -> Comparison:
        """A long conversation loses its middle, whatever the responses are. A response is never cut."""
        ids = self._opening + self._part(conversation)
        if len(ids) > self.limit:
            ids = ids[: self.limit // 2] + ids[-(self.limit // 2) :]
        one, other = (as_ids(self._part(f"\nassistant: {response}")) for response in (first, second))
        return Comparison(as_ids(ids), (one, other))

    def too_long(self, comparison: Comparison) -> list[bool]:
        return [len(response) > self.limit for response in comparison.responses]

    def _part(self, text: str) -> list[int]:
        return [*self._codec.encode(text, add_special_tokens=False).ids, self._end]
