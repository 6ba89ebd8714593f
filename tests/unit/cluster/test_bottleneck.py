import pytest

from rollbook.cluster.bottleneck import Load, find_bottleneck, measure_load
from rollbook.cluster.release import Pod, Workload
from rollbook.log.jetstream_outline import Heading


def decision(time, id, queue=""):
    return Heading(id, "game-master", queue, time)


def fact(time, id, producer):
    return Heading(id, producer, "", time)


def workload(service, *states, run="a", replicas=None):
    pods = [
        Pod(f"{service}-{n}", service, run, "node", state == "Ready", 0, state)
        for n, state in enumerate(states)
    ]
    return Workload(service, service, run, len(pods) if replicas is None else replicas, pods)


STEP = [
    decision(0, "1/opened"),
    decision(0, "1/propose/0", "proposer"),
    decision(0, "1/solve/0", "solver"),
    fact(10, "1/propose/0/0", "proposer"),
    fact(10, "1/propose/0/1", "proposer"),
    fact(15, "1/solve/0/0/turn/0", "solver"),
    fact(20, "1/solve/0/0", "solver"),
    decision(20, "1/solve/0/0/answer", "executor-sandbox"),
    decision(20, "1/propose/0/0/task", "executor-sandbox"),
    fact(25, "1/solve/0/0/answer/result", "executor-sandbox"),
    fact(70, "1/propose/0/0/task/result", "executor-sandbox"),
    decision(75, "1/batch"),
    fact(100, "1/policy", "learner"),
]
HEALTHY = [workload(name, "Ready") for name in ("game-master", "learner", "sampler", "solver")]


def test_each_moment_goes_to_whoever_held_an_open_job():
    load = measure_load(STEP, 0, 100)
    assert load == Load({"sampler": 0.2, "executor-sandbox": 0.5, "game-master": 0.05, "learner": 0.25}, {})


def test_only_the_window_counts_and_an_open_job_counts_until_now():
    load = measure_load(STEP[:-1], 70, 170)
    assert load == Load({"game-master": 0.05, "learner": 0.95}, {"learner": 1})


def test_sampling_that_overlaps_training_counts_for_both():
    headings = [decision(0, "1/batch"), decision(0, "2/solve/0", "solver"), fact(4, "2/solve/0/0", "solver")]
    assert measure_load(headings, 0, 10).busy == {"learner": 1, "sampler": 0.4}


def test_no_time_means_no_bottleneck():
    assert find_bottleneck("a", measure_load(STEP[:1], 0, 0), HEALTHY) is None


@pytest.mark.parametrize(
    ("busiest", "advice"),
    [
        ("executor-sandbox", "rollbook cluster scale executor-sandbox 4"),
        ("sampler", "rollbook cluster scale sampler 2 --run a"),
        ("learner", "a higher staleness to sample meanwhile"),
    ],
)
def test_the_busiest_service_is_the_bottleneck(busiest, advice):
    others = [workload("sampler", "Starting", run="b"), workload("releaser", "Starting")]
    executors = workload("executor-sandbox", "Ready", "Ready", run=None)
    found = find_bottleneck("a", Load({"game-master": 0.3, busiest: 0.7}, {}), [*others, *HEALTHY, executors])
    assert found.service == busiest and "70%" in found.reason and found.advice.endswith(advice)


def test_more_pods_are_not_advised_while_one_cannot_start():
    workloads = [workload("sampler", "Ready", "Unschedulable: no GPU")]
    assert "no GPU" in find_bottleneck("a", Load({"sampler": 1}, {}), workloads).advice


@pytest.mark.parametrize(
    ("down", "reason"),
    [
        (workload("proposer", "Unschedulable: no GPU"), "proposer-0 is not ready (Unschedulable: no GPU)"),
        (workload("proposer", replicas=0), "it is scaled to 0"),
        (workload("proposer", replicas=1), "its pods were not created"),
        (workload("learner", "Ready", "Starting"), "learner-1 is not ready (Starting)"),
    ],
)
def test_a_service_that_is_down_comes_before_a_busy_one(down, reason):
    found = find_bottleneck("a", Load({"sampler": 1}, {}), [*HEALTHY, down])
    assert (found.service, found.reason) == (down.service, reason)


def test_the_game_master_is_blamed_before_those_that_wait_for_it():
    starting = [workload(name, "Starting") for name in ("learner", "sampler", "game-master")]
    assert find_bottleneck("a", Load({}, {}), starting).service == "game-master"


def test_executors_scaled_to_zero_matter_only_when_they_have_jobs():
    workloads = [*HEALTHY, workload("executor-sandbox", run=None)]
    assert find_bottleneck("a", Load({"learner": 1}, {}), workloads).service == "learner"
    waiting = Load({"learner": 1}, {"executor-sandbox": 3})
    assert find_bottleneck("a", waiting, workloads).service == "executor-sandbox"


def test_of_several_that_are_down_the_one_with_open_jobs_is_blamed():
    down = [workload("sampler", "Starting"), workload("executor-sandbox", run=None)]
    assert find_bottleneck("a", Load({}, {"executor-sandbox": 6}), down).service == "executor-sandbox"
