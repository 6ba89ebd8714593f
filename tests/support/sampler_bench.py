"""Real services as tasks of this process, and the log-probs that the learner would give their samples."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import grpc
import torch
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rollbook import events
from rollbook.artifacts import ArtifactStore
from rollbook.config import parse_config
from rollbook.log.sqlite import SqliteLog
from rollbook.model.policy import Policy
from rollbook.model.scoring import Scorer, Trajectory
from rollbook.model.tree import as_ids
from rollbook.plan import make_plan
from rollbook.processes import LOOPBACK, free_ports
from rollbook.runtime.context import Context
from rollbook.runtime.rpc import open_channel
from rollbook.runtime.sampling import Sampler
from rollbook.runtime.tasks import first_to_end
from rollbook.v1.rollout_pb2 import Sampling
from rollbook.v1.training_pb2 import PolicyUpdated
from rollbook_services.cli.services import service_main
from tests.support.logs import cancel
from tests.support.runs import DEADLINE, EvenTokens
from tests.support.tiny_models import random_ids

PROMPT = random_ids(300, seed=0)
"""Longer than a block of vLLM's prefix cache."""


def even_plan(model, *overrides):
    recipe = {"name": f"{EvenTokens.__module__}:EvenTokens"}
    config = parse_config({"steps": 6, "recipe": recipe, "model": {"name": str(model)}})
    return make_plan("run", config.overridden(overrides))


@torch.no_grad()
def logprob_error(policy, prompt, completion, temperature):
    """The largest gap between a completion's log-probs and the learner's."""
    tokens = [*prompt, *completion.token_ids]
    trained = as_ids(range(len(prompt), len(tokens)))
    item = Trajectory(as_ids(tokens), trained, temperature or 1.0, tuple(completion.allowed_ids))
    [scores] = Scorer(policy.network, policy.shares_prefixes).score_each([[item]])
    return (scores.logprobs - torch.tensor(completion.logprobs)).abs().max().item()


class Service:
    def __init__(self, name, log, plan, artifacts, sampler=""):
        self.address = f"{LOOPBACK}:{free_ports(1)[0]}"
        self._name, self._given = name, (log, plan, artifacts, sampler)
        self.task = None

    def start(self):
        context = Context(self.address, *self._given, run=self._given[1].run)
        self.task = asyncio.create_task(service_main(self._name)(context))

    async def stop(self):
        task, self.task = self.task, None
        if task:
            await cancel(task)

    async def failure(self):
        await asyncio.shield(self.task)

    async def health(self):
        options = [("grpc.enable_http_proxy", 0), ("grpc.initial_reconnect_backoff_ms", 100)]
        async with grpc.aio.insecure_channel(self.address, options) as channel:
            request = health_pb2.HealthCheckRequest(service="rollbook.v1.SamplerService")
            answer = await health_pb2_grpc.HealthStub(channel).Check(request, wait_for_ready=True)
        return health_pb2.HealthCheckResponse.ServingStatus.Name(answer.status)


async def unless_one_fails(coroutine, *services):
    failures = [service.failure() for service in services if service.task]
    return await asyncio.wait_for(first_to_end(coroutine, *failures), DEADLINE)


class Bench:
    """A sampler, and a stand-in for the learner that publishes random steps."""

    def __init__(self, log, plan, folder):
        self.plan, self.artifacts, self._log = plan, ArtifactStore(folder), log
        self.service = Service("sampler", log, plan, self.artifacts)
        self.channel = open_channel(self.service.address)
        self.policies = [Policy.load(plan.config.model)]
        self.published = [None]

    async def publish(self):
        version, policy = len(self.policies), Policy.load(self.plan.config.model)
        noise = torch.Generator().manual_seed(version)
        for weight in policy.weights.values():
            weight.data += 0.03 * torch.randn(weight.shape, generator=noise)
        with self.artifacts.staging() as folder:
            policy.save_weights(folder / "weights")
            weights = self.artifacts.put_file(folder / "weights", f"weights/{version}.safetensors")
        self.policies.append(policy)
        self.published.append(weights)
        update = PolicyUpdated(version=version, weights=weights)
        await self._log.append([events.new_event("run", events.policy_id(version), events.LEARNER, update)])

    async def sample(self, samples=range(4), prompt=PROMPT, wait=True, **fields):
        sampling = Sampling(**{"max_tokens": 8, "temperature": 0.8, **fields})
        call = Sampler(self.channel, "run", wait=wait).sample(prompt, sampling, samples)
        return await unless_one_fails(call, self.service)

    async def assert_samples_from(self, version, **fields):
        """Gives the largest error in a log-prob."""
        completions, temperature = await self.sample(**fields), fields.get("temperature", 0.8)
        assert {completion.policy_version for completion in completions} == {version}
        errors = [
            max(logprob_error(policy, PROMPT, completion, temperature) for completion in completions)
            for policy in self.policies
        ]
        error = errors.pop(version)
        assert error < 1e-4 and min(errors, default=1) > 1e-2, (error, errors)
        return error


@asynccontextmanager
async def open_bench(folder, model, *overrides):
    folder.mkdir(exist_ok=True)
    log = await SqliteLog.open(folder / "events.db")
    bench = Bench(log, even_plan(model, *overrides), folder)
    try:
        bench.service.start()
        yield bench
    finally:
        await bench.channel.close()
        await bench.service.stop()
        await log.close()


async def wait_for_event(log, id):
    async with aclosing(log.read("run", follow=True)) as pages:
        async for page in pages:
            if id in [event.id for event in page]:
                return


def lags(recorded):
    """For each rollout that was trained on, how many updates its policy was behind the learner's."""
    return {
        entry.rollout: sealed.step - 1 - recorded[entry.rollout].rollout_finished.completion.policy_version
        for sealed in (event.batch_sealed for event in recorded.values())
        for entry in sealed.entries
        if recorded[entry.rollout].rollout_finished.role != events.EXAMPLE
    }
