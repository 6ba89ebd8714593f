{{- with .Values.telemetry.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "rollbook.name" $ }}
  labels: {{ merge (include "rollbook.labels" (list $) | fromYaml) .labels | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "rollbook.selector" (list $) | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ .interval }}}
{{- end }}
{{- end }}
