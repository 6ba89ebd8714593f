"""The headline: a whole step against TRL's.

python -m tests.benchmarks.step_vs_trl [MODEL]
"""

import json
import sys

from tests.benchmarks.whole_step import MODEL, Shape, against_trl


def measure(model=MODEL) -> dict:
    return against_trl(Shape(model), turns=[(3, 2), (3, 1)])


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
