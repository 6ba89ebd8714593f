{{- $env := include "rollbook.busEnv" (list . "admin") | fromYaml }}
{{- $volumes := include "rollbook.baseVolumes" . | fromYaml }}
{{- $command := "[tini, --, python, -m, rollbook.log.provision]" }}
{{- $pod := include "rollbook.oneOffPod" (dict "root" . "name" "provision" "command" $command "env" $env "volumes" $volumes) -}}
# Makes the stream and the executors' queue. It is no hook, since `helm install --wait` waits for pods that wait for it.
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed or run again, so each has a new name.
  name: {{ include "rollbook.name" . }}-provision-{{ print .Release.Revision $pod | sha256sum | trunc 8 }}
  labels:
    {{- include "rollbook.labels" (list . "provision") | nindent 4 }}
spec:
  backoffLimit: 100
  template:
    metadata:
      labels:
        {{- include "rollbook.selector" (list . "provision") | nindent 8 }}
    spec:
      restartPolicy: OnFailure
      {{- $pod | nindent 6 }}
