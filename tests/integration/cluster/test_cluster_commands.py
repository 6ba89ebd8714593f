"""`rollbook cluster` through the real client and a real bus. tests/cluster has it on a real node."""

import asyncio
import json
import tempfile
from pathlib import Path

import pytest

from rollbook.cluster.api import connect
from rollbook.config import load_config
from rollbook.errors import RollbookError
from rollbook.events import EXECUTOR, GAME_MASTER, LEARNER, RUN_FINISHED_ID, new_event
from rollbook.log.jetstream import JetStreamLog
from rollbook.plan import Plan
from rollbook.v1.events_pb2 import RoundOpened, RunFinished
from rollbook.v1.task_pb2 import TaskProposed
from rollbook.v1.training_pb2 import BatchSealed, PolicyUpdated
from tests.support.buses import servers
from tests.support.kubernetes_api import kubernetes_api
from tests.support.runs import rollbook_here

UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "no \x1b[2JGPU",
}
CRASHED = {
    "name": "start-run",
    "image": "",
    "imageID": "",
    "ready": False,
    "restartCount": 4,
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    "lastState": {
        "terminated": {"exitCode": 1, "reason": "Error", "message": "loading\nrollbook: no such model\n"}
    },
}


async def record_runs(url):
    log = await JetStreamLog.connect(url)
    await log.provision([EXECUTOR])
    for run in ("busy", "done", "old"):
        await log.append(Plan(run, load_config("azr-cpu", ["steps=5"])).opening_events())
        await log.append(
            [
                new_event(run, "1/opened", GAME_MASTER, RoundOpened()),
                new_event(run, "1/batch", GAME_MASTER, BatchSealed()),
                new_event(run, "1/policy", LEARNER, PolicyUpdated(version=1)),
            ]
        )
    await log.append([new_event("done", RUN_FINISHED_ID, GAME_MASTER, RunFinished(steps=5))])
    await log.append(
        [new_event("busy", f"2/{n}", GAME_MASTER, TaskProposed(), queue=EXECUTOR) for n in range(3)]
    )
    await log.close()


@pytest.fixture(scope="module")
def bus(tmp_path_factory):
    with servers(tmp_path_factory.mktemp("bus")) as bus:
        asyncio.run(record_runs(bus.url()))
        yield bus


