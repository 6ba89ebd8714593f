"""A real Kubernetes node in private namespaces, seen from its host. A cache folder has at most one."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.cluster import images, isolation, volumes
from tests.cluster.commands import CACHE, ROOT, STATE, environment, run, wait_for
from tests.cluster.daemons import CONTAINERD_SOCKET

_CGROUPS = STATE / "cgroups.json"
_NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")


@contextmanager
def _exclusively():
    CACHE.mkdir(parents=True, exist_ok=True, mode=0o700)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _cgroups():
    return [Path(folder) for folder in json.loads(_CGROUPS.read_text())] if _CGROUPS.exists() else []


def _processes():
    """Asking the node's cgroup, unlike a file with a process id, cannot name a stranger."""
    lists = [one for folder in _cgroups()[:1] for one in folder.glob("cgroup.procs")]
    return [int(pid) for one in lists for pid in one.read_text().split()]


class Node:
    def is_up(self):
        return bool(_processes())

    def up(self):
        """Start the node unless it is up, and bring its images up to date with the checkout."""
        assert os.geteuid() == 0, "the node needs root, to make namespaces and cgroups"
        with _exclusively():
            if not self.is_up():
                try:
                    self._start()
                except BaseException:
                    self._stop()
                    raise
            images.build_rollbook_images()
            self._load_images()

    def down(self):
        with _exclusively():
            self._stop()

    def run(self, *command, **options):
        return run(*self._entering(), *command, **options)

    def popen(self, *command, **options):
        return subprocess.Popen([*self._entering(), *map(str, command)], env=environment(), **options)

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options).stdout

    def helm(self, *arguments, **options):
        return self.run("helm", *arguments, **options).stdout

    def rollbook(self, *arguments, **options):
        return self.run("rollbook", *arguments, **options).stdout

    def get(self, namespace, *arguments):
        return json.loads(self.kubectl("get", "--namespace", namespace, "--output=json", *arguments))

    def apply(self, namespace, *objects):
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("apply", "--namespace", namespace, "--filename=-", input=listing)

    def claim(self, namespace, name):
        """Make a claim that any number of pods can mount, and return its folder."""
        spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "10Gi"}}}
        kind = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        self.apply(namespace, {**kind, "metadata": {"name": name}, "spec": spec})
        return self.folder_of(namespace, name)

    def folder_of(self, namespace, claim):
        folder = volumes.folder_of(self.get(namespace, "persistentvolumeclaim", claim))
        wait_for(f"a volume for {claim}", folder.exists, every=0.1)
        return folder

    def _entering(self):
        assert self.is_up(), f"the node is not up. If it went down by itself, its logs are in {STATE}"
        return ["nsenter", f"--net=/proc/{(STATE / 'pid').read_text()}/ns/net"]

    def _start(self):
        self._stop()  # clears what a killed node left
        cgroups = isolation.planned_cgroups()
        images.build_node_images()
        STATE.mkdir()
        _CGROUPS.write_text(json.dumps(list(map(str, cgroups))))
        first_process = (sys.executable, "-m", "tests.cluster.init")
        with (STATE / "init.log").open("wb") as log:
            process = subprocess.Popen(
                ["unshare", *_NAMESPACES, "--mount-proc", "--kill-child", *first_process],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=ROOT,
                env=environment(),
                start_new_session=True,
                preexec_fn=lambda: [isolation.join_cgroup(folder) for folder in cgroups],
            )
        (STATE / "pid").write_text(str(process.pid))
        wait_for("the node to boot", lambda: (STATE / "booted").exists() or process.poll() is not None)
        assert process.poll() is None, f"the node did not start:\n{(STATE / 'init.log').read_text()}"
        self._load_images()
        self.kubectl("apply", "--filename", Path(__file__).with_name("addons.yaml"))
        self.kubectl("rollout", "status", "--namespace=kube-system", "deployment/coredns", "--timeout=5m")

    def _stop(self):
        for pid in _processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for folder in _cgroups():
            wait_for(f"{folder} to empty", lambda folder=folder: isolation.remove_cgroup(folder), every=0.2)
        if STATE.exists():
            shutil.rmtree(STATE)

    def _load_images(self):
        ctr = ("ctr", "--address", CONTAINERD_SOCKET, "--namespace", "k8s.io")
        archive = STATE / "images.tar"
        current = images.archive(set(run(*ctr, "content", "list", "--quiet").stdout.split()), archive)
        # Named by digest too, an image keeps its layers while the one that takes its tag is being unpacked.
        run(*ctr, "images", "import", "--digests", archive)
        archive.unlink()
        rows = [row.split() for row in run(*ctr, "images", "list").stdout.splitlines()[1:]]
        if old := [name for name, _, digest, *_ in rows if digest not in current]:
            run(*ctr, "images", "remove", *old)
