# Add to another file, for the Prometheus operator and an OpenTelemetry collector in the namespace `monitoring`.
telemetry:
  otlp:
    endpoint: http://otel-collector.monitoring.svc:4317
  podMonitor:
    enabled: true
    labels: {release: prometheus}  # what your Prometheus selects monitors by
