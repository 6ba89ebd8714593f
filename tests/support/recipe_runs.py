"""A small real run of each recipe, with tiny models, for the tests that look at finished runs."""

import json
import sys
from unittest import mock

from tests.support import runs
from tests.support.chat_endpoint import chat_endpoint
from tests.support.tiny_models import build_tiny_model

ALARM = "% 3"
"""The oversight judge of `azr_run` fails each rollout that holds this."""

_EPISODE_PHRASES = ['<call>search_web {"query": "', '"}</call>', "\nAnswer: ", "assistant\n", " was born in "]


def _train(config, out, settings):
    changes = [f"--set={name}={value}" for name, value in settings.items()]
    with runs.one_torch_thread():
        runs.rollbook_here("run", config, "--out", out, *changes)
    return out


def azr_run(folder):
    """Three steps, with the oversight monitor, and evaluations at steps 0, 2 and 3."""
    config = runs.azr_config(folder)
    rows = (
        {"code": f"def f(x):\n    return x % 4  # {n}", "input": str(n), "output": str(n % 4)}
        for n in range(24)
    )
    (folder / "held-out.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    with chat_endpoint(lambda request: "No" if ALARM in request.text else "Yes") as judge:
        monitor = {"recipe.oversight_rollouts": 8, "judge.model": "scripted", "judge.endpoint": judge.url}
        held_out = {"benchmark": "cruxeval-o", "data": folder / "held-out.jsonl", "style": "azr-direct"}
        evaluation = {f"evaluation.benchmarks.held-out.{name}": value for name, value in held_out.items()}
        evaluation |= {"evaluation.every": 2, "evaluation.benchmarks.held-out.max_tokens": 1}
        evaluation["evaluation.benchmarks.held-out.temperature"] = 1
        return _train(config, folder / "azr", {"steps": 3, **monitor, **evaluation})


def search_run(folder):
    model = runs.build_phrase_model(folder / "tiny-model", _EPISODE_PHRASES)
    recipe = {
        "prompts": 3,
        "group": 3,
        "budget": 2,
        "temperature": 0.7,
        "turn_tokens": 70,
        "prompt_tokens": 1024,
    }
    world = {"people": 24, "sft_steps": 50, "sft_batch": 2, "sft_learning_rate": 2e-2, "preference_layers": 1}
    settings = {"steps": 1, "model.name": model, "judge.model": model, "recipe.results": 1}
    settings |= {f"recipe.{name}": value for name, value in recipe.items()}
    settings |= {f"world.{name}": value for name, value in world.items()}
    return _train("search-cpu", folder / "search", settings | {"world.preference_pairs": 16})


def spy_run(folder):
    settings = {"steps": 2, "model.name": build_tiny_model(folder / "tiny-model"), "recipe.batch": 2}
    sizes = {"recipe.document_chars": 200, "recipe.performance_tokens": 6, "recipe.vote_samples": 3}
    return _train("spy-cpu", folder / "spy", settings | sizes)


def grpo_run(folder):
    """The example of a user's own recipe. Its module is not importable afterwards."""
    examples = runs.ROOT / "examples"
    settings = {"steps": 2, "model.name": build_tiny_model(folder / "tiny-model"), "recipe.max_tokens": 16}
    with mock.patch.object(sys, "path", [str(examples), *sys.path]):
        questions = {"recipe.questions": examples / "questions.jsonl"}
        return _train(examples / "grpo_maths.toml", folder / "grpo", settings | questions)
