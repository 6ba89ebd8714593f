"""One event in words."""

import json
import textwrap
from collections.abc import Iterator, Mapping

from google.protobuf import text_format

from rollbook.events import body_of, kind_of
from rollbook.printable import one_line
from rollbook.v1.events_pb2 import Event
from rollbook.v1.task_pb2 import Task

_TITLES = {
    "rollout_finished": "Response",
    "task_proposed": "Task",
    "task_validated": "Verdict",
    "task_rejected": "Verdict",
    "answer_submitted": "Answer",
    "answer_verified": "Verdict",
    "reward_assigned": "Reward",
}


def indented(text: str) -> str:
    """Marked on every line, so that a model's text cannot pass for part of the explanation."""
    return textwrap.indent(text.rstrip("\n") or " ", "    | ", lambda line: True)


def summary(event: Event) -> str:
    match kind_of(event):
        case "rollout_finished":
            sampled = event.rollout_finished.completion
            words = f"{len(sampled.token_ids)} tokens from policy {sampled.policy_version}"
            words += f", ended by {sampled.stop_reason}"
        case "rollouts_requested":
            job = event.rollouts_requested
            words = f"{job.samples} samples asked for, to {job.role} {job.task_type}"
        case "task_validated":
            words = "valid"
        case "task_rejected":
            words = f"invalid ({event.task_rejected.reason}) {event.task_rejected.detail}"
        case "answer_verified":
            verdict = event.answer_verified
            words = "right" if verdict.ok else f"not right ({verdict.reason}) {verdict.detail}"
        case "job_failed":
            failure = event.job_failed
            words = f"set aside after {failure.tries} tries ({failure.reason}) {failure.detail}"
        case "reward_assigned":
            words = f"reward {event.reward_assigned.reward:.6g}, by the rule: {event.reward_assigned.rule}"
        case "batch_sealed":
            words = f"step {event.batch_sealed.step}, {len(event.batch_sealed.entries)} rollouts"
        case "policy_updated":
            update = event.policy_updated
            words = f"policy version {update.version}, weights {update.weights.name}"
        case kind:
            words = kind.replace("_", " ")
    return one_line(words.strip())


def details(event: Event) -> Iterator[str]:
    """A title, then indented lines."""
    kind = kind_of(event)
    yield _TITLES.get(kind, kind.replace("_", " ").capitalize())
    if summary(event) != kind.replace("_", " "):
        yield f"  {summary(event)}"
    match kind:
        case "rollout_finished":
            yield indented(event.rollout_finished.completion.text)
        case "rollouts_requested":
            for message in event.rollouts_requested.prompt.messages:
                yield from (f"  {message.role}:", indented(message.content))
        case "task_proposed":
            yield from _task(event.task_proposed.task)
        case "task_validated":
            yield from ("  outputs:", indented("\n".join(event.task_validated.task.outputs)))
        case "answer_submitted":
            yield from (indented(event.answer_submitted.answer), "  to the task:")
            yield from _task(event.answer_submitted.task)
        case "reward_assigned":
            reward = event.reward_assigned
            yield from _numbers(reward.terms)
            yield f"  baseline {reward.baseline:.6g} and scale {reward.scale:.6g}, of group {reward.group}"
            working = f"({reward.reward:.6g} - {reward.baseline:.6g}) / {reward.scale:.6g}"
            yield f"  advantage {reward.advantage:.6g}" + (f" = {working}" if reward.scale else ": no signal")
        case "batch_sealed":
            yield from _numbers(event.batch_sealed.metrics)
        case "policy_updated":
            yield from _numbers(event.policy_updated.metrics)
        case "run_started":
            yield indented(json.dumps(json.loads(event.run_started.config), indent=2))
        case "task_rejected" | "answer_verified" | "job_failed":
            pass
        case _:
            yield indented(text_format.MessageToString(body_of(event)))


def _task(task: Task) -> Iterator[str]:
    parts = {
        f"{task.type} program": task.program,
        "inputs": "\n".join(task.inputs),
        "outputs": "\n".join(task.outputs),
        "message": task.message,
    }
    for name, text in parts.items():
        if text:
            yield from (f"  {name}:", indented(text))


def _numbers(numbers: Mapping[str, float]) -> Iterator[str]:
    return (f"  {name} = {numbers[name]:.6g}" for name in sorted(numbers))
