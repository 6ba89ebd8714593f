"""A whole training step through `rollbook run`, against TRL's GRPOTrainer on the same work.

    python -m tests.benchmarks.step_vs_trl [MODEL]

Full fine-tuning in float32. Our step runs from one policy_updated to the next, so it includes the log and
saving the weights; TRL's saves nothing. The sides take turns, and each turn's first step is a warm-up.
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
from dataclasses import dataclass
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
PROMPTS, PROMPT_TOKENS, GROUP, NEW_TOKENS = 4, 300, 8, 64
TURNS = [(3, 2), (3, 1)]
"""The steps that are measured in each turn: ours, then TRL's."""
# No two share a first letter, so prompts that open with different ones share only the template.
WORDS = "apple bridge cloud door engine forest garden house island jacket kitchen letter market night ocean"


@dataclass(frozen=True)
class Turn:
    seconds: list[float]
    peak_bytes: int


def write_prompts(chat, draws):
    """One step's prompts, each of exactly PROMPT_TOKENS with its template."""
    words, prompts = WORDS.split(), []
    for opening in draws.sample(words, PROMPTS):
        text = opening
        while (length := len(chat.encode(prompt_of(text))[0])) != PROMPT_TOKENS:
            text = f"{text} {draws.choice(words)}" if length < PROMPT_TOKENS else text[:-1]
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


def our_turn(model, prompts, folder):
    """Also gives the token ids of the last step's prompts."""
    (folder / "prompts.jsonl").write_text("".join(json.dumps({"prompts": step}) + "\n" for step in prompts))
    (folder / "run.toml").write_text(
        f'steps = {len(prompts)}\n[model]\nname = "{model}"\ndtype = "float32"\n'
        f'[recipe]\nname = "{FixedWork.__module__}:FixedWork"\nprompts_file = "{folder / "prompts.jsonl"}"\n'
        f"group = {GROUP}\nnew_tokens = {NEW_TOKENS}\n"
    )
    peak = run_measured([*COMMAND, "run", folder / "run.toml", "--out", folder / "run"], folder / "ours.txt")
    events = events_of(folder / "run")
    updates = of_kind(events, "policy_updated")
    for update in updates:
        rollouts = [
            event.rollout_finished
            for event in of_kind(events, "rollout_finished")
            if event.round == update.round
        ]
        lengths = [(len(rollout.prompt_ids), len(rollout.completion.token_ids)) for rollout in rollouts]
        assert lengths == [(PROMPT_TOKENS, NEW_TOKENS)] * PROMPTS * GROUP
        assert update.policy_updated.metrics["trained_tokens"] == PROMPTS * GROUP * NEW_TOKENS
    seconds = [(new.time.ToNanoseconds() - old.time.ToNanoseconds()) / 1e9 for old, new in pairwise(updates)]
    return Turn(seconds, peak), sorted({tuple(rollout.prompt_ids) for rollout in rollouts})


def peer_turn(model, prompt_ids, steps, folder):
    """The peer checks the number and length of its own samples."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    prompts = [tokenizer.decode(ids) for ids in prompt_ids]
    assert len(prompts) == PROMPTS and list(map(tuple, tokenizer(prompts).input_ids)) == prompt_ids
    work = {"model": model, "prompts": prompts, "group": GROUP, "new_tokens": NEW_TOKENS, "dtype": "float32"}
    (folder / "work.json").write_text(json.dumps(work | {"steps": 1 + steps}))
    output = folder / "peer.txt"
    peak = run_measured([sys.executable, "-m", "tests.benchmarks.trl_step", folder / "work.json"], output)
    [result] = [line for line in output.read_text().splitlines() if line.startswith('{"step_seconds"')]
    return Turn(json.loads(result)["step_seconds"][1:], peak)


def measure(model=MODEL) -> dict:
    settings = ModelSettings(name=model)
    files, chat, draws = str(model_folder(settings).resolve()), ChatFormat.load(settings), random.Random(0)
    ours, peer = [], []
    for our_steps, peer_steps in TURNS:
        with tempfile.TemporaryDirectory() as name:
            turn, prompt_ids = our_turn(
                files, [write_prompts(chat, draws) for _ in range(1 + our_steps)], Path(name)
            )
            ours.append(turn)
            peer.append(peer_turn(files, prompt_ids, peer_steps, Path(name)))
    steps = [[seconds for turn in side for seconds in turn.seconds] for side in (ours, peer)]
    peaks = [max(turn.peak_bytes for turn in side) / 1e9 for side in (ours, peer)]
    return compared(*map(statistics.median, steps), "s a step") | {
        "memory": compared(*peaks, "GB at the peak"),
        "our_steps": steps[0],
        "peer_steps": steps[1],
        "prompt_tokens": PROMPTS * PROMPT_TOKENS,
        "sampled_tokens": PROMPTS * GROUP * NEW_TOKENS,
        "model": model,
    }


def compared(ours, peer, unit):
    return {"ours": ours, "peer": peer, "ratio": peer / ours, "unit": unit}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
