# The paper's settings: a learner on two nodes of eight cards, eight vLLM replicas, and three NATS servers.
runs:
  paper:
    preset: azr-paper
    settings:
      staleness: 1
      sampler: {engine: vllm}
      learner: {zero: 3, nodes: 2}

gpu:
  nodeSelector: {rollbook.dev/pool: gpu}

services:
  executor-sandbox:
    replicas: 16
  solver:
    replicas: 2
  game-master:
    resources: {requests: {cpu: 1, memory: 2Gi}, limits: {memory: 16Gi}}
  sampler:
    replicas: 8
    gpus: 1
    drainSeconds: 300
    resources: {requests: {cpu: 2, memory: 4Gi}, limits: {memory: 48Gi}}
  learner:
    gpus: 8
    drainSeconds: 600
    resources: {requests: {cpu: 32, memory: 256Gi}, limits: {memory: 768Gi}}

storage:
  accessMode: ReadWriteMany
  storageClass: shared-files  # one of yours
  artifacts: {size: 1Ti}
  models: {size: 100Gi}

nats:
  replicas: 3
  size: 500Gi
  resources: {requests: {cpu: 2, memory: 4Gi}, limits: {memory: 16Gi}}
