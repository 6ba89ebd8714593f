"""Scores a finished search-cpu run on the questions about its held-out region.

    python -m tests.benchmarks.search_learning DIR [QUESTIONS] [ROW...]

Each row is one step of the real recipe, with one rollout for each question and so nothing to learn from.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from rollbook.config import parse_config
from rollbook.history.source import open_run
from rollbook.intervals import Share
from rollbook.plan import read_plan
from rollbook_services.cli import launch
from tests.support.runs import events_of, of_kind


async def config_of(directory):
    async with open_run(str(directory)) as source:
        return (await read_plan(source.log, source.run)).config


def score(config, model, budget, held_out, count):
    table = config.model_dump(mode="json") | {"steps": 1, "world": None, "model": {"name": str(model)}}
    table["recipe"] |= {
        "questions": str(held_out),
        "rubrics": "",
        "prompts": count,
        "group": 1,
        "budget": budget,
    }
    table["recipe"] |= {"temperature": 0.6, "preference": False, "lambda_length": 0}
    table["judge"]["answer_matching"] = "never"
    with tempfile.TemporaryDirectory() as scratch:
        launch.start(Path(scratch), "held-out", parse_config(table), "local")
        terms = [event.reward_assigned.terms for event in of_kind(events_of(scratch), "reward_assigned")]
    assert len(terms) == count
    right = Share(sum(int(term["base"]) for term in terms), count)
    return {"right": str(right), "calls": round(fmean(term["calls"] for term in terms), 2)}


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
    held_out = directory / "stages/world/held-out.jsonl"
    print(
        json.dumps(
            {name: score(config, *rows[name], held_out, int(count)) for name in wanted or rows}, indent=2
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
