# Run with `promtool test rules`. Each alert is silent at the first time, and fires at the second.
rule_files: [alerts.yaml]
tests:
  - name: a silent run, and not a finished one
    interval: 1m
    input_series:
      - {series: 'rollbook_seconds_since_progress{run="silent"}', values: 0+60x30}
      - {series: 'rollbook_stall_seconds{run="silent"}', values: 1800x30}
      - {series: 'rollbook_finished{run="silent"}', values: 0x30}
      - {series: 'rollbook_seconds_since_progress{run="done"}', values: 0+60x30}
      - {series: 'rollbook_stall_seconds{run="done"}', values: 1800x30}
      - {series: 'rollbook_finished{run="done"}', values: 1x30}
    alert_rule_test:
      - {alertname: RollbookRunStalling, eval_time: 10m}
      - alertname: RollbookRunStalling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {run: silent, severity: warning}
            exp_annotations:
              summary: Run silent has had no event for half of its stall_minutes.
              description: rollbook_waiting_for names the service that owes work. Check it and the sampler.
  - name: a game-master that vanishes in mid-run, and not after the end
    interval: 1m
    input_series:
      - {series: 'rollbook_finished{run="cut"}', values: 0 0 0 stale}
      - {series: 'rollbook_finished{run="done"}', values: 0 0 1 stale}
      - {series: 'rollbook_finished{run="live"}', values: 0x30}
    alert_rule_test:
      - {alertname: RollbookGameMasterGone, eval_time: 8m}
      - alertname: RollbookGameMasterGone
        eval_time: 20m
        exp_alerts:
          - exp_labels: {run: cut, severity: critical}
            exp_annotations:
              summary: Run cut has not finished, and its game-master does not answer.
              description: Unless the run was stopped on purpose, the game-master's last log line says why.
  - name: a skipped update
    interval: 1m
    input_series:
      - {series: 'rollbook_update_metric{run="a", name="skipped"}', values: 0 0 0 1 1}
      - {series: 'rollbook_update_metric{run="a", name="loss"}', values: 1x4}
      - {series: 'rollbook_finished{run="a"}', values: 0x4}
    alert_rule_test:
      - {alertname: RollbookUpdateSkipped, eval_time: 2m}
      - alertname: RollbookUpdateSkipped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {run: a, name: skipped, severity: warning}
            exp_annotations:
              summary: The latest update of run a was skipped.
              description: Its loss or gradient was not finite. If that goes on, fork with a lower learning rate.
  - name: a backend that fails, and not a model that writes broken calls
    interval: 1m
    input_series:
      - {series: 'rollbook_tool_calls_total{run="a", problem="backend_failed"}', values: 0x10 0+5x20}
      - {series: 'rollbook_tool_calls_total{run="a", problem="broken"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: RollbookSearchesFailing, eval_time: 10m}
      - alertname: RollbookSearchesFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {run: a, severity: warning}
            exp_annotations:
              summary: Over a tenth of the searches of run a fail.
              description: Check the search-tool and its backend.
  - name: a service that stays unready, and not one that loads for a while
    interval: 1m
    input_series:
      - {series: 'rollbook_ready{component="sampler"}', values: 0x40}
      - {series: 'rollbook_ready{component="learner"}', values: 0x20 1x20}
    alert_rule_test:
      - {alertname: RollbookServiceNotReady, eval_time: 20m}
      - alertname: RollbookServiceNotReady
        eval_time: 35m
        exp_alerts:
          - exp_labels: {component: sampler, severity: warning}
            exp_annotations:
              summary: A sampler has not been ready for 30 minutes.
              description: It is waiting for its run, its model or its weights. Its log says which.
  - name: a job that was given up, and not retries or long prompts
    interval: 1m
    input_series:
      - {series: 'rollbook_jobs_total{component="solver", result="failed"}', values: 0x10 1x10}
      - {series: 'rollbook_jobs_total{component="solver", result="retried"}', values: 0+1x20}
      - {series: 'rollbook_jobs_total{component="solver", result="rejected"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: RollbookJobsFailing, eval_time: 9m}
      - alertname: RollbookJobsFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {component: solver, severity: warning}
            exp_annotations:
              summary: The solver has given up on jobs.
              description: Their rollouts go unscored. The job_failed events give the cause.
  - name: a judge that lacks a run's model
    interval: 1m
    input_series:
      - {series: 'rollbook_jobs_total{component="rubric-judge", result="foreign"}', values: 0x10 40x10}
    alert_rule_test:
      - {alertname: RollbookJobsLeft, eval_time: 9m}
      - alertname: RollbookJobsLeft
        eval_time: 13m
        exp_alerts:
          - exp_labels: {component: rubric-judge, severity: info}
            exp_annotations:
              summary: A rubric-judge leaves the jobs of a run whose model it lacks.
              description: That run needs a worker of its own. The log of this one names the run.
  - name: refusals that go on, and not one mistyped call
    interval: 1m
    input_series:
      - {series: 'rollbook_calls_refused_total{component="sampler"}', values: 0+12x20}
      - {series: 'rollbook_calls_refused_total{component="learner"}', values: 0 0 0 1x17}
    alert_rule_test:
      - {alertname: RollbookTokenRefused, eval_time: 4m}
      - alertname: RollbookTokenRefused
        eval_time: 9m
        exp_alerts:
          - exp_labels: {component: sampler, severity: critical}
            exp_annotations:
              summary: The sampler keeps getting calls with a wrong token or none.
              description: A worker with another ROLLBOOK_TOKEN holds up the jobs that it has taken.
  - name: faults, and not bad requests
    interval: 1m
    input_series:
      - {series: 'rollbook_calls_total{component="sampler", code="INTERNAL"}', values: 0x10 0+5x20}
      - {series: 'rollbook_calls_total{component="sampler", code="OUT_OF_RANGE"}', values: 0+10x30}
    alert_rule_test:
      - {alertname: RollbookCallsFailing, eval_time: 10m}
      - alertname: RollbookCallsFailing
        eval_time: 28m
        exp_alerts:
          - exp_labels: {component: sampler, severity: warning}
            exp_annotations:
              summary: Over 5% of the calls to the sampler fail.
              description: Its log has the errors.
  - name: appends that become slow
    interval: 1m
    input_series:
      - {series: 'rollbook_append_seconds_bucket{le="2.5"}', values: 0+10x10 100x30}
      - {series: 'rollbook_append_seconds_bucket{le="10.0"}', values: 0+10x41}
      - {series: 'rollbook_append_seconds_bucket{le="+Inf"}', values: 0+10x41}
    alert_rule_test:
      - {alertname: RollbookLogSlow, eval_time: 10m}
      - alertname: RollbookLogSlow
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One append in ten takes over 2.5 seconds.
              description: Check the disks of the NATS servers, and that they have a leader.
