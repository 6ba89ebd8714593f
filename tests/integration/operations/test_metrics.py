"""What a scrape holds, and that the dashboard, the alerts and the manual name nothing else."""

import json
import re
import subprocess

import httpx
import pytest
import yaml
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from rollbook.events import kind_of
from rollbook.processes import free_ports
from rollbook.telemetry import metrics
from tests.support.runs import (
    ROOT,
    even_config,
    events_of,
    of_kind,
    one_torch_thread,
    rollbook_here,
    wait_until,
)

MONITORING = ROOT / "k8s/monitoring"
# This run has no searches and no evaluation, so these are declared but hold no sample.
WITHOUT_SAMPLES = {
    "rollbook_tool_calls_total": metrics.TOOL_CALLS,
    "rollbook_evaluation_score": metrics.EVALUATION_SCORE,
}


def scrape(port):
    return httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False, timeout=60).text


def samples_in(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(samples, name, /, **labels):
    values = [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]
    assert values, f"no {name} {labels}"
    return sum(values)


def promtool(*args, text=None):
    result = subprocess.run(["promtool", *args], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def panel_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    return [query.replace("$__rate_interval", "1m").replace("$run", ".*") for query in queries]


def alerts():
    groups = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for group in groups for rule in group["rules"]}


@pytest.fixture(scope="module")
def scraped(deployment):
    ports = deployment.metrics_ports
    wait_until(lambda: 'finished{run="demo"} 1' in scrape(ports["game-master"]), "the gauges")
    return {name: scrape(port) for name, port in ports.items()}


def test_every_service_says_that_it_is_ready(scraped):
    for name, text in scraped.items():
        assert total(samples_in(text), "rollbook_ready", component=name) == 1
    promtool("check", "metrics", text=scraped["solver"])


def test_the_figures_are_those_of_the_log(deployment, scraped):
    events, samples = deployment.events, samples_in("\n".join(scraped.values()))
    batch, update = events[f"{deployment.steps}/batch"], events[f"{deployment.steps}/policy"]
    assert total(samples, "rollbook_step") == total(samples, "rollbook_steps") == deployment.steps
    for service in ("game-master", "learner"):
        assert total(samples, "rollbook_policy_version", component=service) == deployment.steps
    assert total(samples, "rollbook_policy_version", component="sampler") >= deployment.steps - 1
    assert total(samples, "rollbook_reward", role="solve") == batch.batch_sealed.metrics["reward/solve"]
    assert total(samples, "rollbook_update_metric", name="loss") == update.policy_updated.metrics["loss"]
    assert total(samples, "rollbook_waiting_for") == total(samples, "rollbook_jobs_in_flight") == 0
    for kind in ("rollouts_requested", "rollout_finished", "answer_verified", "reward_assigned"):
        assert total(samples, "rollbook_events_total", kind=kind) == len(of_kind(events, kind))
    for service in ("proposer", "solver", "executor-sandbox"):
        jobs = [kind_of(event) for event in events.values() if event.queue == service]
        assert total(samples, "rollbook_jobs_total", component=service) == len(jobs)
    rollouts = [event.rollout_finished for event in of_kind(events, "rollout_finished")]
    assert total(samples, "rollbook_rollouts_total") == len(rollouts)
    # Other tests sample by direct calls, which the log does not have.
    tokens = sum(len(rollout.completion.token_ids) for rollout in rollouts)
    assert tokens <= total(samples, "rollbook_sampled_tokens_total", run="demo") <= tokens + 100
    assert total(samples, "rollbook_calls_total", method="Sample", code="OK") > 0


def test_queries_name_only_metrics_and_labels_that_a_scrape_has(scraped):
    text = "\n".join(scraped.values())
    samples = samples_in(text)
    labels_of = {sample.name: set(sample.labels) for sample in samples}
    for name, metric in WITHOUT_SAMPLES.items():
        assert f"# TYPE {name} " in text
        labels_of[name] = set(metric._labelnames)
    for query in [*panel_queries(), *alerts().values()]:
        selectors = re.findall(r"\b((?:rollbook|process)_\w+)(?:\{(.*?)\})?", query)
        assert selectors and {name for name, _ in selectors} <= set(labels_of), query
        for name, matchers in selectors:
            for label, operator, value in re.findall(r'(\w+)(=~|!=|=)"(.*?)"', matchers):
                assert label in labels_of[name], query
                if label in ("name", "result"):
                    for each in value.split("|") if operator == "=~" else [value]:
                        total(samples, name, **{label: each})
        known = {"instance"}.union(*(labels_of[name] for name, _ in selectors))
        for grouping in re.findall(r"\b(?:by|on|ignoring|group_left) \((.*?)\)", query):
            assert set(grouping.split(", ")) <= known, query


def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    rules = [{"record": f"panel:{index}", "expr": query} for index, query in enumerate(panel_queries())]
    (panels := tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", MONITORING / "alerts.yaml", panels)


def test_each_alert_fires_when_it_should():
    cases = MONITORING / "alerts.test.yaml"
    assert set(re.findall(r"alertname: (\w+)", cases.read_text())) == set(alerts())
    promtool("test", "rules", cases)


def test_the_manual_lists_every_metric_and_alert():
    page = (ROOT / "docs/telemetry.md").read_text()
    families = [family for family in REGISTRY.collect() if family.name.startswith("rollbook_")]
    names = {family.name + "_total" * (family.type == "counter") for family in families}
    assert set(re.findall(r"`(rollbook_\w+)`", page)) == names
    assert set(re.findall(r"`(Rollbook\w+)`", page)) == set(alerts())


def test_a_run_in_one_process_serves_its_metrics_on_one_port(tmp_path, monkeypatch):
    [port] = free_ports(1)
    monkeypatch.setenv("ROLLBOOK_METRICS_PORT", str(port))
    with one_torch_thread():
        rollbook_here("run", even_config(tmp_path), "--steps", 1, "--out", tmp_path / "out")
    run = events_of(tmp_path / "out")["run/started"].run
    samples = samples_in(scrape(port))
    assert total(samples, "rollbook_step", run=run) == 1
    assert total(samples, "rollbook_events_total", run=run, component="solver") == 8
