"""The first process in the node's namespaces. When it ends, the kernel ends all the others."""

import os
import signal
import socket
import subprocess
import sys
import threading
import traceback

from tests.cluster import daemons, isolation, network_policy, volumes
from tests.cluster.commands import STATE, environment, nft_variables, run, wait_for


def _in_background(function, *arguments):
    """The node goes down if the function ever ends."""

    def call():
        try:
            function(*arguments)
        except Exception:
            traceback.print_exc()
        os._exit(1)

    threading.Thread(target=call, daemon=True).start()


def _run_daemon(command, variables):
    log = STATE / f"{command[0]}.log"
    with log.open("wb") as output:
        status = subprocess.call(command, stdout=output, stderr=output, env=environment() | variables)
    last_lines = "\n".join(log.read_text().splitlines()[-5:])
    print(f"{command[0]} ended with status {status}:\n{last_lines}", file=sys.stderr, flush=True)


def _start(command, variables=None):
    _in_background(_run_daemon, command, variables or {})


def _boot():
    socket.sethostname(daemons.NAME)
    isolation.make_private_mounts()
    isolation.make_private_network()
    for daemon in (daemons.containerd, daemons.etcd, daemons.apiserver):
        _start(daemon())
    wait_for("the API server", lambda: not run("kubectl", "get", "--raw=/readyz", check=False).returncode)
    for daemon in (daemons.controller_manager, daemons.scheduler, daemons.kubelet):
        _start(daemon())
    _start(daemons.proxy(), nft_variables())
    _in_background(volumes.provision)
    _in_background(network_policy.enforce, _in_background)
    (STATE / "booted").touch()
    signal.pause()


if __name__ == "__main__":
    if not (node := os.fork()):
        _boot()
    while os.wait()[0] != node:  # containerd leaves its shims for the first process to reap
        pass
