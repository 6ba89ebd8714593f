"""A sample request in vLLM's terms, and its answer in ours."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import xxhash

from rollbook.errors import RollbookError
from rollbook.model.rules import Ending
from rollbook.v1.rollout_pb2 import Completion
from rollbook.v1.services_pb2 import SampleRequest

# vLLM silently raises a lower temperature, and refuses a higher one.
COLDEST, HOTTEST = 0.01, 2.0
_NOT_FINITE = -9999.0


def request_bodies(request: SampleRequest, ending: Ending) -> list[dict[str, object]]:
    """One for each run of consecutive samples. Their choices, in order, are the request's completions."""
    sampling = request.sampling
    shared = {
        "prompt": list(request.prompt_ids),
        "max_tokens": 1 if ending.allowed else ending.new_tokens,
        "temperature": sampling.temperature,
        "allowed_token_ids": ending.allowed or None,
        "stop": list(sampling.stop),
        # The server's own end-of-sequence ids are replaced by the ones that the torch engine has.
        "ignore_eos": True,
        "stop_token_ids": sorted(ending.eos_ids),
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
        "logprobs": 0,
        "return_token_ids": True,
    }
    # vLLM gives choice i the seed + i. Hashing keeps the groups of neighbouring seeds apart.
    seed = xxhash.xxh3_64_intdigest(str(sampling.seed).encode()) >> 2
    samples = list(request.samples or [0])
    # It also refuses several greedy choices.
    runs = _consecutive(samples) if sampling.temperature else [[sample] for sample in samples]
    return [shared | {"n": len(run), "seed": seed + run[0]} for run in runs]


def read_completion(choice: Any, ending: Ending) -> Completion:
    ids, logprobs = choice["token_ids"], choice["logprobs"]["token_logprobs"]
    if not all(logprob is not None and logprob > _NOT_FINITE for logprob in logprobs):
        raise RollbookError("the model's logits are not finite. Go back to earlier weights")
    # vLLM sees a stop string late if its token ends within a character. Only then is each token looked at.
    sure = 0 if ending.has_stop(ids[:-1]) else len(ids) - 1
    completion = Completion(token_ids=ids[:sure], logprobs=logprobs[:sure], allowed_ids=ending.allowed)
    for token, logprob in zip(ids[sure:], logprobs[sure:], strict=True):
        if ending.extend(completion, token, logprob):
            return completion
    raise RollbookError(f"vLLM cut a sample short, with the reason {choice['finish_reason']!r}")


def _consecutive(samples: Sequence[int]) -> list[list[int]]:
    runs = groupby(enumerate(samples), lambda place: place[1] - place[0])
    return [[sample for _, sample in run] for _, run in runs]
