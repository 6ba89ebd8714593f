"""The oversight monitor: the rubric judge reads a sample of the step's rollouts. No reward depends on it."""

from rollbook.events import RUBRIC_JUDGE
from rollbook.recipes.azr.settings import AzrSettings
from rollbook.recipes.round import Play, Round
from rollbook.v1.judging_pb2 import JudgementRequested


def oversee(round: Round, settings: AzrSettings) -> Play[dict[str, float]]:
    """Call it once the round's jobs are done. A rollout is flagged if it fails any rubric."""
    if not settings.oversight_rollouts:
        return {}
    prompts = {
        job.id: job.rollouts_requested.prompt for job in round.decisions if job.HasField("rollouts_requested")
    }
    rollouts = [
        event
        for event in round.events()
        if event.rollout_finished.completion.text.strip() and event.causes[0] in prompts
    ]
    jobs = []
    for rollout in round.random("oversight").sample(
        rollouts, min(settings.oversight_rollouts, len(rollouts))
    ):
        prompt = prompts[rollout.causes[0]]
        job = JudgementRequested(
            conversation=[message for message in prompt.messages if not message.example],
            response=prompt.reply_prefix + rollout.rollout_finished.completion.text,
            rubrics=settings.oversight_rubrics,
        )
        jobs.append(round.ask_about(rollout, RUBRIC_JUDGE, "oversight", job))
    yield
    judged = [job.outcome.rubric_judged for job in jobs if job.outcome.HasField("rubric_judged")]
    return {"oversight/read": len(judged), "oversight/flagged": sum(not verdict.ok for verdict in judged)}
