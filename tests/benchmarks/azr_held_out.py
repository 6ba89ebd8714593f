"""Writes the frozen Absolute Zero tasks in tests/data/azr_held_out anew.

    python -m tests.benchmarks.azr_held_out

The untrained model proposes them after three starter tasks, under a seed that no run uses. Each has a
program of its own, which reads its input. They are dealt in turn to deduction and to abduction.
"""

import asyncio
import json
from pathlib import Path
from random import Random

from rollbook.config import load_config
from rollbook.model.chat import ChatFormat
from rollbook.model.engine import Engine
from rollbook.model.policy import Policy
from rollbook.recipes.azr.buffers import Triplet, extended
from rollbook.recipes.azr.curriculum import Curriculum
from rollbook.recipes.azr.prompts import Prompter
from rollbook.recipes.azr.proposing import draw
from rollbook.recipes.azr.replies import read_triplet
from rollbook.recipes.azr.seed_file import STARTER, read_seed_file
from rollbook.sandbox.verifier import Verifier
from rollbook.v1.events_pb2 import Event
from rollbook.v1.rollout_pb2 import RolloutFinished
from rollbook.v1.task_pb2 import TaskProposed

FILES = {
    type: Path(__file__).parents[1] / "data" / "azr_held_out" / f"{type}.jsonl"
    for type in ("deduction", "abduction")
}
TASKS, SEED = 700, 987_654
PROMPTS_IN_A_WAVE, SAMPLES = 8, 24


async def propose_tasks():
    config, random, tasks = load_config("azr-cpu"), Random(SEED), []
    prompter, chat = Prompter(config.recipe), ChatFormat.load(config.model)
    engine = Engine(Policy.load(config.model, trainable=False), chat, config.sampler)
    rows = [row for row in read_seed_file(STARTER) if len(row["inputs"]) == 1]
    starter = [Triplet(row["program"], tuple(row["inputs"]), ()) for row in rows]
    curriculum = Curriculum(config.recipe, {"abduction": extended({}, starter, TASKS)})

    def wave():
        shown = [draw(random, starter, 3) for _ in range(PROMPTS_IN_A_WAVE)]
        prompts = [prompter.propose_triplet("abduction", references) for references in shown]
        seed, finished = random.getrandbits(48), {}
        for key, prompt in enumerate(prompts):
            sampling = prompter.sampling(one_block=False)
            sampling.seed = seed + key
            engine.submit(key, chat.encode(prompt)[0], sampling, range(SAMPLES))
        while not engine.idle:
            finished |= dict(engine.step())
        for key, prompt in enumerate(prompts):
            for completion in finished[key]:
                rollout = Event(rollout_finished=RolloutFinished(completion=completion))
                yield read_triplet(prompter.reply(prompt, rollout), "abduction")

    async with Verifier(1) as verifier:
        while len(tasks) < TASKS:
            for task in filter(None, wave()):
                verdict = await verifier.validate(TaskProposed(task=task))
                triplet = Triplet(task.program, tuple(task.inputs), tuple(verdict.outputs))
                if verdict.ok and curriculum.admits("abduction", triplet):
                    tasks.append(triplet)
    return tasks[:TASKS]


if __name__ == "__main__":
    tasks = asyncio.run(propose_tasks())
    for turn, file in enumerate(FILES.values()):
        rows = [{"program": t.program, "input": t.inputs[0], "output": t.outputs[0]} for t in tasks[turn::2]]
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
