import asyncio

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from rollbook.errors import RollbookError
from rollbook.judging.chat_model import open_chat_model
from rollbook.judging.judge import Judge
from rollbook.judging.settings import JudgeSettings
from rollbook.model.engine import Engine
from rollbook.model.network import Network
from rollbook.v1.judging_pb2 import JudgementRequested
from rollbook.v1.rollout_pb2 import Message
from tests.support.tiny_models import build_tiny_model

HELLO = [Message(role="user", content="Hello")]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return JudgeSettings(model=str(build_tiny_model(tmp_path_factory.mktemp("judge"))), device="cpu")


@pytest.mark.parametrize("family", ["llama", "mistral"])
async def test_chances_are_those_of_plain_transformers(tmp_path, family):
    folder = build_tiny_model(tmp_path, family)
    questions = ["A long opening that is shared. Is it red?", "A long opening that is shared. Blue?", "Hm?"]
    async with open_chat_model(JudgeSettings(model=str(folder), device="cpu")) as model:
        two, one = await asyncio.gather(
            model.chances_of_yes(questions[:2]), model.chances_of_yes(questions[2:])
        )
    plain, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    for question, chance in zip(questions, two + one, strict=True):
        ids = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\nAnswer:\n")
        odds = (
            plain(torch.tensor([ids])).logits[0, -1].softmax(0)[tokenizer.convert_tokens_to_ids(list("YyNn"))]
        )
        assert chance == pytest.approx((odds[:2].sum() / odds.sum()).item(), abs=1e-4)


async def test_a_response_is_read_once_for_all_its_rubrics(tiny, monkeypatch):
    passes, hidden = [], Network.hidden
    async with open_chat_model(tiny) as model:
        monkeypatch.setattr(
            Network,
            "hidden",
            lambda self, tokens, *rest: passes.append(len(tokens)) or hidden(self, tokens, *rest),
        )
        judged = await Judge(model).judge(JudgementRequested(response="x" * 1000, rubrics=list("pqrs")))
    assert len(judged.verdicts) == 4
    assert len(passes) == 1
    assert 1000 < passes[0] < 2000


async def test_a_response_beyond_the_context_fails(tiny):
    async with open_chat_model(tiny) as model:
        judged = await Judge(model).judge(JudgementRequested(response="x" * 5000, rubrics=["r"]))
    assert (judged.ok, judged.verdicts[0].method) == (False, "rule")


async def test_a_completion_depends_on_its_seed_and_not_on_its_batch(tiny):
    async with open_chat_model(tiny) as model:

        def sample(seed):
            return model.complete(HELLO, max_tokens=8, temperature=1, seed=seed)

        together = await asyncio.gather(*map(sample, range(3)))
        assert together == [await sample(seed) for seed in range(3)]
    assert len(set(together)) == 3


async def test_a_failed_step_reaches_its_callers_and_the_next_call_works(tiny, monkeypatch):
    async with open_chat_model(tiny) as model, asyncio.timeout(30):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(Engine, "step", lambda self: 1 / 0)
            await model.complete(HELLO, max_tokens=4)
        assert await model.complete(HELLO, max_tokens=4)


async def test_a_pinned_judge_cannot_drift(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = build_tiny_model(tmp_path / "judge")
    pinned = JudgeSettings(model="judge").pinned()
    assert pinned.model == str(folder.resolve())
    build_tiny_model(folder, seed=1)
    with pytest.raises(RollbookError, match="has changed"):
        async with open_chat_model(pinned):
            pass
