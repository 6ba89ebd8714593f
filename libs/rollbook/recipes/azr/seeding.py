"""Round 0: fill the buffers from the identity triplet, or from the user's triplets."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from rollbook.errors import RollbookError
from rollbook.recipes.azr.buffers import IDENTITY, Buffer, Buffers, Triplet, extended
from rollbook.recipes.azr.curriculum import Curriculum
from rollbook.recipes.azr.proposing import Proposal, propose
from rollbook.recipes.azr.settings import TASK_TYPES, AzrSettings
from rollbook.recipes.round import Job, Play, Round
from rollbook.v1.task_pb2 import Task

PROPOSALS_PER_MISSING_TASK = 3


def seed_buffers(round: Round, settings: AzrSettings, given: Sequence[dict[str, Any]]) -> Play[Buffers]:
    buffers = yield from _validate_given(round, settings, given)
    # An abduction task is also a sound deduction task, so one set of proposals fills both buffers.
    type = "abduction" if "abduction" in settings.task_types else "deduction"
    buffers[type] = yield from _fill(round, settings, type, buffers[type], ())
    buffers["deduction"] = extended(buffers["deduction"], buffers[type].values(), settings.buffer_size)
    if "induction" in settings.task_types:
        programs = list(buffers["deduction"].values())
        buffers["induction"] = yield from _fill(round, settings, "induction", buffers["induction"], programs)
    return buffers


def _validate_given(round: Round, settings: AzrSettings, given: Sequence[dict[str, Any]]) -> Play[Buffers]:
    """A triplet enters the buffer of each type that it is sound for."""
    jobs: dict[str, list[Job]] = {type: [] for type in TASK_TYPES}
    for index, row in enumerate(given):
        for type in ("induction",) if len(row["inputs"]) > 1 else ("deduction", "abduction"):
            task = Task(type=type, **row)
            jobs[type].append(round.validate(f"given/{index + 1}/{type}", task))
    yield
    if failures := round.failures():
        raise RollbookError(
            f"the triplets in {settings.seed_file} could not be checked ({failures[0].job_failed.detail}). "
            "Fix that, then start a new run"
        )
    buffers: Buffers = {}
    for type in TASK_TYPES:
        valid = (job.outcome for job in jobs[type] if job.outcome.HasField("task_validated"))
        buffers[type] = extended({}, map(Triplet.validated_by, valid), settings.buffer_size)
    if given and not any(buffers.values()):
        raise RollbookError(f"no triplet in {settings.seed_file} is valid: `rollbook check` on it says why")
    return buffers


def _fill(
    round: Round, settings: AzrSettings, type: str, buffer: Buffer, programs: Sequence[Triplet]
) -> Play[Buffer]:
    target = min(settings.batch_of(type) * settings.seed_factor, settings.buffer_size)
    first_references = [] if buffer or type == "induction" else [IDENTITY]
    setbacks: Counter[str] = Counter()
    curriculum = Curriculum(settings, {type: extended(buffer, first_references, len(buffer) + 1)})
    for wave in range(settings.seed_waves):
        if (missing := target - len(buffer)) <= 0:
            break
        count = min(target, max(settings.batch_of(type), PROPOSALS_PER_MISSING_TASK * missing))
        references = [*first_references, *buffer.values()]
        proposals = yield from propose(
            round, settings, f"seed/{type}/{wave}", type, count, references, programs
        )
        if all(proposal.failed for proposal in proposals) and not buffer:
            raise RollbookError(
                f"the {type} buffer cannot be seeded, since its jobs failed "
                f"({round.failures()[-1].job_failed.detail}). Fix that, then start a new run"
            )
        setbacks.update(map(_setback, proposals))
        triplets = filter(None, (proposal.triplet for proposal in proposals))
        valid = [task for task in triplets if curriculum.admits(type, task)]
        new = extended({}, (task for task in valid if task != IDENTITY and task.key not in buffer), count)
        buffer = buffer | dict(islice(new.items(), missing))
    if not buffer:
        causes = ", ".join(f"{count} {reason}" for reason, count in setbacks.most_common())
        raise RollbookError(
            f"the model wrote no new valid {type} task in {settings.seed_waves} waves of seeding ({causes}). "
            "Try a stronger model, recipe.style=direct, higher token limits or a recipe.seed_file"
        )
    return buffer


def _setback(proposal: Proposal) -> str:
    """Why a proposal left the buffer empty."""
    if proposal.verdict is None:
        return "malformed"
    return proposal.verdict.task_rejected.reason or proposal.verdict.job_failed.reason or "copied or trivial"
