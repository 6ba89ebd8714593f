apiVersion: v2
name: rollbook
description: Reinforcement learning for language models, on a log that can be replayed
type: application
version: 0.1.0
appVersion: "0.1.0"
# For gRPC probes, sidecar containers and the pod index label.
kubeVersion: ">=1.29.0-0"
