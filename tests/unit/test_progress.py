"""The figures that a run shows, on a clock that the test moves."""

from rollbook.recipes.round import token_count
from rollbook_services.cli.display import Columns, plain_lines
from rollbook_services.cli.progress import Progress
from tests.support.azr import play_azr


def watch(played, version=0, live=True):
    """Seeding takes 100 seconds and each update 40. Gives the reports, and each status that was shown."""
    now, reports, statuses = 0.0, [], []
    progress = Progress(played.plan.config.steps, version, lambda: now)
    for event in played.events:
        if event.round > version or not version:
            now += 100 * (event.id == "1/opened") + 40 * event.HasField("policy_updated")
            reports += filter(None, [progress.see(event, live=live)])
            statuses.append(progress.status())
    return reports, statuses


async def test_a_step_reports_its_rewards_rates_speed_and_the_time_left():
    played = await play_azr(steps=3)
    reports, statuses = watch(played)
    tokens = sum(map(token_count, played.of_kind("rollout_finished", "1/")))
    assert plain_lines(reports[0]) == [
        "step 1/3  reward propose +0.75  reward solve -0.25  valid rate 100%  solve rate 25%  "
        f"tokens/s {tokens / 40:.0f}  seconds 40.0  left 0:01:20"
    ]
    assert [report["left"] for report in reports] == ["0:01:20", "0:00:40", "0:00:00"]
    expected = [
        "starting",
        "seeding: 8 rollouts, 8 valid tasks",
        "step 1/3: sampling 5/6",
        "step 1/3: verifying",
        "step 2/3: training, 0:01:20 left",
        "step 3/3: saving the model, 0:00:00 left",
    ]
    assert [status for status in dict.fromkeys(statuses) if status in expected] == expected


async def test_a_resumed_run_counts_on_and_takes_no_credit_for_earlier_tokens():
    reports, statuses = watch(await play_azr(steps=2), version=1, live=False)
    assert [(report["step"], report["tokens/s"]) for report in reports] == [("2/2", "0")]
    assert statuses[0].startswith("step 2/2")


async def test_columns_fit_a_terminal_and_get_new_headings_when_jobs_fail():
    reports, _ = watch(await play_azr(steps=3, dead=lambda job: job.id == "3/solve/deduction/0/0/answer"))
    columns = Columns()
    first, second, third = (columns.lines(report) for report in reports)
    assert (len(first), len(second), len(third)) == (3, 1, 3)
    assert first[1].split() == ["step", "propose", "solve", "rate", "rate", "tokens/s", "seconds", "left"]
    assert len(first[1]) == len(second[0]) and max(map(len, third)) <= 80
    assert dict(zip(third[1].split(), third[2].split(), strict=True))["failed"] == "1"
