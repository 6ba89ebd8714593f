"""Which service a run is waiting for."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rollbook.cluster.release import Workload
from rollbook.events import GAME_MASTER, LEARNER, PROPOSER, SAMPLER, SOLVER, batch_id, policy_id
from rollbook.log.jetstream_outline import Heading

# Their jobs are calls to the sampler, so more of them would only wait for it too.
_WAITS_FOR = {PROPOSER: SAMPLER, SOLVER: SAMPLER}
_RELEASER = "releaser"
"""The chart's helper, which has no work until the run is over."""
_UNSCALABLE = {
    LEARNER: "The next run can have more learner.ranks, or a higher staleness to sample meanwhile",
    GAME_MASTER: "No job was open, so look at its log and at the bus",
}


@dataclass(frozen=True)
class Load:
    busy: dict[str, float]
    """For each service, the share of the time for which the run waited on it. Shares may overlap."""
    open_jobs: dict[str, int]


@dataclass(frozen=True)
class Bottleneck:
    service: str
    reason: str
    advice: str


def measure_load(headings: Iterable[Heading], since: float, now: float) -> Load:
    """The headings must begin before every job that was open at `since`."""
    holders: dict[str, str] = {}
    held: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    clock = since

    def advance(time: float) -> None:
        nonlocal clock
        if time > clock:
            for service in +held or [GAME_MASTER]:
                seconds[service] = seconds.get(service, 0) + time - clock
            clock = time

    for heading in headings:
        advance(heading.time)
        if service := _service_asked(heading):
            holders[heading.id] = service
            held[service] += 1
        elif (job := _job_answered(heading)) in holders:
            held[holders.pop(job)] -= 1
    advance(now)
    return Load({service: spent / (clock - since) for service, spent in seconds.items()}, dict(+held))


def _service_asked(heading: Heading) -> str:
    if heading.id == batch_id(_round(heading)):
        return LEARNER
    return _WAITS_FOR.get(heading.queue, heading.queue)


def _job_answered(heading: Heading) -> str:
    if heading.id == policy_id(_round(heading)):
        return batch_id(_round(heading))
    return "" if heading.producer == GAME_MASTER else heading.id.rpartition("/")[0]


def _round(heading: Heading) -> int:
    first = heading.id.partition("/")[0]
    return int(first) if first.isdecimal() else 0


def find_bottleneck(run: str, load: Load, workloads: Sequence[Workload]) -> Bottleneck | None:
    """A service that the run needs and cannot have, or else the one that it waited on longest."""
    needed = [one for one in workloads if one.run == run or (not one.run and one.service in load.open_jobs)]
    needed = [one for one in needed if one.service != _RELEASER]
    # No other is ready until the game-master has started the run.
    needed.sort(key=lambda one: (one.service != GAME_MASTER, one.service not in load.open_jobs))
    down = [one for one in needed if one.ready < (max(one.replicas, 1) if one.service == LEARNER else 1)]
    if down:
        return _outage(down[0])
    if not load.busy:
        return None
    service = max(load.busy, key=load.busy.__getitem__)
    reason = f"the run waited on it for {load.busy[service]:.0%} of the time"
    workload = next((one for one in workloads if one.service == service and one.run in (run, None)), None)
    if service in _UNSCALABLE or workload is None:
        return Bottleneck(service, reason, _UNSCALABLE.get(service, "It runs outside this release"))
    if stuck := [pod for pod in workload.pods if not pod.ready]:
        return Bottleneck(service, reason, f"{stuck[0].name} is not helping yet ({stuck[0].state})")
    return Bottleneck(service, reason, _scale_to(workload, workload.replicas * 2))


def _outage(workload: Workload) -> Bottleneck:
    if not workload.replicas:
        advice = "Remove the run and resume it" if workload.service == LEARNER else _scale_to(workload, 1)
        return Bottleneck(workload.service, "it is scaled to 0", advice)
    if stuck := [pod for pod in workload.pods if not pod.ready]:
        reason = f"{stuck[0].name} is not ready ({stuck[0].state})"
        return Bottleneck(
            workload.service, reason, f"If that lasts, try: kubectl describe pod {stuck[0].name}"
        )
    return Bottleneck(workload.service, "its pods were not created", "Try: kubectl get events")


def _scale_to(workload: Workload, replicas: int) -> str:
    run = f" --run {workload.run}" if workload.run else ""
    return f"Try: rollbook cluster scale {workload.service} {replicas}{run}"
