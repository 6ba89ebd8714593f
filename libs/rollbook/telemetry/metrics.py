"""Every Prometheus metric. `component` names a service, since scrapers set `job` and `service`."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 180, 600, 1800)

READY = Gauge("rollbook_ready", "1 while the service is ready and not draining", ["component"])

CALLS = Counter("rollbook_calls", "gRPC calls answered", ["component", "method", "code"])
CALL_SECONDS = Histogram(
    "rollbook_call_seconds", "Time to answer a call", ["component", "method"], buckets=_SECONDS
)
CALLS_IN_FLIGHT = Gauge("rollbook_calls_in_flight", "Calls being answered", ["component"])
CALLS_REFUSED = Counter("rollbook_calls_refused", "Calls with a wrong token or none", ["component"])

JOBS = Counter("rollbook_jobs", "Tries at jobs, by how they ended", ["component", "result"])
JOB_SECONDS = Histogram("rollbook_job_seconds", "Time spent on a try", ["component"], buckets=_SECONDS)
JOB_WAIT_SECONDS = Histogram(
    "rollbook_job_wait_seconds", "Time from a job's event to its first try", ["component"], buckets=_SECONDS
)
JOBS_IN_FLIGHT = Gauge("rollbook_jobs_in_flight", "Jobs that the worker holds", ["component"])
JOB_CAPACITY = Gauge("rollbook_job_capacity", "The most jobs that the worker holds at once", ["component"])

EVENTS = Counter("rollbook_events", "Events appended", ["component", "run", "kind"])
APPEND_SECONDS = Histogram(
    "rollbook_append_seconds", "Time for the log to store events", ["component"], buckets=_SECONDS
)
ROLLOUTS = Counter("rollbook_rollouts", "Rollouts appended", ["run", "role", "stop_reason"])
TOOL_CALLS = Counter("rollbook_tool_calls", "Searches that episodes asked for", ["run", "problem"])

SAMPLED_TOKENS = Counter("rollbook_sampled_tokens", "Tokens that the sampler returned", ["run"])
POLICY_VERSION = Gauge(
    "rollbook_policy_version",
    "The latest version that the service has seen, published or sampled from",
    ["component", "run"],
)

STEP = Gauge("rollbook_step", "The latest sealed batch", ["run"])
STEPS = Gauge("rollbook_steps", "The steps that the run will take", ["run"])
FINISHED = Gauge("rollbook_finished", "1 once the run has finished", ["run"])
WAITING_FOR = Gauge("rollbook_waiting_for", "Outcomes that the game-master waits for", ["run", "owed_by"])
SECONDS_SINCE_PROGRESS = Gauge("rollbook_seconds_since_progress", "Time since the run's last event", ["run"])
STALL_SECONDS = Gauge("rollbook_stall_seconds", "The run stops after this long without an event", ["run"])
REWARD = Gauge("rollbook_reward", "The mean reward in the latest batch", ["run", "role"])
BATCH_METRIC = Gauge("rollbook_batch_metric", "The other figures of the latest batch", ["run", "name"])
EVALUATION_SCORE = Gauge("rollbook_evaluation_score", "The latest score on a benchmark", ["run", "name"])
UPDATE_METRIC = Gauge("rollbook_update_metric", "The figures of the latest update", ["run", "name"])
