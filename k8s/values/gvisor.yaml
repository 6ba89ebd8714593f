# Add to another file: executors run under gVisor, and gRPC uses TLS. The RuntimeClass must exist.
services:
  executor-sandbox:
    runtimeClassName: gvisor

tls:
  enabled: true
