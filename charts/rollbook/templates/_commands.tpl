{{/* What each kind of container runs, and how it is probed. Each takes a workload. */}}

{{- define "rollbook.service" -}}
{{- $components := .root.Files.Get "files/components.yaml" | fromYaml -}}
args:
  - serve
  - {{ .component }}
  - --host=0.0.0.0
  - --port={{ .needs.port }}
  - --health-port=50050
  - --metrics-port=9464
  - --drain-seconds={{ .pod.drainSeconds }}
  {{- with .run.name }}
  - --run={{ . }}
  {{- end }}
  {{- if .needs.artifacts }}
  - {{ printf "--artifacts=%s/%s" (.root.Values.storage.artifacts.url | default "/artifacts" | trimSuffix "/") .run.name | quote }}
  {{- end }}
  {{- range .needs.calls }}
  {{- if hasKey $.run.pods . }}
  - --{{ . }}={{ include "rollbook.name" $.root }}-{{ $.run.name }}-{{ . }}:{{ (get $components .).port }}
  {{- end }}
  {{- end }}
ports:
  - {name: grpc, containerPort: {{ .needs.port }}}
  - {name: health, containerPort: 50050}
  - {name: metrics, containerPort: 9464}
startupProbe: {grpc: {port: 50050, service: liveness}, periodSeconds: 3, timeoutSeconds: 10, failureThreshold: 100}
# Ten minutes, since a service imports torch after it has started, and on a busy node is silent for minutes.
livenessProbe: {grpc: {port: 50050, service: liveness}, periodSeconds: 30, timeoutSeconds: 20, failureThreshold: 20}
readinessProbe: {grpc: {port: 50050}, periodSeconds: 5, timeoutSeconds: 10}
{{- end }}

{{- define "rollbook.dashboard" -}}
args: [dashboard, --host=0.0.0.0, --port=8050]
ports:
  - {name: http, containerPort: 8050}
startupProbe: {httpGet: {port: http, path: /healthz}, periodSeconds: 3, timeoutSeconds: 10, failureThreshold: 100}
livenessProbe: {httpGet: {port: http, path: /healthz}, periodSeconds: 30, timeoutSeconds: 20, failureThreshold: 6}
readinessProbe: {httpGet: {port: http, path: /healthz}, periodSeconds: 10, timeoutSeconds: 10}
{{- end }}

{{- define "rollbook.toolbox" -}}
command: [tini, --, sleep, infinity]
{{- end }}

{{- define "rollbook.releaser" -}}
{{- $prefix := printf "%s-%s" (include "rollbook.name" .root) .run.name -}}
command: {{ include "rollbook.script" "release_run" }}
args:
  - --run={{ .run.name }}
  - --namespace={{ .root.Release.Namespace }}
  - statefulsets/{{ $prefix }}-learner
  {{- range without (keys .run.pods | sortAlpha) "learner" "releaser" }}
  - deployments/{{ $prefix }}-{{ . }}
  {{- end }}
  # Itself last, so that it can try again.
  - deployments/{{ .name }}
{{- end }}

{{/* Takes the sampler's workload and container. The sidecar gets no secret, and listens on loopback only. */}}
{{- define "rollbook.vllm" -}}
{{- $workload := first . }}
{{- $container := last . }}
{{- $vllm := $workload.root.Values.vllm -}}
- name: configure-vllm
  command: {{ include "rollbook.script" "configure_vllm" }}
  args: [--run={{ $workload.run.name }}, --out=/tmp/vllm.yaml]
  {{- include "rollbook.container" $container | nindent 2 }}
- name: vllm
  # A sidecar outlives the sampler's drain.
  restartPolicy: Always
  command: [vllm, serve]
  args:
    - --config
    - /tmp/vllm.yaml
    - --tensor-parallel-size={{ max $workload.pod.gpus 1 }}
    {{- range $vllm.extraArgs }}
    - {{ quote . }}
    {{- end }}
    - --host=127.0.0.1
    - --port=8000
  # When its engine dies, the server may hang instead of exiting. kubelet cannot reach loopback itself.
  {{- $check := list "python3" "-c" "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/health')" | toJson }}
  startupProbe: {exec: {command: {{ $check }}}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 180}
  livenessProbe: {exec: {command: {{ $check }}}, periodSeconds: 30, timeoutSeconds: 20, failureThreshold: 6}
  {{- $env := dict "VLLM_SERVER_DEV_MODE" "1" "VLLM_ALLOW_RUNTIME_LORA_UPDATING" "1" "VLLM_NO_USAGE_STATS" "1" }}
  {{- $env = merge $env (dict "VLLM_HOST_IP" "127.0.0.1" "GLOO_SOCKET_IFNAME" "lo" "NCCL_SOCKET_IFNAME" "lo") }}
  {{- $env = mergeOverwrite $env (dict "HF_HUB_OFFLINE" "1" "HOME" "/tmp" "USER" "vllm") $vllm.env }}
  {{- $volumes := omit $container.volumes "tls" "nats-ca" "scripts" }}
  {{- $resources := include "rollbook.withGpus" (list $workload $vllm.resources) | fromJson }}
  {{- include "rollbook.container" (dict "root" $workload.root "image" $vllm.image "resources" $resources "env" $env "volumes" $volumes) | nindent 2 }}
{{- end }}
