"""All nine services as processes on NATS, with a token, metrics and traces, after a short run."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from rollbook.log.nats_server import LocalNatsServer
from rollbook.preference.training import train_preference_model
from rollbook.processes import free_ports
from rollbook.search.build import build_index
from rollbook_services.cli.services import DEFAULT_PORTS
from tests.support.chat_endpoint import chat_endpoint
from tests.support.otlp import grpc_receiver
from tests.support.replicas import TOKEN
from tests.support.runs import azr_config, environment, events_of, finish, start, wait_until
from tests.support.tiny_models import build_tiny_model

STEPS = 3


def _arguments(folder, judge):
    (corpus := folder / "corpus.jsonl").write_text('{"title": "Paris", "text": "The capital of France."}\n')
    build_index(corpus, folder / "index")
    (pairs := folder / "pairs.json").write_text(json.dumps([{"prompt": "?", "chosen": "a", "rejected": "z"}]))
    train_preference_model(pairs, str(build_tiny_model(folder / "base")), folder / "rm")
    config = f"--config={azr_config(folder)}"
    return dict.fromkeys(DEFAULT_PORTS, ("--run=demo", f"--artifacts={folder / 'artifacts'}")) | {
        "game-master": ["--run=demo", f"--artifacts={folder / 'artifacts'}", config, f"--set=steps={STEPS}"],
        "search-tool": [config, f"--set=search.index={folder / 'index'}"],
        "rubric-judge": [config, "--set=judge.model=scripted", f"--set=judge.endpoint={judge.url}"],
        "preference-rm": [config, f"--set=preference.model={folder / 'rm'}"],
    }


def _wait_until_listening(process):
    printed = []
    for line in process.stdout:
        printed.append(line)
        if " is listening on " in line:
            return "".join(printed)
    raise AssertionError("".join(printed))


@pytest.fixture(scope="package")
def deployment(tmp_path_factory):
    folder, free = tmp_path_factory.mktemp("deployment"), iter(free_ports(2 * len(DEFAULT_PORTS)))
    ports, metrics_ports = ({name: next(free) for name in DEFAULT_PORTS} for _ in range(2))
    with ExitStack() as cleanup:
        bus = cleanup.enter_context(LocalNatsServer(folder / "nats", fsync=False))
        receiver = cleanup.enter_context(grpc_receiver())
        judge = cleanup.enter_context(chat_endpoint(lambda request: "Yes"))
        env = environment(
            ROLLBOOK_BUS=bus.url,
            ROLLBOOK_TOKEN=TOKEN,
            OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url,
            OTEL_BSP_SCHEDULE_DELAY="200",
        )
        processes = []
        for name, arguments in _arguments(folder, judge).items():
            own = [f"--port={ports[name]}", f"--metrics-port={metrics_ports[name]}"]
            peers = [f"--{peer}=127.0.0.1:{ports[peer]}" for peer in ("sampler", "search-tool")]
            processes.append(start("serve", name, *own, *peers, *arguments, env=env))
            cleanup.callback(processes[-1].kill)
        printed = [_wait_until_listening(process) for process in processes]
        run = f"{bus.url}/demo"

        def finished():
            for process in processes:
                assert process.poll() is None, process.stdout.read()
            return "run/finished" in events_of(run)

        wait_until(finished, "the run to finish")
        yield SimpleNamespace(
            run=run,
            steps=STEPS,
            events=events_of(run),
            ports=ports,
            metrics_ports=metrics_ports,
            spans=receiver.spans,
        )
        for process in processes:
            process.terminate()
        printed += [finish(process) for process in processes]
        assert not [text for text in printed if TOKEN in text or "Traceback" in text]
        assert TOKEN not in f"{events_of(run)} {receiver.spans}"
