"""Finding and starting a local nats-server. Run as a module, it prints the server's path."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Self

from rollbook.errors import RollbookError
from rollbook.log.nats_download import downloaded_nats_server
from rollbook.processes import LOOPBACK, free_ports, tied_to_parent

_START_SECONDS = 60


def find_nats_server() -> Path:
    if named := os.environ.get("ROLLBOOK_NATS_SERVER"):
        if found := shutil.which(named):
            return Path(found).absolute()
        raise RollbookError(f"ROLLBOOK_NATS_SERVER is {named!r}, which is not a program. Correct or unset it")
    found = shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")
    return Path(found).absolute() if found else downloaded_nats_server()


def nats_server_version(server: Path) -> tuple[int, int]:
    try:
        output = subprocess.run([server, "--version"], capture_output=True, text=True).stdout
    except OSError as error:
        raise RollbookError(f"cannot run {server}: {error.strerror}. Install nats-server again") from error
    found = re.match(r"nats-server: v(\d+)\.(\d+)", output)
    if not found or (int(found[1]), int(found[2])) < (2, 9):
        raise RollbookError(f"{server} is not nats-server 2.9 or later. Set ROLLBOOK_NATS_SERVER to one")
    return int(found[1]), int(found[2])


def nats_server_command(store: Path, port: int, *, fsync: bool = True) -> list[str]:
    """Write the server's config into `store`, and return the command that starts it on loopback."""
    server = find_nats_server()
    sync = "sync_interval: always" if fsync and nats_server_version(server) >= (2, 10) else ""
    store = store.absolute()
    store.mkdir(parents=True, exist_ok=True)
    config = store / "nats-server.conf"
    # The default limit is a share of what is free at each start, so a restart can find the store over it.
    limit = shutil.disk_usage(store).total
    config.write_text(f'listen: "{LOOPBACK}:{port}"\njetstream {{\n  max_file_store: {limit}\n  {sync}\n}}\n')
    return [str(server), "--config", str(config), "--store_dir", str(store)]


class LocalNatsServer:
    """A server on a free loopback port. It dies with the thread that started it."""

    def __init__(self, store: Path, *, fsync: bool = True) -> None:
        [port] = free_ports(1)
        self.url = f"nats://{LOOPBACK}:{port}"
        self._command = nats_server_command(store, port, fsync=fsync)
        self._output = store / "nats-server.log"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Start it, or start it again on the same port and store, and wait until it serves."""
        self.kill()
        with self._output.open("wb") as output:
            self._process = subprocess.Popen(
                tied_to_parent(self._command),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + _START_SECONDS
        while b"Server is ready" not in self._output.read_bytes():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                last_line = self._output.read_text().strip().rpartition("\n")[2]
                raise RollbookError(f"nats-server did not start: {last_line}")
            time.sleep(0.01)

    def kill(self) -> None:
        """SIGKILL."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None


if __name__ == "__main__":
    try:
        print(find_nats_server())
    except RollbookError as problem:
        sys.exit(str(problem))
