{{- $prefix := include "rollbook.name" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $prefix }}-scripts
  labels:
    {{- include "rollbook.labels" (list . "scripts") | nindent 4 }}
data:
  {{- (.Files.Glob "files/scripts/*.py").AsConfig | nindent 2 }}
---
# Tells `rollbook cluster` how to read the bus.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $prefix }}-info
  labels:
    {{- include "rollbook.labels" (list . "info") | nindent 4 }}
data:
  {{- with .Values.nats.external.secret }}
  busSecret: {{ quote . }}
  busKey: reader
  {{- else }}
  busSecret: {{ include "rollbook.credentialsSecret" . | quote }}
  busKey: nats-reader
  busUser: reader
  {{- end }}
{{- range include "rollbook.runs" . | fromJsonArray }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $prefix }}-{{ .name }}-run
  labels:
    {{- include "rollbook.labels" (list $ "run" .name) | nindent 4 }}
data:
  run.toml: |
    {{- with .preset }}
    extends = {{ toJson . }}
    {{- end }}
    {{- range $key, $value := .settings }}
    {{- if not (kindIs "invalid" $value) }}
    {{ toJson $key }} = {{ include "rollbook.toml" $value }}
    {{- end }}
    {{- end }}
{{- with .files }}
binaryData:
  {{- range $name, $text := . }}
  {{ quote $name }}: {{ b64enc $text | quote }}
  {{- end }}
{{- end }}
{{- end }}
