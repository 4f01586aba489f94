{{- if .Values.crds.install }}
{{- $crd := .Files.Get "files/sandboxruns.yaml" | fromYaml }}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- toYaml (merge $crd $keep) }}
{{- end }}
