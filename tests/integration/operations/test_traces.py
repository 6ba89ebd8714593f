"""What an OTLP receiver gets."""

import subprocess
import sys

import pytest

from rollbook.errors import RollbookError
from rollbook.events import new_event
from rollbook.log.sqlite import SqliteLog
from rollbook.telemetry.observed_log import ObservedLog
from rollbook.telemetry.tracing import Span, open_tracer
from rollbook.v1.task_pb2 import TaskProposed
from tests.support.logs import read_all
from tests.support.otlp import http_receiver
from tests.support.runs import of_kind, rollbook_here, wait_until


def trace_of(event):
    return event.traceparent.split("-")[1]


def test_one_trace_spans_proposal_to_reward(deployment):
    events = deployment.events
    reward = next(
        event
        for event in of_kind(events, "reward_assigned")
        if "solve_rate" in event.reward_assigned.terms
        and any(cause.endswith("/answer/result") for cause in event.causes)
    )
    rollout = events[reward.reward_assigned.rollout]
    verdict = next(events[cause] for cause in reward.causes if cause.endswith("/answer/result"))

    def path_to(event):
        """The spans from the trace's root down to the event's, once all have arrived."""
        spans = {span.id: span for span in deployment.spans if span.trace == trace_of(rollout)}
        path, id = [], event.traceparent.split("-")[2]
        while id in spans:
            path, id = [spans[id], *path], spans[id].parent
        return None if id else path

    assert trace_of(reward) == trace_of(verdict) == trace_of(rollout)
    to_verdict = wait_until(lambda: path_to(verdict), "the verdict's spans")
    assert [(span.service.removeprefix("rollbook-"), span.name) for span in to_verdict] == [
        ("game-master", "rollouts_requested"),
        ("proposer", "process rollouts_requested"),
        ("game-master", "task_proposed"),
        ("executor-sandbox", "process task_proposed"),
        ("game-master", "rollouts_requested"),
        ("solver", "process rollouts_requested"),
        ("game-master", "answer_submitted"),
        ("executor-sandbox", "process answer_submitted"),
    ]
    *before, last = wait_until(lambda: path_to(reward), "the reward's spans")
    assert before == to_verdict[:2] and last.name == "reward_assigned"
    assert last.attributes["rollbook.event_id"] == reward.id
    assert last.attributes["rollbook.reward"] == reward.reward_assigned.reward
    for job in (to_verdict[1], to_verdict[5]):
        call = ("rollbook-sampler", "rollbook.v1.SamplerService/Sample", job.id)
        wait_until(
            lambda call=call: call in {(span.service, span.name, span.parent) for span in deployment.spans},
            "the sampler's span",
        )


def test_each_proposal_and_each_update_has_a_trace_of_its_own(deployment):
    events = deployment.events
    jobs = [event for event in events.values() if event.queue == "proposer" and event.round]
    roots = [*jobs, *of_kind(events, "batch_sealed")]
    assert len({trace_of(event) for event in roots}) == len(roots) > deployment.steps
    assert trace_of(events["2/policy"]) == trace_of(events["2/batch"])


def test_a_traced_run_replays(deployment):
    assert "no difference" in rollbook_here("replay", deployment.run)


async def test_the_standard_variables_choose_the_protocol_and_the_name(monkeypatch):
    with http_receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
        async with open_tracer("solver") as tracer:
            with tracer.recording(span := Span("job", "CONSUMER", "no traceparent")):
                span.problem = "no luck"
    assert [(span.service, span.parent, span.problem) for span in receiver.spans] == [("mine", "", "no luck")]


@pytest.mark.parametrize("variable", ["OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_PROTOCOL"])
async def test_an_exporter_that_is_not_offered_is_refused(monkeypatch, variable):
    with http_receiver() as receiver, pytest.raises(RollbookError, match=variable):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv(variable, "zipkin")
        async with open_tracer("solver"):
            pass


@pytest.mark.parametrize(
    ("variable", "value", "flags"),
    [
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off", 0),
        ("OTEL_SDK_DISABLED", "true", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
    ],
)
async def test_what_is_switched_off_exports_nothing(monkeypatch, tmp_path, variable, value, flags):
    log = await SqliteLog.open(tmp_path / "log.db")
    with http_receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
        monkeypatch.setenv(variable, value)
        async with open_tracer("game-master") as tracer:
            decided = new_event("run", "task", "game-master", TaskProposed())
            await ObservedLog(log, "game-master", tracer).append([decided])
    [stored] = await read_all(log)
    await log.close()
    assert not receiver.spans and not decided.traceparent
    assert (int(stored.traceparent[-2:], 16) & 1 if stored.traceparent else None) == flags


def test_a_service_does_not_import_opentelemetry_while_traces_are_off():
    script = (
        "import sys; from rollbook_services.cli.services import service_main; service_main('solver')\n"
        "print([name for name in sys.modules if name.startswith(('opentelemetry', 'rollbook.telemetry.tr'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"['rollbook.telemetry.tracing']\n"
