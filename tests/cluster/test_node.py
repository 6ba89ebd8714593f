"""The node itself, and the images on it, with no chart."""

import json
from pathlib import Path

from tests.cluster import images
from tests.cluster.commands import wait_for

SERVER = "import signal, socket; _ = [socket.create_server(('', n)) for n in (8080, 8081)]; signal.pause()"
CALL = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 2)"


def start_pod(node, namespace, name, *command, image=images.EXECUTOR, claim=None):
    container = {
        "name": name,
        "image": image,
        "command": ["tini", "--", *(command or ["sleep", "infinity"])],
        "ports": [{"name": "open", "containerPort": 8080}],
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        "securityContext": {
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    volume = {"persistentVolumeClaim": {"claimName": claim}} if claim else {"emptyDir": {}}
    spec = {
        "containers": [container],
        "volumes": [{"name": "tmp", **volume}],
        "securityContext": {
            "runAsNonRoot": True,
            "fsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    metadata = {"name": name, "labels": {"app": name}}
    node.apply(namespace, {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    node.kubectl("wait", "--namespace", namespace, "--for=condition=Ready", f"pod/{name}", "--timeout=3m")

    def inside(*command, **options):
        return node.run(
            "kubectl", "exec", "--stdin", "--namespace", namespace, name, "--", *command, **options
        )

    return inside


def policy(name, app, **rules):
    spec = {
        "podSelector": {"matchLabels": {"app": app}},
        "policyTypes": [key.title() for key in rules],
        **rules,
    }
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name},
        "spec": spec,
    }


def test_the_sandbox_judges_programs_in_a_restricted_pod(node, namespace):
    inside = start_pod(node, namespace, "executor")
    status = inside("cat", "/proc/self/status").stdout
    assert all(line in status for line in ("Uid:\t65532", "CapEff:\t0000000000000000", "Seccomp:\t2"))
    programs = {
        "sound": "import math\ndef f(x):\n    return math.factorial(x)",
        "endless": "def f(x):\n    while True:\n        pass",
        "greedy": "def f(x):\n    return len('a' * 10**10)",
    }
    rows = "".join(json.dumps({"id": id, "code": code, "input": "5"}) + "\n" for id, code in programs.items())
    output = inside("sh", "-c", "cat > rows.jsonl && rollbook check rows.jsonl", input=rows, check=False)
    verdicts = [json.loads(line) for line in output.stdout.splitlines()]
    assert [(one["reason"], one["output"]) for one in verdicts] == [
        (None, "120"),
        ("timeout", None),
        ("memory", None),
    ], output
    assert "No module named 'torch'" in inside("python", "-c", "import torch", check=False).stderr


def test_the_main_image_has_torch_and_deepspeed_and_writes_to_its_claim(node, namespace):
    folder = node.claim(namespace, "work")
    inside = start_pod(node, namespace, "main", image=images.MAIN, claim="work")
    inside("python", "-c", "import deepspeed, torch; open('sum', 'w').write(str(torch.ones(3).sum().item()))")
    assert (folder / "sum").read_text() == "3.0"


def test_services_resolve_and_network_policies_hold(node, namespace):
    start_pod(node, namespace, "server", "python", "-c", SERVER)
    node.kubectl("expose", "--namespace", namespace, "pod/server", "--port=8080,8081")
    friend, stranger = (start_pod(node, namespace, name) for name in ("friend", "stranger"))

    def reaches(inside, port):
        return not inside("python", "-c", CALL, "server", port, check=False).returncode

    wait_for("the service", lambda: reaches(stranger, 8080) and reaches(friend, 8081), 60)
    rule = {"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}], "ports": [{"port": "open"}]}
    node.apply(namespace, policy("friends-only", "server", ingress=[rule]))
    wait_for("the ingress rule", lambda: not reaches(stranger, 8080), 60)
    assert reaches(friend, 8080) and not reaches(friend, 8081)
    node.apply(namespace, policy("silence", "friend", egress=[]))
    wait_for("the egress rule", lambda: not reaches(friend, 8080), 60)


def test_the_node_has_no_way_out_and_keeps_to_its_own_cgroups(node):
    assert {route["dev"] for route in json.loads(node.run("ip", "--json", "route").stdout)} == {"cni0"}
    links = json.loads(node.run("ip", "--json", "link", "show", "up").stdout)
    assert {link["ifname"] for link in links if link.get("master") != "cni0"} == {"lo", "cni0"}
    groups = list(Path("/sys/fs/cgroup").rglob("kubepods"))
    assert groups and all(group.parent.name.startswith("rollbook-node") for group in groups)
