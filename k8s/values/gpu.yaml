# Two 80 GB cards of the pool in ../node-pools: one samples through vLLM, and one trains.
runs:
  first:
    preset: azr-gpu

settings:
  sampler: {engine: vllm}

gpu:
  nodeSelector: {rollbook.dev/pool: gpu}

services:
  executor-sandbox:
    replicas: 4
  sampler:
    gpus: 1
    resources: {requests: {cpu: 2, memory: 2Gi}, limits: {memory: 16Gi}}
  learner:
    gpus: 1
    resources: {requests: {cpu: 8, memory: 32Gi}, limits: {memory: 96Gi}}
  toolbox:
    enabled: true

# Both cards must be in one node, unless storage.accessMode is ReadWriteMany.
storage:
  artifacts: {size: 200Gi}
  models: {size: 50Gi}

nats:
  size: 100Gi
