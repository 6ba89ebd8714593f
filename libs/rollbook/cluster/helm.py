"""Changing a release's values, with the very chart that it was installed from."""

import base64
import gzip
import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kubernetes.client import CoreV1Api

from rollbook.cluster.release import Release
from rollbook.errors import RollbookError


@dataclass(frozen=True)
class Installed:
    """Helm's own record of a release."""

    release: Release
    chart: dict[str, Any]
    values: dict[str, Any]
    """Only those that its user gave."""

    @property
    def runs(self) -> dict[str, Any]:
        return {name: run for name, run in (self.values.get("runs") or {}).items() if run is not None}

    def set_runs(self, runs: dict[str, Any]) -> None:
        if not shutil.which("helm"):
            raise RollbookError("helm is not on PATH: install it, since a run is a part of the release")
        cluster = self.release.cluster
        with tempfile.TemporaryDirectory() as folder:
            _write_chart(self.chart, Path(folder))
            command = ["helm", "upgrade", self.release.name, folder, "--reset-values", "--values=-"]
            result = subprocess.run(
                [*command, f"--namespace={cluster.namespace}", f"--kube-context={cluster.context}"],
                input=json.dumps(self.values | {"runs": runs}, ensure_ascii=False, default=str),
                capture_output=True,
                encoding="utf-8",
                env=os.environ | {"KUBECONFIG": cluster.kubeconfig},
            )
        if result.returncode:
            raise RollbookError(f"helm could not change the release: {result.stderr.split('Error: ', 1)[-1]}")


def read_installed(release: Release) -> Installed:
    listing = CoreV1Api(release.cluster.client).list_namespaced_secret
    selector = f"owner=helm,name={release.name},status=deployed"
    secrets: list[Any] = release.cluster.call(listing, label_selector=selector).items
    if not secrets:
        raise RollbookError(
            f"Helm has no deployed release {release.name}: add or remove the run under `runs` in its values"
        )
    latest = max(secrets, key=lambda secret: int(secret.metadata.labels["version"]))
    record = json.loads(gzip.decompress(base64.b64decode(base64.b64decode(latest.data["release"]))))
    return Installed(release, record["chart"], record.get("config") or {})


def _write_chart(chart: dict[str, Any], folder: Path) -> None:
    files = {file["name"]: base64.b64decode(file["data"]) for file in chart["templates"] + chart["files"]}
    files["Chart.yaml"] = json.dumps(chart["metadata"], ensure_ascii=False).encode()
    files["values.yaml"] = json.dumps(chart["values"], ensure_ascii=False).encode()
    files["values.schema.json"] = base64.b64decode(chart["schema"])
    for name, content in files.items():
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise RollbookError(f"the release's chart has a file outside itself, {name!r}: install it again")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
