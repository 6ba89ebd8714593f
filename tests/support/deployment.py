"""A run as a cluster holds it: a process for each service, each signed in to the bus as its own user."""

import asyncio
import subprocess
from contextlib import contextmanager

from rollbook.config import load_config
from rollbook.events import EXECUTOR, GAME_MASTER, SAMPLER
from rollbook.processes import LOOPBACK, free_ports, tied_to_parent
from tests.support.runs import COMMAND, environment


class Deployment:
    def __init__(self, folder):
        self._folder = folder
        self.processes = {}

    def start(self, service, command, url):
        with (self._folder / f"{service}.log").open("wb") as output:
            self.processes[service] = subprocess.Popen(
                tied_to_parent(command),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment(ROLLBOOK_BUS=url),
            )

    async def raise_when_one_ends(self):
        while True:
            for service, process in self.processes.items():
                assert process.poll() is None, (self._folder / f"{service}.log").read_text()
            await asyncio.sleep(0.5)


@contextmanager
def deployed(bus, run, config, folder, commands=None):
    """`bus` is provisioned already. `commands` replace the `rollbook` command for some services."""
    deployment, services = Deployment(folder), load_config(str(config), []).services()
    ports = dict(zip(services, free_ports(len(services)), strict=True))
    try:
        for service, port in ports.items():
            command = [*(commands or {}).get(service, COMMAND), "serve", service, f"--port={port}"]
            command += [f"--sampler={LOOPBACK}:{ports[SAMPLER]}", f"--artifacts={folder / 'artifacts'}"]
            command += [] if service == EXECUTOR else [f"--run={run}"]
            command += [f"--config={config}"] if service == GAME_MASTER else []
            deployment.start(service, command, bus.url(service))
        yield deployment
    finally:
        for process in deployment.processes.values():
            process.kill()
            process.wait()
