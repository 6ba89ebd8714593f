"""Times whole training steps of a given shape, through `rollbook run` and through TRL's GRPOTrainer.

In float32. Our step runs from one policy_updated to the next, so it includes the log and saving the
weights; TRL's saves nothing. The sides take turns, and each turn's first step is a warm-up.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

import psutil
from transformers import AutoTokenizer

from rollbook.model.chat import ChatFormat
from rollbook.model.hub import model_folder
from rollbook.model.settings import ModelSettings
from tests.benchmarks.bench_recipe import FixedWork, prompt_of
from tests.support.runs import COMMAND, ROOT, events_of, of_kind

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# No two share a first letter, so prompts that open with different ones share only the template.
WORDS = "apple bridge cloud door engine forest garden house island jacket kitchen letter market night ocean"
WORDS += " pencil river stone table"


@dataclass(frozen=True)
class Shape:
    """The work of one step."""

    model: str = MODEL
    prompts: int = 4
    prompt_tokens: int = 300
    group: int = 8
    new_tokens: int = 64
    lora_rank: int = 0

    @property
    def samples(self):
        return self.prompts * self.group

    @property
    def files(self):
        return str(model_folder(ModelSettings(name=self.model)).resolve())


@dataclass(frozen=True)
class Turn:
    seconds: list[float]
    peak_bytes: int
    prompt_ids: list[tuple[int, ...]] = ()
    """Those of the last step."""


def write_prompts(shape, chat, draws):
    """One step's prompts, each of exactly `prompt_tokens` with its template."""
    words, prompts = WORDS.split(), []
    for opening in draws.sample(words, shape.prompts):
        text = opening
        while (length := len(chat.encode(prompt_of(text))[0])) != shape.prompt_tokens:
            text = f"{text} {draws.choice(words)}" if length < shape.prompt_tokens else text[:-1]
        prompts.append(text)
    return prompts


def run_measured(command, output):
    """The peak memory of the process, plus the most that its helpers were seen to hold."""
    with output.open("w") as file:
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        process = subprocess.Popen(command, stdout=file, stderr=file, env=env)
    helpers = 0
    try:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                children = psutil.Process(process.pid).children(recursive=True)
                helpers = max(helpers, sum(child.memory_info().rss for child in children))
            time.sleep(0.5)
    finally:
        process.kill()
    _, status, usage = ended
    assert status == 0, output.read_text()
    return usage.ru_maxrss * 1024 + helpers


def our_turn(shape, steps, *options):
    """`steps` are measured, after one of warm-up. `options` go to `rollbook run`."""
    chat, draws = ChatFormat.load(ModelSettings(name=shape.model)), random.Random(0)
    rows = [{"prompts": write_prompts(shape, chat, draws)} for _ in range(1 + steps)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "run.toml").write_text(
            f'steps = {len(rows)}\n[model]\nname = "{shape.files}"\ndtype = "float32"\n'
            f'lora_rank = {shape.lora_rank}\n[recipe]\nname = "{FixedWork.__module__}:FixedWork"\n'
            f'prompts_file = "{folder / "prompts.jsonl"}"\n'
            f"group = {shape.group}\nnew_tokens = {shape.new_tokens}\n"
        )
        command = [*COMMAND, "run", folder / "run.toml", "--out", folder / "run", *options]
        peak = run_measured(command, folder / "ours.txt")
        events = events_of(folder / "run")
    updates = of_kind(events, "policy_updated")
    for update in updates:
        own = [event for event in of_kind(events, "rollout_finished") if event.round == update.round]
        rollouts = [event.rollout_finished for event in own]
        lengths = [(len(rollout.prompt_ids), len(rollout.completion.token_ids)) for rollout in rollouts]
        assert lengths == [(shape.prompt_tokens, shape.new_tokens)] * shape.samples
        assert update.policy_updated.metrics["trained_tokens"] == shape.samples * shape.new_tokens
    seconds = [(new.time.ToNanoseconds() - old.time.ToNanoseconds()) / 1e9 for old, new in pairwise(updates)]
    return Turn(seconds, peak, sorted({tuple(rollout.prompt_ids) for rollout in rollouts}))


def peer_turn(shape, prompt_ids, steps):
    """The peer checks the number and length of its own samples."""
    tokenizer = AutoTokenizer.from_pretrained(shape.files)
    prompts = [tokenizer.decode(ids) for ids in prompt_ids]
    assert len(prompts) == shape.prompts and list(map(tuple, tokenizer(prompts).input_ids)) == prompt_ids
    work = asdict(shape) | {"model": shape.files, "prompts": prompts, "dtype": "float32", "steps": 1 + steps}
    with tempfile.TemporaryDirectory() as name:
        file, output = Path(name, "work.json"), Path(name, "peer.txt")
        file.write_text(json.dumps(work))
        peak = run_measured([sys.executable, "-m", "tests.benchmarks.trl_step", file], output)
        [result] = [line for line in output.read_text().splitlines() if line.startswith('{"step_seconds"')]
    return Turn(json.loads(result)["step_seconds"][1:], peak)


def against_trl(shape, turns):
    """`turns` are the steps that are measured in each turn: ours, then TRL's."""
    ours, peer = [], []
    for our_steps, peer_steps in turns:
        ours.append(our_turn(shape, our_steps))
        peer.append(peer_turn(shape, ours[-1].prompt_ids, peer_steps))
    return side_by_side(ours, peer) | {"shape": asdict(shape)}


def side_by_side(ours, peer):
    steps = [[seconds for turn in side for seconds in turn.seconds] for side in (ours, peer)]
    peaks = [max(turn.peak_bytes for turn in side) / 1e9 for side in (ours, peer)]
    return compared(*map(statistics.median, steps), "s a step") | {
        "memory": compared(*peaks, "GB at the peak"),
        "our_steps": steps[0],
        "peer_steps": steps[1],
    }


def compared(ours, peer, unit):
    return {"ours": ours, "peer": peer, "ratio": peer / ours, "unit": unit}
