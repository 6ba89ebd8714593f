"""The frozen starting policy's answers. They never change, so each prompt's are sampled once."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import xxhash

from rollbook.thinking import visible_reply
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import Prompt


@dataclass(frozen=True, slots=True)
class Reference:
    text: str
    length: int
    origin: str
    """The id of its rollout."""

    @classmethod
    def of(cls, rollout: Event) -> "Reference":
        episode = rollout.rollout_finished.episode
        return cls(visible_reply(episode.final_text), max(1, episode.final_tokens), rollout.id)


References = dict[str, tuple[Reference, ...]]
"""By prompt, oldest first."""


def prompt_key(prompt: Prompt) -> str:
    return xxhash.xxh3_128_hexdigest(repr([(turn.role, turn.content) for turn in prompt.messages]).encode())


def remembered(memory: References, events: Iterable[Event], limit: int) -> References:
    """`events` has each request followed by its rollouts.

    A reference whose searches failed is worse than the starting policy, so its prompt is sampled again.
    """
    grown, key, spoilt = memory.copy(), "", set()
    for event in events:
        if event.rollouts_requested.sampling.reference:
            key = prompt_key(event.rollouts_requested.prompt)
            grown.pop(key, None)
        elif event.rollout_finished.role == "reference":
            grown[key] = (*grown.get(key, ()), Reference.of(event))
            if event.rollout_finished.episode.failed_calls:
                spoilt.add(key)
    for key in spoilt:
        grown.pop(key, None)
    for key in list(islice(grown, max(0, len(grown) - limit))):
        del grown[key]
    return grown
