"""Reaching the Kubernetes API with a kubeconfig, and its failures as one line."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import urllib3
import yaml
from kubernetes.client import ApiClient, ApiException, Configuration
from kubernetes.config import ConfigException
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from rollbook.errors import RollbookError

T = TypeVar("T")

_ANSWER_SECONDS = 20.0


@dataclass(frozen=True)
class Cluster:
    """One namespace of one cluster."""

    client: ApiClient
    kubeconfig: str
    context: str
    namespace: str

    def call(self, method: Callable[..., T], **arguments: Any) -> T:
        """Call a namespaced method of the client."""
        try:
            return method(namespace=self.namespace, _request_timeout=_ANSWER_SECONDS, **arguments)
        except ApiException as error:
            raise RollbookError(self._explain(error)) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise RollbookError(self._unreachable(error.__cause__ or error)) from None

    def _explain(self, error: ApiException) -> str:
        if not error.status:
            return self._unreachable(error.reason)
        if error.status == 401:
            return f"the cluster refused the credentials of context {self.context}: sign in to it again"
        try:
            message = json.loads(error.body or "")["message"]
        except (ValueError, LookupError, TypeError):
            message = f"{error.status} {error.reason}"
        fix = ". Ask its administrator for that right, or check --namespace" if error.status == 403 else ""
        return f"the cluster answered: {message}{fix}"

    def _unreachable(self, cause: object) -> str:
        host = self.client.configuration.host
        return f"cannot reach the cluster at {host} ({cause}). Check your network, and --context"


def connect(kubeconfig: str | None, context: str | None, namespace: str | None) -> Cluster:
    """What is not given is chosen as kubectl would choose it."""
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    configuration = Configuration(retries=0)
    try:
        files = KubeConfigMerger(kubeconfig)
        if files.config is None:
            raise RollbookError(
                f"there is no kubeconfig at {kubeconfig}: give --kubeconfig, or set KUBECONFIG"
            )
        names = [one["name"] for one in files.config["contexts"].value]
        if (context := context or files.config.safe_get("current-context")) not in names:
            raise RollbookError(
                f"{kubeconfig} has no context {context!r}: give --context, one of {', '.join(names)}"
            )
        loader = KubeConfigLoader(
            files.config, context, config_base_path=None, config_persister=files.save_changes
        )
        loader.load_and_set(configuration)
    except (ConfigException, yaml.YAMLError, ValueError, AttributeError, TypeError, KeyError) as error:
        raise RollbookError(f"{kubeconfig} is not a usable kubeconfig: {error}") from None
    namespace = namespace or loader.current_context["context"].get("namespace") or "default"
    return Cluster(ApiClient(configuration), kubeconfig, context, namespace)
