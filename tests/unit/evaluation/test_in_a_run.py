"""The conductor's part in evaluation, on scripted facts."""

import random
from dataclasses import replace

import pytest

from rollbook.conductor import Conductor
from rollbook.config import load_config
from rollbook.errors import RollbookError
from rollbook.events import EVALUATE, GAME_MASTER, body_of
from rollbook.v1.evaluation_pb2 import AnswerGraded
from rollbook.v1.events_pb2 import JobFailed
from rollbook.v1.judging_pb2 import RubricJudged, Verdict
from rollbook.v1.rollout_pb2 import Completion, RolloutFinished
from rollbook_services.cli.progress import Progress
from tests.support.scripted import azr_plan, outcomes_of, scripted_log

SUMS = [{"id": f"q{n}", "question": f"{n} + {n}?", "key": {"answer": str(2 * n)}} for n in range(5)]
CHATS = [{"id": "given", "rival": "Hello."}, {"id": "alone"}]
GRADES = [
    AnswerGraded(score=1),
    AnswerGraded(reason="wrong"),
    AnswerGraded(reason="malformed"),
    AnswerGraded(score=1),
    JobFailed(reason="retries_exhausted"),
]


def watched(steps=5, **settings):
    evaluation = {"every": 2, "benchmarks": {"gsm8k": {}, "chat": {"benchmark": "pairwise"}}}
    chats = [chat | {"messages": [{"role": "user", "content": "Hi."}]} for chat in CHATS]
    plan = azr_plan(steps=steps, evaluation=evaluation, **settings)
    return replace(plan, inputs={"evaluation/gsm8k": SUMS, "evaluation/chat": chats})


def outcomes(job):
    if job.HasField("grading_requested"):
        return [GRADES[int(job.id.split("/")[3])]]
    if job.judgement_requested.HasField("rival"):
        return [
            RubricJudged(
                verdicts=[Verdict(passed=True), Verdict(passed=job.judgement_requested.rival == "Old.")]
            )
        ]
    if job.rollouts_requested.role == EVALUATE:
        text = "Old." if job.rollouts_requested.sampling.reference else "New."
        return [RolloutFinished(role=EVALUATE, completion=Completion(text=text, token_ids=[1] * 10_000))]
    return outcomes_of(job)


def decisions(log):
    return {event.id: body_of(event) for event in log if event.producer == GAME_MASTER and event.round}


@pytest.mark.parametrize("staleness", [0, 2])
def test_each_version_is_sampled_while_no_other_can_be_and_training_is_as_it_was(staleness):
    log = list(scripted_log(watched(staleness=staleness), outcomes=outcomes, shuffle=random.Random(0)))
    place = {event.id: event.seq for event in reversed(log)}
    steps = [event.evaluation_finished.step for event in log if event.evaluation_finished.name == "gsm8k"]
    assert steps == [0, 2, 4, 5]
    for step in steps:
        asked, done = (place[f"{step + 1}/evaluation/gsm8k{end}"] for end in ("/0", ""))
        assert (
            place.get(f"{step}/policy", 0)
            < asked
            < done
            < place.get(f"{step + 1}/batch", place["run/finished"])
        )
    training = {
        id: body for id, body in decisions(log).items() if "/evaluation/" not in id and id != "6/opened"
    }
    assert training == decisions(scripted_log(azr_plan(steps=5, staleness=staleness)))


def test_the_event_leaves_failures_out_and_tells_format_from_accuracy():
    made = decisions(scripted_log(watched(steps=1), outcomes=outcomes))
    sums = made["2/evaluation/gsm8k"]
    assert (sums.score, sums.n, sums.unscored, sums.malformed) == (0.5, 4, 1, ["q2"])
    assert (sums.metrics["well_formed"], sums.metrics["score_if_well_formed"]) == (0.75, 2 / 3)
    assert made["2/evaluation/chat"].item_scores == {"given": 0.5, "alone": 1}
    assert made["1/evaluation/gsm8k/0"].sampling.seed == made["2/evaluation/gsm8k/0"].sampling.seed


@pytest.mark.parametrize("staleness", [0, 1])
def test_a_game_master_that_starts_from_any_snapshot_decides_the_same(staleness):
    plan = watched(steps=3, staleness=staleness)
    live, log, positions = Conductor(plan), [], []
    for event in scripted_log(plan, outcomes=outcomes, conductor=live):
        log.append(event)
        if 0 < live.next_round <= 3 and event.id.endswith(("/batch", "gsm8k/1/0", "/gsm8k")):
            positions.append(live.position())
    assert len(positions) >= 6
    for position in positions:
        recovered = Conductor(plan, position)
        for event in log[position.seq - 1 :]:
            recovered.evolve(event)
        assert recovered.finished


def test_the_display_shows_evaluation_and_keeps_it_out_of_a_steps_speed():
    def watch(plan):
        now, reports, statuses = 0.0, [], set()
        progress = Progress(1, 0, lambda: now)
        for event in scripted_log(plan, outcomes=outcomes):
            now += 100 * event.HasField("answer_graded") + event.HasField("policy_updated")
            reports += filter(None, [progress.see(event, live=True)])
            statuses.add(progress.status())
        return reports, statuses

    reports, statuses = watch(watched(steps=1))
    assert reports == watch(azr_plan(steps=1))[0]
    assert {"evaluating step 0: 1/6", "evaluating step 1: 8/8"} <= statuses


@pytest.mark.parametrize(
    ("override", "words"),
    [
        (
            "evaluation.benchmarks.mine.data=a.jsonl",
            r"evaluation\.benchmarks\.mine\.benchmark: Input should be",
        ),
        ("evaluation.benchmarks.math.limt=3", r"did you mean evaluation\.benchmarks\.NAME\.limit"),
        ('evaluation.benchmarks=["math"]', "a table of its own"),
        ('evaluation.benchmarks={"a b" = {}}', "only letters"),
        ("evaluation.benchmarks.math.budget=1", "budget is for search-qa only"),
    ],
)
def test_a_mistake_in_the_table_is_named(override, words):
    with pytest.raises(RollbookError, match=words):
        load_config("azr-cpu", [override])
