"""`explain` must answer within a second, and of such commands it imports the most."""

import subprocess
import sys

from tests.support.runs import ROOT

HEAVY = {"torch", "numpy", "grpc", "httpx", "aiohttp", "nats", "rollbook.evaluation", "rollbook.tracking"}


def test_explaining_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rollbook_services.cli", "explain"]
    command += [ROOT / "tests/data/logs/azr-v1.jsonl", "1/solve/deduction/0/0/reward"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "rollbook.history.explain" in loaded and not loaded & HEAVY
