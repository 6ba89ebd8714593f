{{/* Names and labels. */}}

{{- define "rollbook.name" -}}
{{ contains "rollbook" .Release.Name | ternary .Release.Name (printf "%s-rollbook" .Release.Name) }}
{{- end }}

{{/* Takes the root, and then optionally a component and a run. */}}
{{- define "rollbook.selector" -}}
app.kubernetes.io/name: rollbook
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with rest . | first }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- with rest . | rest | first }}
rollbook.dev/run: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes the same. Pods have only the selector's labels, so that a new chart alone restarts none. */}}
{{- define "rollbook.labels" -}}
{{ include "rollbook.selector" . }}
{{- with first . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version | replace "+" "_" }}
{{- end }}
{{- end }}

{{- define "rollbook.credentialsSecret" -}}
{{ .Values.credentials.existingSecret | default (printf "%s-credentials" (include "rollbook.name" .)) }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "rollbook.tlsSecret" -}}
{{- $root := first . }}
{{- if eq (last .) "executor-sandbox" }}
{{- $root.Values.tls.existingExecutorSecret | default (printf "%s-executor-tls" (include "rollbook.name" $root)) }}
{{- else }}
{{- $root.Values.tls.existingSecret | default (printf "%s-tls" (include "rollbook.name" $root)) }}
{{- end }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "rollbook.image" -}}
{{- $root := first . }}
{{- $image := $root.Values.image }}
{{- eq (last .) "executor-sandbox" | ternary $image.executorRepository $image.repository }}:
{{- $image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* The users of the bus, as a JSON list. */}}
{{- define "rollbook.busUsers" -}}
{{- $permissions := .Files.Get "files/nats-permissions.yaml" | fromYaml }}
{{- append (keys $permissions.users | sortAlpha) $permissions.admin | toJson }}
{{- end }}
