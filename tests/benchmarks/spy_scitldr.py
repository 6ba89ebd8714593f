"""A short spy run of the 135M model on SciTLDR's abstracts, measured on its dev split before and after.

    python -m tests.benchmarks.spy_scitldr DATA OUT [--steps N] [--games N]

DATA holds train.jsonl and dev.jsonl of SciTLDR-A. Training reads the abstracts alone. ROUGE-L is that of
sampled outputs against the best-matching reference summary.
"""

import argparse
import random
from pathlib import Path

from rollbook.config import load_config
from rollbook.model.chat import ChatFormat
from rollbook.records import read_records
from tests.benchmarks.spy_held_out import play_held_out, report
from tests.support import runs
from tests.support.tiny_models import load_engine


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--games", type=int, default=40)
    options = parser.parse_args()

    overrides = [
        f"steps={options.steps}",
        f"recipe.documents={options.data / 'train.jsonl'}",
        "recipe.text_field=source",
        "recipe.batch=4",
    ]
    config = load_config("spy-cpu", overrides)
    rows = [
        (" ".join(row.texts("source")), row.texts("target"))
        for row in read_records(options.data / "dev.jsonl")
    ]
    uncut = [row for row in rows if len(row[0]) <= config.recipe.document_chars]
    held_out = random.Random(0).sample(uncut, options.games)

    def measure(model):
        return play_held_out(load_engine(model)[1], ChatFormat.load(model), config.recipe, held_out)

    report("before", before := measure(config.model))
    print(runs.rollbook_here("run", "spy-cpu", "--out", options.out, *(f"--set={one}" for one in overrides)))
    trained = config.model.model_copy(update={"name": str(options.out / "model")})
    report(f"after {options.steps} steps", measure(trained), {"before": before})


if __name__ == "__main__":
    main()
