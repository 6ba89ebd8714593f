"""A release of the chart, found by the labels on its objects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kubernetes.client import AppsV1Api, CoreV1Api

from rollbook.cluster.api import Cluster
from rollbook.errors import RollbookError

_OURS = "app.kubernetes.io/name=rollbook"
_RELEASE = "app.kubernetes.io/instance"
_SERVICE = "app.kubernetes.io/component"
_RUN = "rollbook.dev/run"


@dataclass(frozen=True)
class Pod:
    name: str
    service: str
    run: str | None
    node: str | None
    ready: bool
    restarts: int
    state: str
    """For a pod that is not ready, why."""


@dataclass(frozen=True)
class Workload:
    """A Deployment or a StatefulSet."""

    name: str
    service: str
    run: str | None
    replicas: int
    pods: list[Pod]

    @property
    def ready(self) -> int:
        return sum(pod.ready for pod in self.pods)


@dataclass(frozen=True)
class Release:
    cluster: Cluster
    name: str
    info: dict[str, str]
    """What the chart says of itself, such as where the bus's password is."""

    def workloads(self) -> list[Workload]:
        apps = AppsV1Api(self.cluster.client)
        pods: dict[tuple[str, str | None], list[Pod]] = {}
        for pod in map(_pod, self._list(CoreV1Api(self.cluster.client).list_namespaced_pod)):
            pods.setdefault((pod.service, pod.run), []).append(pod)
        workloads = [
            Workload(one.metadata.name, *_role(one), one.spec.replicas, pods.get(_role(one), []))
            for method in (apps.list_namespaced_deployment, apps.list_namespaced_stateful_set)
            for one in self._list(method)
        ]
        return sorted(workloads, key=lambda workload: (workload.run or "", workload.service))

    def _list(self, method: Callable[..., Any]) -> list[Any]:
        return list(self.cluster.call(method, label_selector=f"{_OURS},{_RELEASE}={self.name}").items)


def find_release(cluster: Cluster, name: str | None) -> Release:
    """Without a name, the namespace's only one."""
    listing = CoreV1Api(cluster.client).list_namespaced_config_map
    maps: list[Any] = cluster.call(listing, label_selector=f"{_OURS},{_SERVICE}=info").items
    infos = {one.metadata.labels[_RELEASE]: one.data for one in maps}
    where = f"namespace {cluster.namespace} of context {cluster.context}"
    if not infos:
        raise RollbookError(f"Rollbook is not installed in {where}: give --namespace, or install the chart")
    if name is None and len(infos) == 1:
        [name] = infos
    if name is None or name not in infos:
        problem = "has several releases" if name is None else f"has no release {name!r}"
        raise RollbookError(f"{where} {problem}: give --release, one of {', '.join(sorted(infos))}")
    return Release(cluster, name, infos[name])


def _role(thing: Any) -> tuple[str, str | None]:
    return thing.metadata.labels.get(_SERVICE, ""), thing.metadata.labels.get(_RUN)


def _pod(pod: Any) -> Pod:
    containers = [*(pod.status.init_container_statuses or []), *(pod.status.container_statuses or [])]
    conditions = {condition.type: condition for condition in pod.status.conditions or []}
    leaving = pod.metadata.deletion_timestamp is not None
    ready = not leaving and "Ready" in conditions and conditions["Ready"].status == "True"
    state = "Ready" if ready else "Terminating" if leaving else _obstacle(pod, containers, conditions)
    restarts = sum(container.restart_count for container in containers)
    return Pod(pod.metadata.name, *_role(pod), pod.spec.node_name, ready, restarts, state)


def _obstacle(pod: Any, containers: list[Any], conditions: dict[str, Any]) -> str:
    if (scheduled := conditions.get("PodScheduled")) and scheduled.status == "False":
        return f"{scheduled.reason}: {scheduled.message}"
    if pod.status.reason:  # such as Evicted
        return str(pod.status.reason)
    for container in containers:
        if container.ready:
            continue
        waiting = container.state.waiting
        if end := container.state.terminated or container.last_state.terminated:
            words = f": {end.message.strip().splitlines()[-1]}" if (end.message or "").strip() else ""
            again = "Starting again after " if container.state.running else ""
            return f"{again}{container.name} ended with {end.reason}, status {end.exit_code}{words}"
        if waiting and waiting.reason != "PodInitializing":
            return f"{waiting.reason}: {waiting.message}" if waiting.message else str(waiting.reason)
    return "Starting"
