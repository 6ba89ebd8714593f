# Prometheus alert rules. `groups` is also the spec of a PrometheusRule.
groups:
  - name: rollbook-runs
    rules:
      - alert: RollbookRunStalling
        expr: rollbook_seconds_since_progress > rollbook_stall_seconds / 2 and rollbook_finished == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run }} has had no event for half of its stall_minutes.
          description: rollbook_waiting_for names the service that owes work. Check it and the sampler.
      - alert: RollbookGameMasterGone
        expr: |
          max by (run) (max_over_time(rollbook_finished[1h])) == 0
          unless on (run) rollbook_finished
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Run {{ $labels.run }} has not finished, and its game-master does not answer.
          description: Unless the run was stopped on purpose, the game-master's last log line says why.
      - alert: RollbookUpdateSkipped
        expr: rollbook_update_metric{name="skipped"} == 1 and ignoring (name) rollbook_finished == 0
        labels: {severity: warning}
        annotations:
          summary: The latest update of run {{ $labels.run }} was skipped.
          description: Its loss or gradient was not finite. If that goes on, fork with a lower learning rate.
      - alert: RollbookSearchesFailing
        expr: |
          sum by (run) (rate(rollbook_tool_calls_total{problem="backend_failed"}[10m]))
          / sum by (run) (rate(rollbook_tool_calls_total[10m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a tenth of the searches of run {{ $labels.run }} fail.
          description: Check the search-tool and its backend.

  - name: rollbook-services
    rules:
      - alert: RollbookServiceNotReady
        expr: rollbook_ready == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A {{ $labels.component }} has not been ready for 30 minutes.
          description: It is waiting for its run, its model or its weights. Its log says which.
      - alert: RollbookJobsFailing
        expr: sum by (component) (increase(rollbook_jobs_total{result="failed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.component }} has given up on jobs.
          description: Their rollouts go unscored. The job_failed events give the cause.
      - alert: RollbookJobsLeft
        expr: sum by (component) (increase(rollbook_jobs_total{result="foreign"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: A {{ $labels.component }} leaves the jobs of a run whose model it lacks.
          description: That run needs a worker of its own. The log of this one names the run.
      - alert: RollbookTokenRefused
        expr: sum by (component) (rate(rollbook_calls_refused_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.component }} keeps getting calls with a wrong token or none.
          description: A worker with another ROLLBOOK_TOKEN holds up the jobs that it has taken.
      - alert: RollbookCallsFailing
        expr: |
          sum by (component) (rate(rollbook_calls_total{code=~"INTERNAL|UNAVAILABLE|UNKNOWN"}[10m]))
          / sum by (component) (rate(rollbook_calls_total[10m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the calls to the {{ $labels.component }} fail.
          description: Its log has the errors.
      - alert: RollbookLogSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(rollbook_append_seconds_bucket[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One append in ten takes over 2.5 seconds.
          description: Check the disks of the NATS servers, and that they have a leader.
