"""Runs are added to Helm's real record of the chart. In place of an upgrade, Helm renders the result."""

import base64
import gzip
import json
import os
import re
import shutil
import subprocess

import pytest

from rollbook.errors import RollbookError
from tests.support.kubernetes_api import kubernetes_api
from tests.support.runs import ROOT, rollbook_here


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    install = ["helm", "install", "rb", ROOT / "charts/rollbook", "--dry-run=client", "--output=json"]
    values = ["--set=runs.first.preset=spy-cpu", "--set=settings.seed=77"]
    variables = os.environ | {"KUBECONFIG": str(tmp_path_factory.mktemp("helm") / "none")}
    return json.loads(
        subprocess.run([*install, *values], env=variables, capture_output=True, check=True).stdout
    )


@pytest.fixture
def cluster(record, tmp_path, monkeypatch):
    """Runs a command, and returns the manifests that it would have applied."""
    manifests, helm = tmp_path / "manifests.yaml", tmp_path / "helm"
    helm.write_text(
        f'#!/bin/sh\nexec "{shutil.which("helm")}" template "$2" "$3" --values=- > "{manifests}"\n'
    )
    helm.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    def run(*args, record=record):
        with kubernetes_api(tmp_path / "kubeconfig") as api:
            api.add_release("rb", "unused")
            stored = base64.b64encode(base64.b64encode(gzip.compress(json.dumps(record).encode()))).decode()
            labels = {"owner": "helm", "name": "rb", "status": "deployed", "version": "1"}
            api.add("secrets", "record", labels, data={"release": stored})
            rollbook_here("cluster", *args)
        return manifests.read_text()

    return run


def runs_in(manifests):
    return sorted(set(re.findall(r"""rollbook.dev/run: ["']?([\w-]+)""", manifests)))


def test_a_new_run_joins_the_others_with_its_settings_and_files(cluster, tmp_path):
    seeds = json.dumps(
        {"program": "def f(x):\n    return x + '😀{{ 1 }}'", "input": "'a'"}, ensure_ascii=False
    )
    seeds = f"\ufeff{seeds}\r\n".encode()
    (tmp_path / "seeds.jsonl").write_bytes(seeds)
    manifests = cluster(
        "run", "azr-cpu", "--steps", 4321, "--set", f"recipe.seed_file={tmp_path}/seeds.jsonl"
    )
    new, first = runs_in(manifests)
    assert first == "first" and re.fullmatch("azr-cpu-[0-9a-f]{6}", new)
    assert '"steps" = 4321' in manifests and manifests.count('"seed" = 77') == 2
    assert base64.b64encode(seeds).decode() in manifests


def test_removing_the_last_run_leaves_the_shared_services(cluster):
    manifests = cluster("remove", "first")
    assert runs_in(manifests) == [] and "executor-sandbox" in manifests


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (["run", "azr-cpu", "--name", "first"], "already has a run named first"),
        (["run", "azr-cpu", "--name", "My_Run"], "small letters"),
        (["run", "azr-cpu", "--set", "stpes=2"], "did you mean steps"),
        (["remove", "second"], "no run named 'second'. It has: first"),
    ],
)
def test_a_mistake_is_named(cluster, args, problem):
    with pytest.raises(RollbookError, match=problem):
        cluster(*args)


def test_a_record_cannot_write_outside_its_folder(cluster, record, tmp_path):
    chart = record["chart"] | {"files": [{"name": str(tmp_path / "stray"), "data": ""}]}
    with pytest.raises(RollbookError, match="outside itself"):
        cluster("remove", "first", record=record | {"chart": chart})
    assert not (tmp_path / "stray").exists()
