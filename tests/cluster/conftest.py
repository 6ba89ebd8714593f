import os
import secrets

import pytest

from tests.cluster.node import Node


@pytest.fixture(scope="session")
def node():
    node = Node()
    kept = node.is_up()
    try:
        node.up()
        yield node
    finally:
        if not kept:
            node.down()


@pytest.fixture
def namespace(node, request):
    """A new namespace that admits only pods which meet the restricted standard."""
    name = f"test-{secrets.token_hex(3)}"
    node.kubectl("create", "namespace", name)
    node.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
    node.kubectl("wait", "--namespace", name, "--for=create", "serviceaccount/default")
    failures = request.session.testsfailed
    yield name
    if request.session.testsfailed > failures:
        print(node.kubectl("get", "pods,events", "--namespace", name))
        for pod in node.kubectl("get", "pods", "--namespace", name, "--output=name").split():
            logs = ("logs", pod, "--all-containers", "--prefix", "--tail=40")
            print(node.kubectl(*logs, "--namespace", name, check=False))
    if not os.environ.get("ROLLBOOK_KEEP_NAMESPACE"):
        node.kubectl("delete", "namespace", name, "--wait=false")