@pytest.fixture
def api(bus, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    with kubernetes_api(tmp_path / "kubeconfig") as api:
        api.add_release("rb", bus.url("reader"))
        api.add_workload("rb", EXECUTOR, pod_status={"conditions": [UNSCHEDULABLE]})
        for service in (GAME_MASTER, "sampler", LEARNER):
            api.add_workload("rb", service, "busy")
        api.add_workload("rb", GAME_MASTER, "new", {"initContainerStatuses": [CRASHED]})
        yield api


def cluster(*args):
    return rollbook_here("cluster", *args)


def test_status_joins_pods_backlogs_and_runs(api):
    status = json.loads(cluster("status", "--json"))
    assert (status["release"], status["namespace"], status["bus_error"]) == ("rb", "training", None)
    assert status["queues"] == [{"queue": EXECUTOR, "run": None, "waiting": 3, "working": 0}]
    busy, _, new, _ = status["runs"]
    assert [(run["name"], run["state"], run["step"], run["steps"]) for run in status["runs"]] == [
        ("busy", "running", 1, 5),
        ("done", "finished", 5, 5),
        ("new", "starting", 0, None),
        ("old", "stopped", 1, 5),
    ]
    assert busy["bottleneck"]["service"] == EXECUTOR
    assert busy["busy"].keys() == {GAME_MASTER, LEARNER, EXECUTOR} and sum(
        busy["busy"].values()
    ) == pytest.approx(1)
    assert "start-run ended with Error, status 1: rollbook: no such model" in new["bottleneck"]["reason"]


def test_status_as_text_keeps_the_clusters_words_inert(api):
    text = cluster("status")
    assert [EXECUTOR, "(all)", "0/1", "0", "3", "0"] in [line.split() for line in text.splitlines()]
    assert "The bottleneck of busy is the executor-sandbox" in text
    assert "no \\x1b[2JGPU" in text and "\x1b" not in text


def test_status_fails_without_the_bus_and_does_not_show_its_password(api, bus):
    with pytest.raises(RollbookError, match=r"runs and backlogs are unknown.*credentials") as error:
        cluster("status", "--bus", f"nats://reader:mistaken@{bus.nodes[0].address}")
    assert "mistaken" not in str(error.value)


def test_scale_patches_the_one_workload_that_is_meant(api):
    assert cluster("scale", EXECUTOR, 3) == "scaled rb-executor-sandbox from 1 to 3\n"
    assert json.loads(cluster("scale", "sampler", 2, "--json"))["run"] == "busy"
    cluster("scale", GAME_MASTER, 0, "--run", "new")
    assert [(name, patch[0]["value"]) for name, patch in api.patches] == [
        ("rb-executor-sandbox/scale", 3),
        ("rb-busy-sampler/scale", 2),
        ("rb-new-game-master/scale", 0),
    ]


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (["scale", LEARNER, 2], "learner cannot be scaled"),
        (["scale", GAME_MASTER, 2, "--run", "busy"], "a run has one game-master"),
        (["scale", GAME_MASTER, 0], "give --run, one of busy, new"),
        (["scale", "sampler", 2, "--run", "new"], "no run named 'new' has a sampler"),
        (["scale", EXECUTOR, 2, "--run", "busy"], "leave --run out"),
        (["scale", "executor", 2], "choose from executor-sandbox, game-master, sampler$"),
        (["status", "-n", "other"], "not installed in namespace other of context lab"),
        (["status", "--release", "x"], "no release 'x': give --release, one of rb"),
        (["status", "--context", "x"], "no context 'x': give --context, one of lab"),
        (["remove", "busy"], "Helm has no deployed release rb"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(api, args, problem):
    with pytest.raises(RollbookError, match=problem):
        cluster(*args)
    assert not api.patches


def test_scale_leaves_an_autoscaled_service_alone(api):
    target = {"kind": "Deployment", "name": "rb-executor-sandbox"}
    api.add("horizontalpodautoscalers", "keda-hpa", spec={"maxReplicas": 9, "scaleTargetRef": target})
    with pytest.raises(RollbookError, match="keda-hpa would undo that"):
        cluster("scale", EXECUTOR, 3)


def test_one_of_several_releases_must_be_named(api, bus):
    api.add_release("second", bus.url("reader"))
    with pytest.raises(RollbookError, match="several releases: give --release, one of rb, second"):
        cluster("status")
    assert json.loads(cluster("status", "--json", "--release", "second"))["workloads"] == []


@pytest.mark.parametrize(
    ("refusal", "problem"),
    [
        ((401, {}), "refused the credentials of context lab"),
        ((403, {"message": "configmaps is forbidden"}), "configmaps is forbidden. Ask its administrator"),
        ((502, []), "502 Bad Gateway"),
    ],
)
def test_a_refusal_is_explained(api, refusal, problem):
    api.refusal = refusal
    with pytest.raises(RollbookError, match=problem):
        cluster("status")


def test_a_cluster_that_is_gone_is_named(tmp_path):
    with kubernetes_api(tmp_path / "kubeconfig"):
        pass
    with pytest.raises(RollbookError, match=r"cannot reach the cluster at http://127.0.0.1:\d+ \(.*refused"):
        cluster("status", "--kubeconfig", tmp_path / "kubeconfig")


@pytest.mark.parametrize("content", [None, "", "plain words", "a: [", "contexts: 3", "contexts: [{}]", "{}"])
def test_a_missing_or_broken_kubeconfig_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "mine").write_text(content)
    with pytest.raises(RollbookError, match="mine"):
        cluster("status", "--kubeconfig", tmp_path / "mine")


def test_the_users_key_is_not_left_in_a_temporary_file(api, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    config = json.loads((tmp_path / "kubeconfig").read_text())
    config["clusters"][0]["cluster"]["server"] = "https://127.0.0.1"  # never dialled
    config["users"][0]["user"] = dict.fromkeys(["client-certificate-data", "client-key-data"], "a2V5")
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    with connect(None, None, None) as opened:
        assert Path(opened.client.configuration.key_file).read_text() == "key"
    assert not list(Path(tempfile.tempdir).iterdir())
