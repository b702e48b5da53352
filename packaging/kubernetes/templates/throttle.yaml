{{- /* The kustomization's own manifests, with the values put in. */}}
{{- $dryRun := printf "dry_run = %t" .Values.dryRun }}
{{- $config := regexReplaceAll "(?m)^dry_run = .*$" (.Files.Get "throttle.toml") $dryRun }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: throttle
data:
  throttle.toml: {{ quote $config }}
---
{{ .Files.Get "quota.yaml" }}

{{- range splitList "\n---\n" (.Files.Get "rbac.yaml") }}
{{- $object := fromYaml . }}
{{- range $object.subjects }}
{{- $_ := set . "namespace" $.Release.Namespace }}
{{- end }}
---
{{ toYaml $object }}
{{- end }}

{{- $daemonSet := fromYaml (.Files.Get "daemonset.yaml") }}
{{- $pod := $daemonSet.spec.template }}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
{{- $_ := set (first $pod.spec.containers) "image" (print $repository ":" (.Values.image.tag | default .Chart.AppVersion)) }}
{{- /* A change of the config rolls the DaemonSet. */}}
{{- $_ := set $pod.metadata "annotations" (dict "checksum/config" (sha256sum $config)) }}
{{- if kindIs "slice" .Values.tolerations }}
{{- $_ := set $pod.spec "tolerations" .Values.tolerations }}
{{- end }}
---
{{ toYaml $daemonSet }}
