{{- $storage := .Values.storage }}
{{- $wanted := dict "artifacts" (not $storage.artifacts.url) "models" $storage.models.shared }}
{{- range $name, $isWanted := $wanted }}
{{- $volume := get $storage $name }}
{{- if and $isWanted (not $volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "rollbook.name" $ }}-{{ $name }}
  labels:
    {{- include "rollbook.labels" (list $ $name) | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $storage.accessMode }}]
  {{- with $storage.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ $volume.size }}}}
{{- end }}
{{- end }}
