{{- /* An upgrade keeps what is in the cluster. */}}
{{- if not .Values.credentials.existingSecret }}
{{- $name := include "rollbook.credentialsSecret" . }}
{{- $live := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- $keys := list "token" "executor-token" "dashboard-token" }}
{{- if not .Values.nats.external.secret }}
{{- range append (include "rollbook.busUsers" . | fromJsonArray) "route" }}
{{- $keys = append $keys (printf "nats-%s" .) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels:
    {{- include "rollbook.labels" (list . "credentials") | nindent 4 }}
data:
  {{- range $keys }}
  {{- /* Letters only, since NATS would read a leading digit as the start of a number. */}}
  {{ . }}: {{ get $live . | default (randAlpha 40 | b64enc) }}
  {{- end }}
{{- end }}

{{- if .Values.tls.enabled }}
{{- range $component, $given := dict "services" .Values.tls.existingSecret "executor-sandbox" .Values.tls.existingExecutorSecret }}
{{- if not $given }}
{{- $name := include "rollbook.tlsSecret" (list $ $component) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  labels:
    {{- include "rollbook.labels" (list $ "tls") | nindent 4 }}
data:
  {{- with (lookup "v1" "Secret" $.Release.Namespace $name).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $authority := genCAWithKey $name 3650 (genPrivateKey "ecdsa") }}
  {{- $host := $.Values.tls.serverName }}
  {{- $certificate := genSignedCertWithKey $host nil (list $host) 3650 $authority (genPrivateKey "ecdsa") }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
