# Two recipes at once. They share the bus, the executors and the dashboard, and nothing else.
runs:
  spy:
    preset: spy-cpu
    settings:
      learner: {learning_rate: 3e-5}
    overrides:
      sampler: {replicas: 2}
  # It first invents its world, fine-tunes, and trains a preference model, in the game-master's pod.
  search:
    preset: search-cpu
    overrides:
      game-master:
        resources: {requests: {cpu: 2, memory: 4Gi}}
