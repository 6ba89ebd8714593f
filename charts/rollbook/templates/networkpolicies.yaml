{{- if .Values.networkPolicy.enabled }}
{{- $prefix := include "rollbook.name" . }}
{{- /* This selects every pod of the release, and so denies whatever no policy allows. */}}
{{- include "rollbook.networkPolicy" (dict "name" (printf "%s-default" $prefix) "pods" (list .) "egress" (include "rollbook.egressOfAll" .)) }}
{{- include "rollbook.networkPolicy" (dict "name" (printf "%s-test" $prefix) "pods" (list . "test") "egress" (include "rollbook.testEgress" .)) }}
{{- if not .Values.nats.external.secret }}
{{- $routes := include "rollbook.natsRoutes" (dict "root" . "direction" "to") }}
{{- include "rollbook.networkPolicy" (dict "name" (printf "%s-nats" $prefix) "pods" (list . "nats") "ingress" (include "rollbook.natsIngress" .) "egress" $routes) }}
{{- end }}
{{- range include "rollbook.workloads" . | fromJsonArray }}
{{- $_ := set . "root" $ }}
{{- $ingress := include "rollbook.workloadIngress" . }}
{{- $egress := include "rollbook.workloadEgress" . }}
{{- include "rollbook.networkPolicy" (dict "name" .name "pods" (list $ .component .run.name) "ingress" $ingress "egress" $egress) }}
{{- end }}
{{- end }}
