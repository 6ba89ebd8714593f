"""Sampling alone, on the headline step's work, against one batched call of transformers' `generate`."""

import random
import statistics
import time

import torch
from transformers import AutoModelForCausalLM

from rollbook.model.chat import ChatFormat
from rollbook.model.engine import Engine
from rollbook.model.policy import Policy
from rollbook.model.settings import ModelSettings, SamplerSettings
from rollbook.v1.rollout_pb2 import Sampling
from tests.benchmarks.bench_recipe import prompt_of
from tests.benchmarks.whole_step import Shape, compared, write_prompts

TURNS = 3


def measure() -> dict:
    shape = Shape()
    settings = ModelSettings(name=shape.model, device="cpu")
    chat = ChatFormat.load(settings)
    prompts = [chat.encode(prompt_of(text))[0] for text in write_prompts(shape, chat, random.Random(0))]
    engine = Engine(Policy.load(settings, trainable=False), chat, SamplerSettings())
    model = AutoModelForCausalLM.from_pretrained(shape.files, dtype=torch.float32)

    def ours():
        sampling = Sampling(max_tokens=shape.new_tokens, temperature=1.0, ignore_eos=True)
        for key, ids in enumerate(prompts):
            engine.submit(key, ids, sampling, range(shape.group))
        tokens = 0
        while not engine.idle:
            tokens += sum(len(reply.token_ids) for _, group in engine.step() for reply in group)
        return tokens

    def peer():
        lengths = {"min_new_tokens": shape.new_tokens, "max_new_tokens": shape.new_tokens}
        ids = torch.tensor(prompts)
        options = {"attention_mask": torch.ones_like(ids), "do_sample": True, "top_k": 0}
        output = model.generate(ids, num_return_sequences=shape.group, **options, **lengths)
        return output[:, shape.prompt_tokens :].numel()

    def timed(side):
        start = time.perf_counter()
        assert side() == shape.samples * shape.new_tokens
        return time.perf_counter() - start

    turns = [(timed(ours), timed(peer)) for _ in range(TURNS)]
    return compared(*map(statistics.median, zip(*turns, strict=True)), "s")
