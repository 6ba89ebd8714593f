# The search agent on your own data, with a hosted judge and a web search API. First:
#   kubectl create secret generic api-keys --from-literal=ROLLBOOK_API_KEY=... --from-literal=ROLLBOOK_SEARCH_API_KEY=...
# and put the questions, and a model from `rollbook train-rm`, in a claim named search-data.
runs:
  agent:
    preset: search-gpu
    settings:
      recipe: {questions: /data/questions.jsonl}
      search: {backend: brave}
      judge: {model: my-judge, endpoint: "https://llm.example.com/v1"}
      preference: {model: /data/my-rm}

credentials:
  apiKeysSecret: api-keys

gpu:
  nodeSelector: {rollbook.dev/pool: gpu}

services:
  sampler:
    gpus: 1
    resources: {requests: {cpu: 4, memory: 16Gi}, limits: {memory: 48Gi}}
  learner:
    gpus: 1
    resources: {requests: {cpu: 8, memory: 32Gi}, limits: {memory: 96Gi}}
  preference-rm:
    gpus: 1
    resources: {requests: {cpu: 2, memory: 8Gi}, limits: {memory: 24Gi}}

storage:
  artifacts: {size: 200Gi}
  data: {existingClaim: search-data}
