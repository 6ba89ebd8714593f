"""NetworkPolicy for the node, as nftables rules, since neither Debian nor conda-forge has a plugin for it.

A pod passes no traffic until its rules are in place. Traffic with the node itself is always allowed.
"""

import ipaddress
import queue
from dataclasses import dataclass

from tests.cluster import api
from tests.cluster.commands import nft_variables, run
from tests.cluster.isolation import PODS

WATCHED = {
    "pods": "/api/v1/pods",
    "namespaces": "/api/v1/namespaces",
    "policies": "/apis/networking.k8s.io/v1/networkpolicies",
}
# For each direction: the key of a rule's peers, the packet's field for the pod, and that for the peer.
_DIRECTIONS = {"Ingress": ("from", "daddr", "saddr"), "Egress": ("to", "saddr", "daddr")}


def _selects(selector, thing):
    labels = thing["metadata"].get("labels", {})
    for term in selector.get("matchExpressions", []):
        found = labels.get(term["key"]) in term["values"] if "values" in term else term["key"] in labels
        if found != (term["operator"] in ("In", "Exists")):
            return False
    return selector.get("matchLabels", {}).items() <= labels.items()


def _namespace(thing):
    return thing["metadata"]["namespace"]


@dataclass
class _Cluster:
    pods: list
    namespaces: list
    policies: list

    def chain(self, direction):
        _, own, _ = _DIRECTIONS[direction]
        for pod in self.pods:
            policies = [
                policy["spec"]
                for policy in self.policies
                if _namespace(policy) == _namespace(pod)
                and direction in policy["spec"]["policyTypes"]
                and _selects(policy["spec"]["podSelector"], pod)
            ]
            rules = (
                [rule for one in policies for rule in one.get(direction.lower(), [])] if policies else [{}]
            )
            for rule in rules:
                for match in self._matches(rule, pod, direction):
                    yield f"ip {own} {pod['status']['podIP']} {match} accept"
        yield f"ip {own} {PODS} drop"

    def _matches(self, rule, pod, direction):
        key, _, field = _DIRECTIONS[direction]
        for peer in rule.get(key) or [{"ipBlock": {"cidr": "0.0.0.0/0"}}]:
            for other in self._peers(peer, _namespace(pod)):
                for port in _ports(rule, pod if direction == "Ingress" else other):
                    yield f"ip {field} {other['status']['podIP']} {port}"

    def _peers(self, peer, namespace):
        """Only pods can be peers, since the node has no route out."""
        if block := peer.get("ipBlock"):
            return [
                pod
                for pod in self.pods
                if _within(pod, block["cidr"])
                and not any(_within(pod, cidr) for cidr in block.get("except", []))
            ]
        selector = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": namespace}})
        names = {one["metadata"]["name"] for one in self.namespaces if _selects(selector, one)}
        return [
            pod
            for pod in self.pods
            if _namespace(pod) in names and _selects(peer.get("podSelector", {}), pod)
        ]


def _within(pod, cidr):
    return ipaddress.ip_address(pod["status"]["podIP"]) in ipaddress.ip_network(cidr, strict=False)


def _ports(rule, destination):
    if not rule.get("ports"):
        yield ""
    containers = destination["spec"]["containers"] + destination["spec"].get("initContainers", [])
    named = {port.get("name"): port["containerPort"] for one in containers for port in one.get("ports", [])}
    for entry in rule.get("ports") or []:
        protocol, port = entry["protocol"].lower(), entry.get("port")
        if port is None:
            yield f"meta l4proto {protocol}"
        elif isinstance(port, int):
            yield f"{protocol} dport {port}-{entry.get('endPort', port)}"
        elif port in named:
            yield f"{protocol} dport {named[port]}"


def ruleset(pods, namespaces, policies):
    live = [
        pod for pod in pods if "podIP" in pod["status"] and pod["status"]["phase"] in ("Pending", "Running")
    ]
    cluster = _Cluster(live, namespaces, policies)
    lines = ["table ip policies", "flush table ip policies", "table ip policies {"]
    for direction in _DIRECTIONS:
        hook = ["type filter hook forward priority filter", "ct state established,related accept"]
        lines += [f"chain {direction} {{", *hook, *cluster.chain(direction), "}"]
    return "\n".join([*lines, "}\n"])


def enforce(in_background):
    changes = queue.SimpleQueue()

    def follow(name):
        for objects in api.watch(WATCHED[name]):
            changes.put({name: objects})

    for name in WATCHED:
        in_background(follow, name)
    known, applied = {}, None
    while True:
        known |= changes.get()
        if changes.empty() and known.keys() == WATCHED.keys() and (rules := ruleset(**known)) != applied:
            run("nft", "--file", "-", input=rules, variables=nft_variables())
            applied = rules
