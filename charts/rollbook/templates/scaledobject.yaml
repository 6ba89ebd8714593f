{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- $prefix := include "rollbook.name" . }}
{{- $monitoring := printf "%s-nats-headless.%s.svc:8222" $prefix .Release.Namespace }}
{{- if .Values.nats.external.secret }}
{{- $monitoring = required "with an external NATS, set keda.monitoringEndpoint to its HOST:PORT" $keda.monitoringEndpoint }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $prefix }}-executor-sandbox
  labels:
    {{- include "rollbook.labels" (list . "executor-sandbox") | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $prefix }}-executor-sandbox}
  minReplicaCount: {{ $keda.minReplicas }}
  maxReplicaCount: {{ $keda.maxReplicas }}
  triggers:
    - type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: {{ quote $monitoring }}
        account: {{ quote $keda.account }}
        stream: ROLLBOOK
        consumer: executor-sandbox
        lagThreshold: {{ quote $keda.jobsPerReplica }}
{{- end }}
