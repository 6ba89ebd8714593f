"""A real full disk: a small tmpfs, which only the test's own processes can see."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.support.runs import even_config, events_of, finish, rollbook, rollbook_here, start, wait_until


class SmallDisk:
    def __init__(self, holder, path):
        self._path = path
        self.prefix = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]

    def mount(self, options):
        self._path.mkdir(exist_ok=True)
        subprocess.run([*self.prefix, "mount", "-t", "tmpfs", "-o", options, "none", self._path], check=True)

    def copy_out(self, folder, target):
        subprocess.run([*self.prefix, "cp", "-r", folder, target], check=True)
        return target


@contextmanager
def small_disk(path, size):
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", "echo ready; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no user namespaces")
        disk = SmallDisk(holder, path)
        disk.mount(f"size={size}")
        yield disk


def assert_nothing_lost(stopped, finished):
    before, after = events_of(stopped), events_of(finished)
    assert "run/finished" not in before and "1/opened" in before
    assert list(after.values())[: len(before)] == list(before.values())
    assert rollbook_here("replay", finished, "--retrain").count("bit-identical") == 3


@pytest.mark.parametrize(
    ("model", "settings", "size", "names"),
    [
        ({}, ["--set=recipe.padding=100000"], "1m", "events.db"),
        ({"intermediate_size": 4096}, [], "5m", "cannot write to"),
    ],
    ids=["log", "weights"],
)
def test_a_full_disk_stops_the_run_until_there_is_room(tmp_path, model, settings, size, names):
    config, out = even_config(tmp_path, **model), tmp_path / "disk" / "run"
    with small_disk(out.parent, size) as disk:
        said = rollbook("run", config, "--out", out, *settings, code=1, prefix=disk.prefix)
        assert "Traceback" not in said
        assert names in said.splitlines()[-1] and "Make room" in said.splitlines()[-1]
        stopped = disk.copy_out(out, tmp_path / "stopped")
        roomy = disk.copy_out(out, tmp_path / "roomy")
    rollbook_here("resume", roomy)
    assert_nothing_lost(stopped, roomy)


def test_a_full_nats_store_stops_the_run_until_there_is_room(even, tmp_path):
    out = tmp_path / "run"
    # Stopped before its services are up, so that the store can be put on a disk of its own.
    process = start("run", even, "--out", out, "--bus=nats", "--set=recipe.padding=100000")
    wait_until((out / "services.json").exists, "the server")
    process.terminate()
    finish(process, code=143)
    with small_disk(out / "nats", "600k") as disk:
        said = rollbook("resume", out, code=1, prefix=disk.prefix)
        assert "Traceback" not in said and "storage" in said.splitlines()[-1]
        stopped = disk.copy_out(out, tmp_path / "stopped")
        roomy = disk.copy_out(out, tmp_path / "roomy")
    rollbook("resume", roomy)
    assert_nothing_lost(stopped, roomy)
