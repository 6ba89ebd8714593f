"""Changing how many pods a service has."""

from collections.abc import Sequence
from typing import Any

from kubernetes.client import AppsV1Api, AutoscalingV2Api

from rollbook.cluster.bus import NATS
from rollbook.cluster.release import Release, Workload
from rollbook.errors import RollbookError
from rollbook.events import GAME_MASTER, LEARNER

_FIXED = {
    LEARNER: "its pods are the learner.nodes that its run started with",
    NATS: "its number of servers is chosen when the chart is installed",
}


def scale(release: Release, service: str, replicas: int, run: str | None) -> Workload:
    """Returns the workload as it was."""
    if service in _FIXED:
        raise RollbookError(f"{service} cannot be scaled: {_FIXED[service]}")
    if service == GAME_MASTER and replicas > 1:
        raise RollbookError(f"a run has one {GAME_MASTER}: give 1, or 0 to pause it")
    workload = _choose(release.workloads(), service, run)
    cluster = release.cluster
    listing = AutoscalingV2Api(cluster.client).list_namespaced_horizontal_pod_autoscaler
    autoscalers: list[Any] = cluster.call(listing).items
    for autoscaler in autoscalers:
        if autoscaler.spec.scale_target_ref.name == workload.name:
            raise RollbookError(
                f"the autoscaler {autoscaler.metadata.name} would undo that: change its bounds instead"
            )
    patch = AppsV1Api(cluster.client).patch_namespaced_deployment_scale
    change = [{"op": "add", "path": "/spec/replicas", "value": replicas}]
    cluster.call(patch, name=workload.name, body=change)
    return workload


def _choose(workloads: Sequence[Workload], service: str, run: str | None) -> Workload:
    found = {workload.run: workload for workload in workloads if workload.service == service}
    if not found:
        services = sorted({workload.service for workload in workloads} - _FIXED.keys())
        raise RollbookError(f"the release has no service {service!r}: choose from {', '.join(services)}")
    if run in found:
        return found[run]
    if None in found:
        raise RollbookError(f"every run shares the {service}: leave --run out")
    if run is None and len(found) == 1:
        return next(iter(found.values()))
    problem = f"several runs have a {service}" if run is None else f"no run named {run!r} has a {service}"
    raise RollbookError(f"{problem}: give --run, one of {', '.join(map(str, found))}")
