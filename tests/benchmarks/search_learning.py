"""Scores a finished search-cpu run on the questions about its held-out region.

    python -m tests.benchmarks.search_learning DIR [QUESTIONS] [ROW...]

Each row is one `rollbook eval search-qa`, with the run's own limits.
"""

import asyncio
import json
import sys
from pathlib import Path

from rollbook.history.source import open_run
from rollbook.intervals import described_score
from rollbook.plan import read_plan
from tests.support.runs import rollbook_here


async def config_of(directory):
    async with open_run(str(directory)) as source:
        return (await read_plan(source.log, source.run)).config


def score(directory, recipe, model, budget, count):
    world = directory / "stages/world"
    settings = {"results": recipe.results, "result_chars": recipe.result_chars}
    said = rollbook_here(
        *(
            "eval",
            "search-qa",
            "--model",
            model,
            "--data",
            world / "held-out.jsonl",
            "--index",
            world / "index",
        ),
        *("--limit", count, "--budget", budget, "--max-tokens", recipe.turn_tokens, "--json"),
        *(f"--set={name}={value}" for name, value in settings.items()),
    )
    result = json.loads(said)
    return {
        "right": described_score(result["score"], result["interval"], result["n"], result["unscored"]),
        **result["metrics"],
    }


def main(directory, count=100, *wanted):
    directory = Path(directory).resolve()
    config, sft = (asyncio.run(config_of(path)) for path in (directory, directory / "stages/sft"))
    budget = config.recipe.budget
    rows = {
        "untrained": (sft.model.name, budget),
        "sft": (config.model.name, budget),
        "rl": (directory / "model", budget),
        "rl-budget-0": (directory / "model", 0),
    }
    print(
        json.dumps(
            {name: score(directory, config.recipe, *rows[name], count) for name in wanted or rows}, indent=2
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
