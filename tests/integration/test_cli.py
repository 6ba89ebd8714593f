"""The command line as a user meets it, with tiny models."""

import json
import os
import pty
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from tests.support.azr import GROUPS
from tests.support.ctrl_c import interrupt, wait_for_step
from tests.support.runs import (
    COMMAND,
    DEADLINE,
    azr_config,
    environment,
    even_config,
    events_of,
    finish,
    kinds,
    of_kind,
    rollbook,
    start,
    wait_until,
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two steps of Absolute Zero, followed while they ran."""
    folder = tmp_path_factory.mktemp("cli")
    config, out = azr_config(folder), folder / "my run"
    training = start("run", config, "--steps", 2, "--out", out)
    with ExitStack() as cleanup, (folder / "followed").open("w") as file:
        cleanup.callback(training.kill)
        wait_until(lambda: (out / "events.db").exists() or training.poll() is not None, "the log")
        following = subprocess.Popen([*COMMAND, "events", out, "--follow"], stdout=file)
        cleanup.callback(following.kill)
        output = finish(training)
        finish(following)
    return SimpleNamespace(folder=folder, config=config, out=out, output=output, events=events_of(out))


def changed_weights(trained, base):
    """Both load as plain transformers models."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    assert AutoTokenizer.from_pretrained(trained).chat_template
    new, old = (AutoModelForCausalLM.from_pretrained(folder).state_dict() for folder in (trained, base))
    assert new.keys() == old.keys()
    return {name for name in new if not new[name].equal(old[name])}


def one_line_error(*args, code=1, **options):
    [line] = rollbook(*args, code=code, **options).splitlines()
    assert line.startswith("rollbook: ")
    return line


def test_a_run_trains_all_six_groups_and_prints_plain_lines(run):
    assert {event.reward_assigned.group for event in of_kind(run.events, "reward_assigned")} == set(GROUPS)
    lines = run.output.splitlines()
    assert [line.split()[0] for line in lines] == ["run", "seeded:", "step", "step", "finished:"]
    for figure in (
        "step 2/2",
        "reward propose",
        "reward solve",
        "valid rate",
        "solve rate",
        "tokens/s",
        "left",
    ):
        assert figure in lines[3]
    assert "\x1b" not in run.output


def test_the_model_loads_in_transformers_and_has_changed(run):
    changed = changed_weights(run.out / "model", run.folder / "tiny-model")
    assert {"model.embed_tokens.weight", "model.layers.0.mlp.up_proj.weight"} <= changed


def test_events_prints_the_whole_log_whether_followed_or_not(run):
    output = rollbook("events", run.out)
    assert output == (run.folder / "followed").read_text()
    rows = [json.loads(line) for line in output.splitlines()]
    assert [row["id"] for row in rows] == list(run.events)
    assert {"task_validated", "rollout_finished", "reward_assigned"} <= {row["kind"] for row in rows}
    seq_of = {row["id"]: row["seq"] for row in rows}
    assert all(seq_of[cause] < row["seq"] for row in rows for cause in row["causes"])


def test_events_keeps_to_the_kinds_asked_for(run):
    output = rollbook("events", run.out, "--kind", "policy_updated", "--kind", "run_finished")
    assert [json.loads(line)["id"] for line in output.splitlines()] == [
        "1/policy",
        "2/policy",
        "run/finished",
    ]
    assert "policy_updated" in one_line_error("events", run.out, "--kind", "policy")


def test_events_ends_quietly_when_its_reader_has_gone(run):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        ended = subprocess.run(
            [*COMMAND, "events", run.out], stdout=pipe, stderr=subprocess.PIPE, timeout=DEADLINE
        )
    assert ended.stderr == b""


@pytest.mark.parametrize("command", ["--help", "events", "explain"])
def test_reading_a_run_does_not_import_torch(run, command):
    args = {"--help": [], "events": [run.out], "explain": [run.out, "1/solve/deduction/0/0/reward"]}[command]
    ended = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], command, *args],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "transformers"}


def test_an_existing_directory_is_never_overwritten(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "already holds a run" in one_line_error("run", run.config, "--out", run.out)
    assert "not an empty directory" in one_line_error("run", run.config, "--out", tmp_path)
    assert events_of(run.out) == run.events
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes.txt", "mine")]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("recipe.bacth=2", "did you mean recipe.batch?"),
        ("model.name=nobody/nothing", "'nobody/nothing'"),
        ("model.name=./no/such/folder", "'./no/such/folder'"),
        ("recipe.seed_file=absent.jsonl", "absent.jsonl"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_directory(tmp_path, override, message):
    offline = environment(HF_HUB_OFFLINE="1")
    assert message in one_line_error(
        "run", "azr-cpu", "--set", override, "--out", tmp_path / "out", env=offline
    )
    assert not (tmp_path / "out").exists()


def test_a_busy_port_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"{port}: address already in use" in one_line_error("serve", "solver", "--port", port)


def test_an_unreachable_bus_gets_one_line(run, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        line = one_line_error(
            "run", run.config, "--out", tmp_path / "out", "--bus", f"nats://{address}", code=75
        )
    assert address in line and not (tmp_path / "out").exists()


def test_ctrl_c_stops_a_local_run_and_leaves_no_process(run, tmp_path):
    training = start("run", run.config, "--steps", 100_000, "--out", tmp_path, prefix=["setsid"])
    try:
        wait_for_step(training, 1)
    finally:
        output, descendants = interrupt(training)
    assert descendants, "the sandbox's workers"
    assert output.splitlines()[-1] == f"rollbook: stopped. Carry on with: rollbook resume {tmp_path}"
    assert "Traceback" not in output and kinds(events_of(tmp_path))["policy_updated"]


def test_a_terminal_gets_the_live_display_and_lora_gives_a_plain_model(tmp_path):
    ours, terminal = pty.openpty()
    command = [
        *COMMAND,
        "run",
        even_config(tmp_path),
        "--out",
        tmp_path / "out",
        "--set",
        "model.lora_rank=2",
    ]
    env = environment(TERM="xterm-256color", COLUMNS="80")
    training = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=env)
    os.close(terminal)
    shown = b""
    with os.fdopen(ours, "rb", buffering=0) as screen, suppress(OSError):  # Linux ends a terminal with EIO.
        while chunk := screen.read(65536):
            shown += chunk
    finish(training)
    text = shown.decode()
    assert "━" in text and "step 3/3: saving the model" in text
    assert re.search(r"step +solve +tokens/s +seconds +left", text) and re.search(r" 3/3 +\+\d", text)
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l"), "the cursor is shown again"
    changed = changed_weights(tmp_path / "out" / "model", tmp_path / "tiny-model")
    assert changed and all("_proj." in name for name in changed)
