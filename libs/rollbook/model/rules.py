"""What a sample request may ask for, and where a completion ends. Every engine keeps the same rules."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from rollbook.errors import BadRequestError, PromptTooLongError
from rollbook.model.chat import ChatFormat
from rollbook.v1.rollout_pb2 import Completion, Sampling


def eos_ids_in(generation_config: Any, config: Any) -> frozenset[int]:
    ids: set[int] = set()
    for source in (generation_config, config.get_text_config()):
        eos = getattr(source, "eos_token_id", None)
        ids.update([eos] if isinstance(eos, int) else eos or [])
    return frozenset(ids)


@dataclass(frozen=True)
class Rules:
    chat: ChatFormat
    context: int
    vocabulary: int
    model_eos_ids: Collection[int]
    coldest: float
    hottest: float

    def check(self, prompt_ids: Sequence[int], sampling: Sampling) -> None:
        """Refuse a request that could never run. Safe from any thread."""
        if not (length := len(prompt_ids)):
            raise BadRequestError("the prompt is empty. Send at least one token")
        if length >= self.context:
            raise PromptTooLongError(
                f"a prompt of {length} tokens fills the context of {self.context}. Shorten it"
            )
        if min(prompt_ids) < 0 or max(prompt_ids) >= self.vocabulary:
            raise BadRequestError(
                f"token ids must be from 0 to {self.vocabulary - 1}. Use the model's tokenizer"
            )
        if sampling.temperature != 0 and not self.coldest <= sampling.temperature <= self.hottest:
            raise BadRequestError(
                f"the temperature is {sampling.temperature}. "
                f"Use 0, or from {self.coldest:g} to {self.hottest:g}"
            )
        if not sampling.max_tokens:
            raise BadRequestError("max_tokens is 0. Ask for at least one token")
        if "" in sampling.stop:
            raise BadRequestError("a stop string is empty. Leave it out")
        self.chat.choice_ids(sampling.choices)


class Ending:
    """For the completions of one request."""

    def __init__(self, rules: Rules, prompt_length: int, sampling: Sampling) -> None:
        self._chat = chat = rules.chat
        self._sampling = sampling
        self.allowed = chat.choice_ids(sampling.choices)
        self.new_tokens = min(sampling.max_tokens, rules.context - prompt_length)
        eos_ids = () if sampling.ignore_eos else (*rules.model_eos_ids, chat.eos_id)
        self.eos_ids = {id for id in eos_ids if id is not None}
        # A stop string lies within this many of the last tokens, since a token has at least one byte.
        self._window = max((len(stop.encode()) for stop in sampling.stop), default=0)

    def has_stop(self, ids: Sequence[int]) -> bool:
        text = self._chat.decode(ids) if self._window else ""
        return any(stop in text for stop in self._sampling.stop)

    def extend(self, completion: Completion, token: int, logprob: float) -> bool:
        """Add a token, and say whether it ends the completion."""
        ids = completion.token_ids
        ids.append(token)
        completion.logprobs.append(logprob)
        if self.allowed:
            completion.stop_reason = "choice"
        elif token in self.eos_ids:
            completion.stop_reason = "eos"
        elif self._window and self.has_stop(ids[-self._window :]):
            completion.stop_reason = "stop"
        elif len(ids) == self.new_tokens:
            completion.stop_reason = "length" if len(ids) == self._sampling.max_tokens else "context"
        else:
            return False
        completion.text = self._chat.decode(ids[:-1] if completion.stop_reason == "eos" else ids)
        completion.thinking_tokens = self._chat.thinking_tokens(ids, completion.text)
        return True
