{{- $prefix := include "rollbook.name" . }}
{{- $env := merge (include "rollbook.busEnv" (list . "reader") | fromYaml) (include "rollbook.grpcEnv" (list . "executor-sandbox") | fromYaml) }}
{{- $volumes := list (include "rollbook.baseVolumes" .) (include "rollbook.scriptsVolume" .) (include "rollbook.tlsVolume" (list . "executor-sandbox")) | join "\n" | fromYaml }}
{{- $command := append (include "rollbook.script" "check_release" | fromYamlArray) (printf "--executor=%s-executor-sandbox:50054" $prefix) }}
{{- if .Values.services.dashboard.enabled }}
{{- $_ := set $env "ROLLBOOK_DASHBOARD_TOKEN" (include "rollbook.credential" (list . "dashboard-token") | fromYaml) }}
{{- $command = append $command (printf "--dashboard=http://%s-dashboard:8050" $prefix) }}
{{- end }}
{{- range include "rollbook.runs" . | fromJsonArray }}
{{- $command = append $command .name }}
{{- end -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ $prefix }}-test
  labels:
    {{- include "rollbook.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "rollbook.oneOffPod" (dict "root" . "name" "test" "command" (toJson $command) "env" $env "volumes" $volumes) | nindent 2 }}
