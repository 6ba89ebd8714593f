"""What the vLLM engine must do, with the fake server and with a real one.

A subclass gives the fixtures `model` and `vllm`. The server's context is CONTEXT.
"""

import asyncio

import pytest

from rollbook.errors import BadRequestError, PromptTooLongError
from rollbook.model.chat import ChatFormat
from tests.support.sampler_bench import PROMPT, open_bench
from tests.support.tiny_models import random_ids

CONTEXT = 2048
ENGINE = "sampler.engine=vllm"


def point_at(server, folder, monkeypatch):
    monkeypatch.setenv("ROLLBOOK_VLLM_URL", server.url)
    monkeypatch.setenv("ROLLBOOK_VLLM_FOLDER", str(folder))


def tokens(completions):
    return [tuple(completion.token_ids) for completion in completions]


class _OnABench:
    overrides = ()

    @pytest.fixture
    async def bench(self, model, vllm, tmp_path, monkeypatch):
        point_at(vllm, tmp_path / "handover", monkeypatch)
        async with open_bench(tmp_path, model, ENGINE, *self.overrides) as bench:
            yield bench


class Updates(_OnABench):
    async def test_log_probs_are_the_learners_through_updates_and_restarts(self, bench, vllm):
        """Every request has one prompt, so a prefix that was cached under other weights would show."""
        errors = {"version 0": await bench.assert_samples_from(0)}
        for version in (1, 2):
            await bench.publish()
            errors[f"version {version}"] = await bench.assert_samples_from(version, oldest_version=version)
        errors["reference and policy at once"] = max(
            await asyncio.gather(
                bench.assert_samples_from(0, reference=True, oldest_version=9, max_tokens=16),
                bench.assert_samples_from(2, temperature=1.3),
            )
        )
        await bench.service.stop()
        bench.service.start()
        errors["after the sampler restarted"] = await bench.assert_samples_from(2, temperature=0.6)

        bench.artifacts.remove(bench.published[2])
        vllm.restart()  # It blocks the event loop, so the sampler never sees the server away.
        errors["after the server restarted"] = await bench.assert_samples_from(2, temperature=1.0)
        print(f"\nlargest log-prob error {self.overrides}:", {name: f"{e:.1e}" for name, e in errors.items()})


class Requests(_OnABench):
    async def test_a_sample_depends_on_its_seed_and_number_alone(self, bench):
        group = tokens(await bench.sample(seed=5))
        assert tokens(await bench.sample([3, 1, 2], seed=5)) == [group[3], group[1], group[2]]
        others = [*tokens(await bench.sample(seed=6)), *tokens(await bench.sample(seed=2**64 - 1))]
        assert len({*group, *others}) == 12

    async def test_choices_are_normalised_among_themselves(self, bench):
        await bench.assert_samples_from(0, choices=["1", "2", "3"], samples=range(12))
        votes = await bench.sample(range(12), choices=["1", "2", "3"], temperature=2)
        assert {(vote.stop_reason, len(vote.token_ids), len(vote.allowed_ids)) for vote in votes} == {
            ("choice", 1, 3)
        }
        assert len({vote.text for vote in votes}) > 1 and {vote.text for vote in votes} <= set("123")

    async def test_greedy_samples_are_the_torch_engines(self, bench, model, tmp_path):
        async with open_bench(tmp_path / "torch", model) as plain:
            for fields in ({}, {"choices": ["1", "2"]}):
                ours, theirs = [await one.sample([0, 1], temperature=0, **fields) for one in (bench, plain)]
                for completion, expected in zip(ours, theirs, strict=True):
                    assert completion.logprobs == pytest.approx(expected.logprobs, abs=1e-4)
                    del completion.logprobs[:], expected.logprobs[:]
                    assert completion == expected

    async def test_a_sample_ends_at_either_eos_id_or_with_the_token_that_completes_a_stop(self, bench):
        chat, fields = ChatFormat.load(bench.plan.config.model), self.long_samples
        eos_ids = {*bench.policies[0].eos_ids, chat.eos_id}
        whole = tokens(await bench.sample(**fields, ignore_eos=True))
        assert {len(ids) for ids in whole} == {fields["max_tokens"]}

        ended = await bench.sample(**fields)
        firsts = [next((n for n, id in enumerate(ids, 1) if id in eos_ids), None) for ids in whole]
        assert tokens(ended) == [ids[:first] for ids, first in zip(whole, firsts, strict=True)]
        assert [one.stop_reason for one in ended] == ["eos" if first else "length" for first in firsts]
        assert len(eos_ids) == 2 and eos_ids <= {one.token_ids[-1] for one in ended}

        pairs = (chat.decode(whole[0][n : n + 2]) for n in range(2, fields["max_tokens"] - 2))
        stops = [next(pair for pair in pairs if pair.isascii())[:-1] or "?", "<|im_start|>"]
        stopped = await bench.sample(**fields, ignore_eos=True, stop=stops)
        assert stopped[0].stop_reason == "stop"
        for completion, ids in zip(stopped, whole, strict=True):
            texts = {count: chat.decode(ids[:count]) for count in range(1, len(ids) + 1)}
            count = next((n for n in texts if any(stop in texts[n] for stop in stops)), len(ids))
            assert (tuple(completion.token_ids), completion.text) == (ids[:count], texts[count])

    async def test_the_servers_limits_are_kept_or_named(self, bench):
        [cut] = await bench.sample([0], random_ids(CONTEXT - 2, seed=1), ignore_eos=True)
        assert (len(cut.token_ids), cut.stop_reason) == (2, "context")
        with pytest.raises(PromptTooLongError, match=f"context of {CONTEXT}"):
            await bench.sample(prompt=[1] * CONTEXT)
        for fields, problem in [
            ({"temperature": 0.005}, "from 0.01 to 2"),
            ({"temperature": 2.5}, "from 0.01 to 2"),
            ({"stop": list("abcde")}, "VLLM_MAX_STOP_STRINGS"),
            ({"choices": ["two words"]}, "single token"),
            ({"prompt": [*PROMPT, 10**6]}, "token ids must be"),
        ]:
            with pytest.raises(BadRequestError, match=problem):
                await bench.sample(**fields)
