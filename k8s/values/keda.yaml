# Add to another file: executors follow their queue's lag. KEDA must be installed.
keda:
  enabled: true
  minReplicas: 1
  maxReplicas: 32
