{{/* The NATS server's config. Its variables come from the pod's environment, so it holds no secret. */}}

{{- define "rollbook.passwordVariable" -}}
NATS_PASSWORD_{{ . | upper | replace "-" "_" }}
{{- end }}

{{- define "rollbook.natsConfig" -}}
{{- $permissions := .Files.Get "files/nats-permissions.yaml" | fromYaml -}}
server_name: $POD_NAME
listen: 0.0.0.0:4222
http: 0.0.0.0:8222
jetstream { store_dir: /data, sync_interval: always }
{{- if gt (int .Values.nats.replicas) 1 }}
cluster {
  name: rollbook
  listen: 0.0.0.0:6222
  connect_retries: 120
  authorization { user: route, password: ${{ include "rollbook.passwordVariable" "route" }} }
  routes: [
    {{- range until (int .Values.nats.replicas) }}
    $ROUTE_{{ . }}
    {{- end }}
  ]
}
{{- end }}
accounts {
  {{ $permissions.account }} {
    jetstream: enabled
    users: [{user: {{ quote $permissions.admin }}, password: ${{ include "rollbook.passwordVariable" $permissions.admin }} }]
    exports: {{ toRawJson $permissions.exports }}
  }
  {{- range $user, $rights := $permissions.users }}
  {{- $allow := concat $permissions.publish $rights.publish }}
  {{- $deny := list }}
  {{- range $rights.grants }}
  {{- $grant := get $permissions.grants . }}
  {{- $allow = concat $allow $grant.allow }}
  {{- $deny = concat $deny $grant.deny }}
  {{- end }}
  {{ quote $user }} {
    users: [{
      user: {{ quote $user }}
      password: ${{ include "rollbook.passwordVariable" $user }}
      permissions: {{ toRawJson (dict "publish" (dict "allow" $allow "deny" $deny) "subscribe" $permissions.subscribe) }}
    }]
    imports: [
      {{- range $allow }}
      {service: {account: {{ $permissions.account }}, subject: {{ quote . }}}}
      {{- end }}
    ]
  }
  {{- end }}
}
{{- end }}
