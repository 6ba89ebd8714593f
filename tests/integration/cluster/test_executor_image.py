"""The executor's image holds its dependency group and nothing more, so that must be enough."""

import asyncio
import json
import socket
import subprocess
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution

from packaging.requirements import Requirement

from rollbook.events import EXECUTOR, GAME_MASTER, kind_of, new_event
from rollbook.log.jetstream import JetStreamLog
from rollbook.log.nats_server import LocalNatsServer
from rollbook.processes import LOOPBACK, free_ports
from rollbook.v1.evaluation_pb2 import GradingRequested
from rollbook.v1.task_pb2 import Task, TaskProposed
from tests.support.runs import DEADLINE, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUP = PROJECT["dependency-groups"]["executor"]


def with_dependencies(lines, extras=()):
    for requirement in map(Requirement, lines):
        if not requirement.marker or any(
            requirement.marker.evaluate({"extra": one}) for one in ("", *extras)
        ):
            package = distribution(requirement.name)
            yield package.name
            yield from with_dependencies(package.requires or [], requirement.extras)


def environment_with_only(names, folder):
    """Its Python. The packages are links to those that the tests run with."""
    venv.create(folder, symlinks=True)
    packages = sysconfig.get_path("purelib", vars={"base": folder})
    for file in (file for name in names for file in distribution(name).files if ".." not in file.parts):
        link = folder / packages / file
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.locate())
    return folder / "bin/python"


def test_the_group_asks_for_the_same_versions_as_the_project():
    assert set(GROUP) <= set(PROJECT["project"]["dependencies"])


async def test_the_executor_validates_and_grades_with_its_group_alone(tmp_path):
    names = set(with_dependencies(GROUP))
    assert not names & {"torch", "transformers", "numpy"}
    python = environment_with_only({"rollbook", *names}, tmp_path / "venv")
    assert subprocess.run([python, "-I", "-c", "import pytest"], capture_output=True).returncode
    task = TaskProposed(task=Task(type="deduction", program="def f(x):\n    return x + 1", inputs=["1"]))
    key = json.dumps({"answer": "\\frac12", "tolerance": 0})
    jobs = {"task": task, "maths": GradingRequested(benchmark="math", key=key, reply="\\boxed{0.5}")}

    with LocalNatsServer(tmp_path / "nats") as bus, socket.create_server((LOOPBACK, 0)) as collector:
        variables = {
            "ROLLBOOK_BUS": bus.url,
            "ROLLBOOK_METRICS_PORT": str(*free_ports(1)),
            "OTEL_EXPORTER_OTLP_ENDPOINT": "http://{}:{}".format(*collector.getsockname()),
        }
        provision = subprocess.run([python, "-m", "rollbook.log.provision"], env=variables, cwd=tmp_path)
        assert provision.returncode == 0
        log = await JetStreamLog.connect(bus.url)
        await log.append([new_event("run", id, GAME_MASTER, job, queue=EXECUTOR) for id, job in jobs.items()])
        command = [python, "-m", "rollbook_services.cli", "serve", EXECUTOR, "--port", "0"]
        executor = subprocess.Popen(command, env=variables, cwd=tmp_path)
        try:
            async with asyncio.timeout(DEADLINE):
                while len(results := await log.get("run", EXECUTOR, [f"{id}/result" for id in jobs])) < 2:
                    assert executor.poll() is None
                    await asyncio.sleep(0.1)
        finally:
            executor.kill()
            executor.wait()
            await log.close()
    assert kind_of(results["task/result"]) == "task_validated"
    assert results["maths/result"].answer_graded.score == 1
