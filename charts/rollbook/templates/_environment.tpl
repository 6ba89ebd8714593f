{{/* Environment variables. They are built as maps, so that a user's value replaces the chart's. */}}

{{/* A map as a container's list. It is sorted, which puts NATS_PASSWORD before the URL that quotes it. */}}
{{- define "rollbook.envList" -}}
{{- range $name, $value := . }}
- name: {{ quote $name }}
  {{- if kindIs "map" $value }}
  valueFrom: {{ toJson $value }}
  {{- else }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the root and a key of the credentials. */}}
{{- define "rollbook.credential" -}}
{secretKeyRef: {name: {{ include "rollbook.credentialsSecret" (first .) | quote }}, key: {{ last . }}}}
{{- end }}

{{/* Takes the root and a user of the bus. */}}
{{- define "rollbook.busEnv" -}}
{{- $root := first . }}
{{- $user := last . }}
{{- $external := $root.Values.nats.external }}
{{- if $external.secret }}
ROLLBOOK_BUS: {secretKeyRef: {name: {{ quote $external.secret }}, key: {{ $user }}}}
{{- if $external.caSecret }}
ROLLBOOK_NATS_CA: /etc/rollbook/nats/ca.crt
{{- end }}
{{- else }}
NATS_PASSWORD: {{ include "rollbook.credential" (list $root (printf "nats-%s" $user)) }}
ROLLBOOK_BUS: nats://{{ $user }}:$(NATS_PASSWORD)@{{ include "rollbook.name" $root }}-nats:4222
{{- end }}
{{- end }}

{{/* Takes the root and a component. The executor's token and certificate open no other service. */}}
{{- define "rollbook.grpcEnv" -}}
{{- $root := first . }}
ROLLBOOK_TOKEN: {{ include "rollbook.credential" (list $root (eq (last .) "executor-sandbox" | ternary "executor-token" "token")) }}
{{- if $root.Values.tls.enabled }}
ROLLBOOK_TLS_CA: /etc/rollbook/tls/ca.crt
ROLLBOOK_TLS_CERT: /etc/rollbook/tls/tls.crt
ROLLBOOK_TLS_KEY: /etc/rollbook/tls/tls.key
ROLLBOOK_TLS_NAME: {{ quote $root.Values.tls.serverName }}
{{- end }}
{{- end }}

{{/* The collector's URL, if this workload sends traces. An executor sends none to the internet. */}}
{{- define "rollbook.collector" -}}
{{- $url := .root.Values.telemetry.otlp.endpoint }}
{{- if and $url .needs.port (or (ne .component "executor-sandbox") (include "rollbook.privatePeer" $url)) }}
{{- $url }}
{{- end }}
{{- end }}

{{/* Takes a workload. */}}
{{- define "rollbook.workloadEnv" -}}
{{- $values := .root.Values }}
{{ include "rollbook.busEnv" (list .root (.needs.busUser | default .component)) }}
{{- if .needs.port }}
{{ include "rollbook.grpcEnv" (list .root .component) }}
{{- end }}
{{- with include "rollbook.collector" . }}
OTEL_EXPORTER_OTLP_ENDPOINT: {{ quote . }}
OTEL_EXPORTER_OTLP_PROTOCOL: {{ $values.telemetry.otlp.protocol }}
{{- end }}
{{- if .needs.models }}
HF_HOME: /models/huggingface
OMP_NUM_THREADS: {resourceFieldRef: {resource: requests.cpu, divisor: "1"}}
{{- if .downloads }}
HF_ENDPOINT: {{ quote $values.storage.models.hub }}
{{- else }}
HF_HUB_OFFLINE: "1"
{{- end }}
{{- end }}
{{- if and .needs.artifacts $values.storage.artifacts.endpoint }}
AWS_ENDPOINT_URL: {{ quote $values.storage.artifacts.endpoint }}
{{- end }}
{{- with $secret := $values.credentials.apiKeysSecret }}
{{- range concat ($.needs.keys | default list) (empty $.downloads | ternary list (list "HF_TOKEN")) }}
{{ . }}: {secretKeyRef: {name: {{ quote $secret }}, key: {{ . }}, optional: true}}
{{- end }}
{{- end }}
{{- if .vllm }}
ROLLBOOK_VLLM_FOLDER: /handover
{{- end }}
{{- if eq .component "learner" }}
ROLLBOOK_LEARNER_NODE: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
ROLLBOOK_LEARNER_LEADER: {{ .name }}-0.{{ .name }}:29500
{{- end }}
{{- if eq .component "dashboard" }}
ROLLBOOK_DASHBOARD_TOKEN: {{ include "rollbook.credential" (list .root "dashboard-token") }}
{{- end }}
{{- end }}
