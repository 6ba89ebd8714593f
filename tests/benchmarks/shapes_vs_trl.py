"""Whole steps of other shapes against TRL's. The headline figure is the worst of them.

python -m tests.benchmarks.shapes_vs_trl [SHAPE]...
"""

import json
import sys

from tests.benchmarks.whole_step import Shape, against_trl

SHAPES = {
    "360m": Shape(
        "HuggingFaceTB/SmolLM2-360M-Instruct", prompts=2, prompt_tokens=200, group=4, new_tokens=48
    ),
    "long-prompts": Shape(prompts=1, prompt_tokens=1200, group=4, new_tokens=32),
    "long-answers": Shape(prompts=2, prompt_tokens=40, group=4, new_tokens=256),
    "groups-of-2": Shape(prompts=4, group=2),
    "groups-of-16": Shape(prompts=1, prompt_tokens=150, group=16),
    "lora": Shape(prompts=1, lora_rank=16),
}


def measure(names=SHAPES) -> dict:
    results = {name: against_trl(SHAPES[name], turns=[(2, 1)]) for name in names}
    worst = min(results.values(), key=lambda result: result["ratio"])
    return {figure: worst[figure] for figure in ("ours", "peer", "ratio", "unit")} | results


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1:] or SHAPES)))
