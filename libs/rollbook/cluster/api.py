"""Reaching the Kubernetes API with a kubeconfig, and its failures as one line."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import urllib3
from kubernetes.client import ApiClient, ApiException, Configuration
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


@contextmanager
def connect(kubeconfig: str | None, context: str | None, namespace: str | None) -> Iterator[Cluster]:
    """What is not given is chosen as kubectl would choose it."""
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    configuration = Configuration(retries=0)
    # The client writes the user's key to a file, and removes it only at a normal exit, which commands skip.
    with tempfile.TemporaryDirectory() as keys:
        try:
            loader = _loader(kubeconfig, context, keys)
            loader.load_and_set(configuration)
        except RollbookError:
            raise
        except Exception as error:  # it checks little, so a malformed file can raise anything
            raise RollbookError(f"{kubeconfig} is not a usable kubeconfig: {error}") from None
        chosen = loader.current_context
        namespace = namespace or chosen["context"].get("namespace") or "default"
        yield Cluster(ApiClient(configuration), kubeconfig, chosen["name"], namespace)


def _loader(kubeconfig: str, context: str | None, keys: str) -> Any:
    files = KubeConfigMerger(kubeconfig)  # type: ignore[no-untyped-call]
    if files.config is None:
        raise RollbookError(f"there is no kubeconfig at {kubeconfig}: give --kubeconfig, or set KUBECONFIG")
    names = [one["name"] for one in files.config["contexts"].value]
    if (context := context or files.config.safe_get("current-context")) not in names:
        problem = f"has no context {context!r}" if context else "has no current context"
        raise RollbookError(f"{kubeconfig} {problem}: give --context, one of {', '.join(names)}")
    return KubeConfigLoader(  # type: ignore[no-untyped-call]
        files.config, context, config_base_path=None, config_persister=files.save_changes, temp_file_path=keys
    )
