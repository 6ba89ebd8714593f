"""The solver's part of a round: attempt the new tasks, topped up from the buffer, and verify the answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollbook.recipes.azr.buffers import Buffer, Triplet, origins
from rollbook.recipes.azr.prompts import Prompter
from rollbook.recipes.azr.proposing import REFILLS, draw
from rollbook.recipes.azr.replies import read_answer
from rollbook.recipes.azr.rewards import score_answer
from rollbook.recipes.azr.settings import AzrSettings
from rollbook.recipes.round import Job, Play, Round, Score
from rollbook.v1.events_pb2 import Event


@dataclass(frozen=True)
class Attempts:
    trained: list[Score]
    difficulty: dict[str, list[Score]]
    """The samples that measure each new task, by its key."""


def solve(round: Round, settings: AzrSettings, type: str, new: Buffer, buffer: Buffer) -> Play[Attempts]:
    prompter, random = Prompter(settings), round.random(f"solve/{type}")
    kept, n = list(buffer.values()), settings.difficulty_samples
    reused = settings.train_on_difficulty_samples
    # One set of examples for the whole step, so that its prompts share their opening.
    examples = draw(random, kept, prompter.example_count)
    asked: list[tuple[Job, Triplet, int]] = []

    def ask(task: Triplet, measured: int) -> Job:
        """The first `measured` samples give the task's solve rate."""
        shown = [example for example in examples if example.program != task.program]
        job = round.sample(
            f"solve/{type}/{len(asked)}",
            prompter.solve(type, task, shown),
            prompter.sampling(one_block=True),
            n if reused else measured + 1,
            task_type=type,
            causes=origins([*shown, task]),
        )
        asked.append((job, task, measured))
        return job

    def top_up(count: int) -> Sequence[Triplet]:
        """Tasks from the buffer, repeating one only when the buffer has too few."""
        used = {task.key for _, task, _ in asked}
        unused = [task for task in draw(random, kept, count + len(used)) if task.key not in used][:count]
        return unused + random.choices(kept, k=count - len(unused))

    jobs = [ask(task, n) for task in new.values()]
    short = settings.batch - len(jobs)
    for _ in range(1 + REFILLS):
        jobs += [ask(task, 0) for task in top_up(short)]
        yield
        short, jobs = sum(job.prompt_too_long for job in jobs), []
        if not short:
            break

    checks: list[tuple[Event, Job | None, str, int]] = []
    for job, task, measured in asked:
        posed, key = task.as_task(type), task.key
        for rollout in job.rollouts:
            answer = read_answer(prompter.reply(job.event.rollouts_requested.prompt, rollout), type)
            checks.append(
                (rollout, None if answer is None else round.verify(rollout, posed, answer), key, measured)
            )
    yield

    attempts = Attempts([], {key: [] for key in new})
    for rollout, check, key, measured in checks:
        if score := score_answer(rollout, check.outcome if check else None):
            measures = rollout.rollout_finished.sample < measured
            if measures:
                attempts.difficulty[key].append(score)
            if reused or not measures:
                attempts.trained.append(score)
    return attempts
