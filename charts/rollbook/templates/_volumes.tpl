{{/* Volumes are built as a map from a name to `path`, `readOnly` and `source`. */}}

{{- define "rollbook.volumeList" -}}
{{- range $name, $volume := . }}
- {{ merge (dict "name" $name) $volume.source | toJson }}
{{- end }}
{{- end }}

{{- define "rollbook.mountList" -}}
{{- range $name, $volume := . }}
- {name: {{ $name }}, mountPath: {{ $volume.path }}, readOnly: {{ $volume.readOnly | default false }}}
{{- end }}
{{- end }}

{{/* What every client of the bus mounts. Takes the root. */}}
{{- define "rollbook.baseVolumes" -}}
tmp: {path: /tmp, source: {emptyDir: {}}}
{{- with .Values.nats.external.caSecret }}
nats-ca:
  path: /etc/rollbook/nats
  readOnly: true
  source: {secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}
{{- end }}

{{- define "rollbook.scriptsVolume" -}}
scripts: {path: /etc/rollbook/scripts, readOnly: true, source: {configMap: {name: {{ include "rollbook.name" . }}-scripts}}}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "rollbook.tlsVolume" -}}
{{- if (first .).Values.tls.enabled -}}
tls:
  path: /etc/rollbook/tls
  readOnly: true
  source: {secret: {secretName: {{ include "rollbook.tlsSecret" . | quote }}, defaultMode: 0440}}
{{- end }}
{{- end }}

{{/* Takes a workload. */}}
{{- define "rollbook.workloadVolumes" -}}
{{- $storage := .root.Values.storage }}
{{- $prefix := include "rollbook.name" .root }}
{{ include "rollbook.baseVolumes" .root }}
{{- if .needs.port }}
{{ include "rollbook.tlsVolume" (list .root .component) }}
{{- end }}
{{- if and .needs.artifacts (not $storage.artifacts.url) }}
artifacts:
  path: /artifacts
  readOnly: {{ eq .needs.artifacts "read" }}
  source: {persistentVolumeClaim: {claimName: {{ $storage.artifacts.existingClaim | default (printf "%s-artifacts" $prefix) | quote }}}}
{{- end }}
{{- if .needs.models }}
models:
  path: /models
  readOnly: {{ not .writesModels }}
  {{- if $storage.models.shared }}
  source: {persistentVolumeClaim: {claimName: {{ $storage.models.existingClaim | default (printf "%s-models" $prefix) | quote }}}}
  {{- else }}
  source: {emptyDir: {}}
  {{- end }}
{{- end }}
{{- if and .needs.data $storage.data.existingClaim }}
data:
  path: /data
  readOnly: true
  # Here too, or Kubernetes would give the user's files to the pod's fsGroup.
  source: {persistentVolumeClaim: {claimName: {{ quote $storage.data.existingClaim }}, readOnly: true}}
{{- end }}
{{- if or .vllm (eq .component "learner") }}
shared-memory: {path: /dev/shm, source: {emptyDir: {medium: Memory}}}
{{- end }}
{{- if .vllm }}
handover: {path: /handover, source: {emptyDir: {}}}
{{- end }}
{{- if or .vllm (has .component (list "game-master" "releaser")) }}
{{ include "rollbook.scriptsVolume" .root }}
{{- end }}
{{- if eq .component "game-master" }}
run: {path: /etc/rollbook/run, readOnly: true, source: {configMap: {name: {{ $prefix }}-{{ .run.name }}-run}}}
{{- end }}
{{- end }}
