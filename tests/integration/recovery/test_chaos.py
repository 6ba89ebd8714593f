"""ROLLBOOK_CHAOS_KILLS=100 asks for the long version, and ROLLBOOK_CHAOS_SEED for other moments."""

import math
import os

import pytest

from tests.support.chaos import processes_of, survive
from tests.support.runs import azr_config

KILLS = int(os.environ.get("ROLLBOOK_CHAOS_KILLS", "0"))
SEED = int(os.environ.get("ROLLBOOK_CHAOS_SEED", "0"))


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return azr_config(tmp_path_factory.mktemp("azr"))


@pytest.mark.parametrize("staleness", [0, 1])
@pytest.mark.parametrize("bus", ["nats", "local"])
def test_a_run_survives_sigkill(config, tmp_path, bus, staleness):
    processes = processes_of(config, bus)
    if KILLS:  # Half for each staleness.
        victims = processes * math.ceil(KILLS / 2 / len(processes))
    else:
        victims = processes[staleness::2] if bus == "nats" else processes * 2
    overrides = [f"staleness={staleness}", f"steps={min(len(victims), 30) + 1}"]
    counts = survive(config, tmp_path, victims, bus=bus, seed=2 * SEED + staleness, overrides=overrides)
    print(dict(sorted(counts.items())))
    assert sum(count for name, count in counts.items() if name.startswith("kills")) == len(victims)
