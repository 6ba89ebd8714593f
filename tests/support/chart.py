"""The chart as `helm template` renders it."""

import json
import os
import subprocess
from functools import cache

import yaml

from tests.support.runs import ROOT

CHART = ROOT / "charts/rollbook"
EXAMPLES = sorted(path.stem for path in (ROOT / "k8s/values").glob("*.yaml"))
COMPONENT, RUN = "app.kubernetes.io/component", "rollbook.dev/run"
PREFIX = "demo-rollbook"


class RefusedError(Exception):
    pass


def helm(*args, examples=(), values=None):
    files = [f"--values={ROOT}/k8s/values/{name}.yaml" for name in examples]
    done = subprocess.run(
        ["helm", *args, str(CHART), *files, "--values=-"],
        input=json.dumps(values or {}),
        env=os.environ | {"KUBECONFIG": os.devnull},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RefusedError(done.stdout + done.stderr)
    return done.stdout


def render(*examples, **values):
    return _render(examples, json.dumps(values))


@cache
def _render(examples, values):
    text = helm("template", "demo", "--namespace=training", examples=examples, values=json.loads(values))
    return Release([item for item in yaml.load_all(text, yaml.CSafeLoader) if item])


class Release:
    def __init__(self, objects):
        self.objects = objects
        self.pods = [
            Pod(item["spec"].get("template", item))
            for item in self.of_kind("Deployment", "StatefulSet", "Job", "Pod")
        ]

    def of_kind(self, *kinds):
        return [item for item in self.objects if item["kind"] in kinds]

    def named(self, kind, suffix):
        [item] = [item for item in self.of_kind(kind) if item["metadata"]["name"] == f"{PREFIX}-{suffix}"]
        return item

    def pod(self, component, run=None):
        [pod] = [pod for pod in self.pods if pod.component == component and run in (None, pod.run)]
        return pod


class Pod:
    def __init__(self, template):
        self.labels, self.spec = template["metadata"]["labels"], template["spec"]
        self.component, self.run = self.labels[COMPONENT], self.labels.get(RUN)
        self.name = f"{self.run}/{self.component}" if self.run else self.component
        self.containers = {
            container["name"]: container
            for container in (*self.spec.get("initContainers", ()), *self.spec["containers"])
        }
        self.main = self.spec["containers"][0]

    def secrets(self):
        """Each key that it can read, as SECRET/KEY, or SECRET/* for all of them."""
        found = {f"{v['secret']['secretName']}/*" for v in self.spec["volumes"] if "secret" in v}
        for container in self.containers.values():
            found |= {f"{source['secretRef']['name']}/*" for source in container.get("envFrom", ())}
            keys = (entry.get("valueFrom", {}).get("secretKeyRef") for entry in container["env"])
            found |= {f"{key['name']}/{key['key']}" for key in keys if key}
        return found


def variables(container):
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in container["env"]}
