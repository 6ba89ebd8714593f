"""Keeping the node apart from its host: cgroups below our own, private mounts, and no route out."""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.cluster.commands import STATE, run

BRIDGE, ADDRESS, PODS, SERVICES = "cni0", "10.244.0.1", "10.244.0.0/24", "10.96.0.0/16"
# Eight processes' worth. By default all the pods together would count as one, and miss their probes.
_CPU_SHARES = 8 * 1024
# What the kubelet insists on. These are machine-wide, so it is shown files instead.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


@dataclass(frozen=True)
class Hierarchy:
    mount_point: Path
    kind: str
    controllers: str
    own: Path


def hierarchies():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        for _, point, kind, options, *_ in mounts:
            first = controllers.split(",")[0]
            if (kind == "cgroup" and first in options.split(",")) or (kind == "cgroup2" and not controllers):
                yield Hierarchy(Path(point), kind, controllers, Path(point, group.lstrip("/")))
                break


def planned_cgroups():
    """Below the caller's own, so that whatever limits it also limits the node."""
    found = list(hierarchies())
    assert any("memory" in one.controllers for one in found), (
        "the node needs cgroup v1: under v2, a cgroup that holds a process cannot pass its controllers down"
    )
    name = f"rollbook-node-{secrets.token_hex(4)}"
    return [hierarchy.own / name for hierarchy in found]


def join_cgroup(folder):
    folder.mkdir(exist_ok=True)
    for name in ("cpuset.cpus", "cpuset.mems"):  # a new cpuset has no CPU and no memory
        if (folder / name).exists():
            (folder / name).write_text((folder.parent / name).read_text())
    if (folder / "cpu.shares").exists():
        (folder / "cpu.shares").write_text(str(_CPU_SHARES))
    (folder / "cgroup.procs").write_text(str(os.getpid()))


def remove_cgroup(folder):
    """Whether it is gone. It stays while a process is in it."""
    with suppress(OSError):
        for group, _, _ in os.walk(folder, topdown=False):
            Path(group).rmdir()
    return not folder.exists()


def make_private_mounts():
    cgroups = list(hierarchies())
    run("umount", "--recursive", "--lazy", "/sys")
    run("mount", "-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    run("mount", "-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
    for one in cgroups:
        run("mount", "--mkdir", "-t", one.kind, "-o", f"rw,{one.controllers}", one.kind, one.mount_point)
    run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for folder in ("var/lib", "var/log"):
        (STATE / folder).mkdir(parents=True)
        run("mount", "--bind", STATE / folder, f"/{folder}")
    for folder in ("/proc/sys/vm", "/proc/sys/kernel", "/proc/sys/fs"):
        run("mount", "--bind", "-o", "ro", folder, folder)
    for name, value in _KERNEL_SETTINGS.items():
        stub = Path("/run", name.replace("/", "."))
        stub.write_text(f"{value}\n")
        run("mount", "--bind", stub, f"/proc/sys/{name}")
    run("mount", "--make-rshared", "/")  # among our own namespaces: unshare has cut the tie to the host


def make_private_network():
    run("ip", "link", "set", "lo", "up")
    # With an address of its own, the bridge does not take that of each pod that comes and goes.
    run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "up", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/24", "dev", BRIDGE)
    run("ip", "route", "add", SERVICES, "dev", BRIDGE)
    for name in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):  # each network has its own
        Path("/proc/sys/net", name).write_text("1")
