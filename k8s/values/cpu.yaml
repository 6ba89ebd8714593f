# Three steps of self-play with a 135M model, on one node with four cores and 12 GiB to spare.
runs:
  first:
    preset: azr-cpu

services:
  toolbox:
    enabled: true

storage:
  artifacts: {size: 10Gi}
  models: {size: 5Gi}

nats:
  size: 2Gi
