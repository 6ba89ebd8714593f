{{- range include "rollbook.workloads" . | fromJsonArray }}
{{- $_ := set . "root" $ }}
{{- $identity := list $ .component .run.name }}
---
apiVersion: apps/v1
kind: {{ .kind }}
metadata:
  name: {{ .name }}
  labels:
    {{- include "rollbook.labels" $identity | nindent 4 }}
  annotations:
    rollbook.dev/replicas: {{ quote .pod.replicas }}
spec:
  {{- /*
  An upgrade must not undo what kubectl, KEDA or the releaser did. So a single replica is left to the
  default, and any other number is repeated from the cluster, until the values ask for a new one.
  */}}
  {{- $live := lookup "apps/v1" .kind $.Release.Namespace .name }}
  {{- $changed := and $live (ne (dig "metadata" "annotations" "rollbook.dev/replicas" "" $live) (toString .pod.replicas)) }}
  {{- $autoscaled := and $.Values.keda.enabled (eq .component "executor-sandbox") }}
  {{- if and (not $autoscaled) (or $changed (ne (int .pod.replicas) 1)) }}
  replicas: {{ if and $live (not $changed) }}{{ $live.spec.replicas }}{{ else }}{{ .pod.replicas }}{{ end }}
  {{- end }}
  {{- if eq .kind "StatefulSet" }}
  serviceName: {{ .name }}
  podManagementPolicy: Parallel
  {{- else if eq .component "game-master" }}
  strategy: {type: Recreate}
  {{- else if .pod.gpus }}
  # The new pod may need the old one's GPUs.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  {{- end }}
  revisionHistoryLimit: 3
  selector:
    matchLabels:
      {{- include "rollbook.selector" $identity | nindent 6 }}
  template:
    {{- include "rollbook.pod" . | nindent 4 }}
{{- if or .needs.port (eq .component "dashboard") }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels:
    {{- include "rollbook.labels" $identity | nindent 4 }}
spec:
  selector:
    {{- include "rollbook.selector" $identity | nindent 4 }}
  {{- if .needs.port }}
  # Clients balance their calls over every address, and check each one's health themselves.
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: grpc, port: {{ .needs.port }}, appProtocol: grpc}
    - {name: metrics, port: 9464}
  {{- else }}
  ports:
    - {name: http, port: 8050}
  {{- end }}
{{- end }}
{{- if .needs.port }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .name }}
  labels:
    {{- include "rollbook.labels" $identity | nindent 4 }}
spec:
  maxUnavailable: {{ .pod.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "rollbook.selector" $identity | nindent 6 }}
{{- end }}
{{- end }}
