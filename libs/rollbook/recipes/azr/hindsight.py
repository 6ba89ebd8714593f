"""Not in the paper: where every sample of a task is wrong, its true answer joins them in the batch.

The answer is what running the model's own proposal gave, so no outside data comes in.
"""

from collections.abc import Sequence

from rollbook.events import SOLVER
from rollbook.recipes.azr.buffers import Triplet
from rollbook.recipes.azr.prompts import true_reply
from rollbook.recipes.azr.rewards import RIGHT
from rollbook.recipes.round import Job, Play, Round, Score
from rollbook.v1.rollout_pb2 import TranscriptRequested

RULE = "the task's true answer, shown because no sample was right: 1"


def true_answers(
    round: Round, type: str, attempts: Sequence[tuple[Job, Triplet, Sequence[Score]]]
) -> Play[list[list[Score]]]:
    """For each task that was posed, the score of its true answer, or nothing."""
    jobs: list[Job | None] = []
    for posed, task, scores in attempts:
        job = None
        if len(scores) == len(posed.outcome_ids) and all(score.reward != RIGHT for score in scores):
            request = TranscriptRequested(task_type=type, conversation=posed.event.rollouts_requested.prompt)
            request.conversation.ClearField("reply_prefix")
            request.conversation.messages.add(role="assistant", content=true_reply(type, task))
            name = f"hindsight/{type}/{len(jobs)}"
            job = round.ask(SOLVER, name, request, [posed.event.id, task.origin])
        jobs.append(job)
    yield
    return [[Score(rollout, RIGHT, RULE) for rollout in job.rollouts] if job else [] for job in jobs]
