{{/* From the values to a list of runs, and from that to a list of workloads. Both are given as JSON. */}}

{{/* Each run has a name, a preset, files, its settings, and the pod values of each of its components. */}}
{{- define "rollbook.runs" -}}
{{- $runs := list }}
{{- range $name, $run := .Values.runs }}
{{- if kindIs "map" $run }}
  {{- if gt (len (print (include "rollbook.name" $) $name)) 43 }}
    {{- fail (printf "runs.%s: with %s, the name may have 43 characters. Shorten either" $name (include "rollbook.name" $)) }}
  {{- end }}
  {{- $settings := mergeOverwrite (deepCopy $.Values.settings) (deepCopy ($run.settings | default dict)) }}
  {{- $recipe := dig "recipe" "name" "" $settings | default ($run.preset | default "" | splitList "-" | first) }}
  {{- if not $recipe }}
    {{- fail (printf "runs.%s names no recipe: give it a preset, or settings.recipe.name" $name) }}
  {{- end }}

  {{- $workers := get (dict "spy" (list "solver") "sft" (list "solver")) $recipe | default (list "proposer" "solver") }}
  {{- if eq $recipe "search" }}
    {{- $workers = list "solver" "search-tool" "rubric-judge" }}
    {{- if dig "recipe" "preference" true $settings }}{{ $workers = append $workers "preference-rm" }}{{ end }}
  {{- else if dig "judge" "model" "" $settings }}
    {{- $workers = append $workers "rubric-judge" }}
  {{- end }}
  {{- $pods := dict }}
  {{- range concat (list "game-master" "sampler" "learner" "releaser") ($run.services | default $workers) }}
    {{- $override := deepCopy (dig "overrides" . dict $run) }}
    {{- $pod := mergeOverwrite (deepCopy $.Values.pods) (deepCopy (get $.Values.services .)) $override }}
    {{- if and (ne . "executor-sandbox") (dig "enabled" true $pod) }}{{ $_ := set $pods . $pod }}{{ end }}
  {{- end }}

  {{- $nodes := dig "learner" "nodes" 1 $settings | int }}
  {{- $gpus := int $pods.learner.gpus }}
  {{- $ranks := dig "learner" "ranks" (mul $nodes (max $gpus 1)) $settings | int }}
  {{- if and $gpus (ne $ranks (mul $nodes $gpus | int)) }}
    {{- fail (printf "runs.%s: learner.ranks is %d, but its %d pods have %d GPUs each. Leave it out, or change the learner's gpus" $name $ranks $nodes $gpus) }}
  {{- end }}
  {{- $settings = mergeOverwrite $settings (dict "learner" (dict "nodes" $nodes "ranks" $ranks)) }}
  {{- $_ := set $pods.learner "replicas" $nodes }}
  {{- $_ := set (get $pods "game-master") "replicas" 1 }}

  {{- $runs = append $runs (dict "name" $name "preset" $run.preset "files" $run.files "settings" $settings "pods" $pods) }}
{{- end }}
{{- end }}
{{- toJson $runs }}
{{- end }}

{{/* Each workload has a kind, a name, a component, its `needs` from components.yaml, its `pod` values, and its run. */}}
{{- define "rollbook.workloads" -}}
{{- $prefix := include "rollbook.name" . }}
{{- $workloads := list }}
{{- range $component := list "executor-sandbox" "dashboard" "toolbox" }}
  {{- $defaults := deepCopy $.Values.pods }}
  {{- if eq . "executor-sandbox" }}{{ $defaults = omit $defaults "env" "egress" }}{{ end }}
  {{- $pod := mergeOverwrite $defaults (deepCopy (get $.Values.services .)) }}
  {{- if dig "enabled" true $pod }}
    {{- $run := dict "name" "" "settings" dict "pods" dict }}
    {{- $workloads = append $workloads (dict "name" (printf "%s-%s" $prefix .) "component" . "pod" $pod "run" $run) }}
  {{- end }}
{{- end }}
{{- range $run := include "rollbook.runs" . | fromJsonArray }}
  {{- range $component, $pod := .pods }}
    {{- $name := printf "%s-%s-%s" $prefix $run.name $component }}
    {{- $workloads = append $workloads (dict "name" $name "component" $component "pod" $pod "run" $run) }}
  {{- end }}
{{- end }}

{{- $components := .Files.Get "files/components.yaml" | fromYaml }}
{{- $models := .Values.storage.models }}
{{- range $workloads }}
  {{- $needs := get $components .component }}
  {{- $_ := set . "needs" $needs }}
  {{- $_ := set . "kind" (eq .component "learner" | ternary "StatefulSet" "Deployment") }}
  {{- $_ := set . "vllm" (and (eq .component "sampler") (eq (dig "sampler" "engine" "" .run.settings) "vllm")) }}
  {{- $_ := set . "writesModels" (has $needs.models ($models.shared | ternary (list "write") (list "write" "read"))) }}
  {{- $_ := set . "downloads" (and .writesModels $models.hub) }}
{{- end }}
{{- toJson $workloads }}
{{- end }}

{{/* A value as inline TOML. Helm's own toToml would write each whole number as a float. */}}
{{- define "rollbook.toml" -}}
{{- $parts := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- if not (kindIs "invalid" $value) }}
      {{- $parts = append $parts (printf "%s = %s" (toJson $key) (include "rollbook.toml" $value)) }}
    {{- end }}
  {{- end }}
  {{- printf "{%s}" (join ", " $parts) }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $parts = append $parts (include "rollbook.toml" .) }}{{ end }}
  {{- printf "[%s]" (join ", " $parts) }}
{{- else }}
  {{- toRawJson . }}
{{- end }}
{{- end }}
