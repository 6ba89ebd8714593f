{{- $prefix := include "rollbook.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $prefix }}
  labels:
    {{- include "rollbook.labels" (list .) | nindent 4 }}
automountServiceAccountToken: false
---
# For the pods that use the artifacts, so that no other gets their cloud identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $prefix }}-storage
  labels:
    {{- include "rollbook.labels" (list .) | nindent 4 }}
  annotations: {{ toJson .Values.storage.artifacts.serviceAccountAnnotations }}
automountServiceAccountToken: false
{{- range $run := include "rollbook.runs" . | fromJsonArray }}
{{- if .pods.releaser }}
{{- $name := printf "%s-%s-releaser" $prefix .name }}
{{- $labels := include "rollbook.labels" (list $ "releaser" .name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [patch]
    resourceNames:
      {{- range keys .pods | sortAlpha }}
      - {{ $prefix }}-{{ $run.name }}-{{ . }}
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
