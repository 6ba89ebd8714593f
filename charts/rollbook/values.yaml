# docs/cluster.md explains these, and k8s/values has examples.

image:
  # What `make image` builds. Push both to a registry that the nodes can reach.
  repository: rollbook
  executorRepository: rollbook-executor
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each entry is a run, with pods of its own. For example:
#   first:
#     preset: azr-cpu
#     settings: {steps: 2, learner: {learning_rate: 2e-5}}   # as in a TOML file
#     files: {seeds.jsonl: "..."}                            # small inputs, named in settings by file name
#     services: [solver, rubric-judge]                       # by default, those of the recipe
#     overrides: {sampler: {replicas: 2}}                    # over `services` below
runs: {}

# Settings for every run, over its preset and under its own.
settings: {}

# Defaults for every entry of `services`, each of which may set any of them.
pods:
  # kubectl or KEDA may change it later. An upgrade keeps their number.
  replicas: 1
  gpus: 0
  # How long work in flight may take after SIGTERM.
  drainSeconds: 25
  # Of the disruption budget. 0 holds up a node's drain until the run has finished.
  maxUnavailable: 1
  nodeSelector: {}
  tolerations: []
  affinity: {}
  runtimeClassName: ""
  priorityClassName: ""
  annotations: {}
  # NAME: value. The executor takes only its own `env` and `egress`, never these.
  env: {}
  # NetworkPolicy egress rules, beyond those that the other values imply.
  egress: []

services:
  # Shared by all runs.
  executor-sandbox:
    # The CPU limit is the number of workers. Each may use sandbox.memory_mb.
    resources: {requests: {cpu: 500m, memory: 512Mi}, limits: {cpu: 2, memory: 3Gi}}
  dashboard:
    enabled: true
    resources: {requests: {cpu: 50m, memory: 256Mi}, limits: {memory: 1Gi}}
  # An idle pod with the volumes and a read-only view of the bus, for `kubectl exec` and `kubectl cp`.
  toolbox:
    enabled: false
    resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 4Gi}}

  # For each run. torch takes as many threads as the CPU request, rounded up.
  game-master:
    # The limit leaves room for the stages of a run with a [world] table.
    resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 6Gi}}
  proposer:
    resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 2Gi}}
  solver:
    resources: {requests: {cpu: 50m, memory: 128Mi}, limits: {memory: 2Gi}}
  sampler:
    resources: {requests: {cpu: 1, memory: 2Gi}, limits: {memory: 4Gi}}
  # It has as many pods as the setting learner.nodes, and one rank for each GPU.
  learner:
    drainSeconds: 120
    resources: {requests: {cpu: 1, memory: 4Gi}, limits: {memory: 6Gi}}
  search-tool:
    resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
  rubric-judge:
    resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 4Gi}}
  preference-rm:
    resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 4Gi}}
  # Scales a run's pods to zero once it has finished. No other pod may call the Kubernetes API.
  releaser:
    enabled: true
    resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 256Mi}}

# Where a service with `gpus` runs.
gpu:
  resource: nvidia.com/gpu
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  runtimeClassName: ""

# The sidecar of each sampler replica, in a run whose sampler.engine is vllm. It takes the sampler's GPUs.
vllm:
  image: vllm/vllm-openai:v0.32.0
  extraArgs: []
  env: {}
  resources: {requests: {cpu: 4, memory: 16Gi}, limits: {memory: 64Gi}}

# `helm uninstall` keeps every claim.
storage:
  # With ReadWriteOnce, all the pods that use a claim are put on one node. For more, use ReadWriteMany.
  accessMode: ReadWriteOnce
  storageClass: ""
  # Weights, checkpoints and the trained model, in /artifacts/RUN.
  artifacts:
    size: 50Gi
    existingClaim: ""
    # An object store in place of the volume, such as s3://bucket/rollbook.
    url: ""
    # Its address, if it is not on the internet's port 443. It becomes AWS_ENDPOINT_URL.
    endpoint: ""
    # A Secret of environment variables, or annotations for a workload identity.
    secret: ""
    serviceAccountAnnotations: {}
  # The model cache, in /models.
  models:
    # Without a shared volume, each pod downloads its own copy.
    shared: true
    size: 20Gi
    existingClaim: ""
    # Where models come from. "" allows no download.
    hub: https://huggingface.co
  # A claim of your own with data sets, indexes or models, read-only in /data.
  data:
    existingClaim: ""

nats:
  # 1 or 3. It cannot change while the claims exist.
  replicas: 1
  # With three servers, their probe needs sh, wget and grep in it.
  image: nats:2.10.27-alpine
  size: 20Gi
  storageClass: ""
  resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 4Gi}}
  nodeSelector: {}
  tolerations: []
  # Your own JetStream servers, in place of the above.
  external:
    # A Secret with a whole URL for each user of files/nats-permissions.yaml, under the user's name.
    secret: ""
    # A Secret with ca.crt, if the URLs are tls:// and the system does not know their authority.
    caSecret: ""
    # NetworkPolicy egress rules that lead to the servers.
    egress: []

credentials:
  # In place of generated ones. `helm template` needs it, since it cannot see those that it made before.
  existingSecret: ""
  # A Secret with any of HF_TOKEN, ROLLBOOK_API_KEY and ROLLBOOK_SEARCH_API_KEY.
  apiKeysSecret: ""

# For gRPC.
tls:
  enabled: false
  # Secrets with ca.crt, tls.crt and tls.key, in place of generated ones. The executor has its own.
  existingSecret: ""
  existingExecutorSecret: ""
  # The name in the certificates.
  serverName: rollbook

networkPolicy:
  enabled: true
  # The rest are lists of NetworkPolicy peers.
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: kube-dns}}
  # What a public host name may resolve to.
  internet:
    - ipBlock:
        cidr: 0.0.0.0/0
        except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
    - ipBlock: {cidr: "2000::/3"}
  # Where the releaser may connect, on ports 443 and 6443. Empty means anywhere.
  apiServer: []
  # Who may scrape metrics.
  monitoring:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  # Who may open the dashboard, such as an ingress controller. `kubectl port-forward` needs no entry.
  dashboardClients: []

# Scales the executors on their queue's lag. KEDA must be installed.
keda:
  enabled: false
  namespace: keda
  minReplicas: 1
  maxReplicas: 16
  jobsPerReplica: 64
  # For an external NATS: the HOST:PORT of its monitoring, and the stream's account.
  monitoringEndpoint: ""
  account: ROLLBOOK

telemetry:
  otlp:
    # Such as http://collector.monitoring.svc:4317.
    endpoint: ""
    protocol: grpc
  # For the Prometheus operator.
  podMonitor:
    enabled: false
    labels: {}
    interval: 30s
