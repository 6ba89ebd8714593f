"""The six services as processes: those of a live run on NATS, and samplers that stand alone."""

from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from rollbook.v1 import services_pb2 as calls
from rollbook.v1 import services_pb2_grpc as stubs
from rollbook.v1.rollout_pb2 import Message, Prompt, RolloutsRequested, Sampling
from tests.support.ctrl_c import interrupt, wait_for_step
from tests.support.executor import proposal
from tests.support.runs import (
    DEADLINE,
    azr_config,
    even_config,
    events_of,
    finish,
    of_kind,
    services_of,
    start,
)

SERVICES = {
    "game-master": "GameMasterService",
    "proposer": "ProposerService",
    "solver": "SolverService",
    "executor-sandbox": "ExecutorService",
    "sampler": "SamplerService",
    "learner": "LearnerService",
}
PROMPT = Prompt(messages=[Message(role="user", content="Hello")])
JOB = RolloutsRequested(
    prompt=PROMPT, sampling=Sampling(max_tokens=3, temperature=1, ignore_eos=True), samples=2
)


def connect(address):
    return grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)])


def listening_hosts(pid):
    sockets = psutil.Process(pid).net_connections()
    return {entry.laddr.ip.removeprefix("::ffff:") for entry in sockets if entry.status == psutil.CONN_LISTEN}


class TestLiveRun:
    @pytest.fixture(scope="class")
    @staticmethod
    def run(tmp_path_factory):
        """It ends with Ctrl-C, which must leave no process."""
        folder = tmp_path_factory.mktemp("services")
        out, settings = folder / "out", ["--steps", 100_000, "--set", "recipe.temperature=0.8"]
        training = start(
            "run", azr_config(folder), *settings, "--out", out, "--bus", "nats", prefix=["setsid"]
        )
        with ExitStack() as cleanup:
            cleanup.callback(training.kill)
            wait_for_step(training, 4)
            listed = services_of(out)
            channels = {name: cleanup.enter_context(connect(listed[name]["address"])) for name in SERVICES}
            yield SimpleNamespace(out=out, listed=listed, channels=channels)
            output, descendants = interrupt(training)
        assert {entry["pid"] for entry in listed.values()} <= {process.pid for process in descendants}
        assert output.splitlines()[-1].startswith("rollbook: stopped.") and "Traceback" not in output
        assert not services_of(out)

    def test_each_has_a_process_and_listens_on_loopback_alone(self, run):
        assert len({run.listed[name]["pid"] for name in SERVICES}) == 6
        assert {host for entry in run.listed.values() for host in listening_hosts(entry["pid"])} == {
            "127.0.0.1"
        }

    @pytest.mark.parametrize("service", SERVICES)
    def test_health_and_reflection(self, run, service):
        channel, name = run.channels[service], f"rollbook.v1.{SERVICES[service]}"
        for asked in ("", name):
            request = health_pb2.HealthCheckRequest(service=asked)
            answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=DEADLINE)
            assert answer.status == health_pb2.HealthCheckResponse.SERVING
        reflection = ProtoReflectionDescriptorDatabase(channel)
        assert name in reflection.get_services()
        assert reflection.FindFileContainingSymbol(name).name == "rollbook/v1/services.proto"

    def test_the_game_master_and_the_learner_say_where_the_run_is(self, run):
        state = stubs.GameMasterServiceStub(run.channels["game-master"]).GetRun(calls.GetRunRequest())
        policy = stubs.LearnerServiceStub(run.channels["learner"]).GetPolicy(calls.GetPolicyRequest())
        assert (state.recipe, state.steps, state.finished, state.run) == ("azr", 100_000, False, policy.run)
        assert min(state.policy_version, policy.policy.version) >= 3 and policy.policy.weights.digest

    def test_the_proposer_and_the_solver_play_the_trained_policy(self, run):
        proposed = stubs.ProposerServiceStub(run.channels["proposer"]).Propose(calls.ProposeRequest(job=JOB))
        solved = stubs.SolverServiceStub(run.channels["solver"]).Solve(calls.SolveRequest(job=JOB))
        for answer in (proposed, solved):
            assert [len(rollout.completion.token_ids) for rollout in answer.rollouts] == [3, 3]
            assert answer.rollouts[0].completion.policy_version >= 3

    def test_the_executor_runs_a_program(self, run):
        request = calls.CheckRequest(validate=proposal("def f(x):\n    return x * 2", "21"))
        assert stubs.ExecutorServiceStub(run.channels["executor-sandbox"]).Check(request).outputs == ["42"]

    @pytest.mark.parametrize(
        ("fields", "code"),
        [
            ({"prompt_ids": [10**6]}, grpc.StatusCode.INVALID_ARGUMENT),
            ({"prompt_ids": [1] * 5000}, grpc.StatusCode.OUT_OF_RANGE),
            ({"prompt_ids": [1], "run": "another"}, grpc.StatusCode.FAILED_PRECONDITION),
        ],
    )
    def test_the_sampler_refuses_what_it_cannot_do(self, run, fields, code):
        with pytest.raises(grpc.RpcError) as error:
            stubs.SamplerServiceStub(run.channels["sampler"]).Sample(
                calls.SampleRequest(sampling=JOB.sampling, **fields)
            )
        assert error.value.code() == code

    def test_the_sampler_has_the_learners_log_probs_after_an_update(self, run):
        updates = [event.policy_updated.metrics for event in of_kind(events_of(run.out), "policy_updated")]
        trained = [metrics for metrics in updates if metrics["trained_tokens"]]
        assert len(trained) >= 2
        assert max(metrics["sampler_kl"] for metrics in trained) < 1e-9


def test_two_samplers_agree_on_one_seed_and_differ_on_two(tmp_path):
    config = even_config(tmp_path)
    processes = [start("serve", "sampler", "--config", config, "--port", 0) for _ in range(2)]

    def draw(address, seed, samples):
        with connect(address) as channel:
            sampler = stubs.SamplerServiceStub(channel)
            ids = sampler.Encode(calls.EncodeRequest(prompt=PROMPT)).prompt_ids
            sampling = Sampling(max_tokens=12, temperature=1, seed=seed, ignore_eos=True)
            drawn = sampler.Sample(calls.SampleRequest(prompt_ids=ids, sampling=sampling, samples=samples))
        return [tuple(completion.token_ids) for completion in drawn.completions]

    with ExitStack() as cleanup:
        for process in processes:
            cleanup.callback(process.kill)
        one, other = (process.stdout.readline().split()[-1] for process in processes)
        assert listening_hosts(processes[0].pid) == {"127.0.0.1"}
        group = draw(one, 5, range(4))
        assert draw(other, 5, [3, 1]) == [group[3], group[1]]
        assert len({*group, *draw(other, 6, range(4))}) == 8
        for process in processes:
            process.terminate()
            assert finish(process) == ""
