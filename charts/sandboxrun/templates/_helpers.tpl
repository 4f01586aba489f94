{{/* Names are fixed, not taken from the release: a cluster has room for one installation. */}}

{{- define "sandboxrun.labels" -}}
app.kubernetes.io/name: sandboxrun
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "sandboxrun.selector" -}}
app.kubernetes.io/name: sandboxrun
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "sandboxrun.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes .Values.controller or .Values.agent. */}}
{{- define "sandboxrun.placement" -}}
nodeSelector: {{ toJson (.nodeSelector | default dict) }}
tolerations: {{ toJson (.tolerations | default list) }}
{{- with .affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with .priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* Helm reads a number in a values file as a float, and would print 1000000 as 1e+06. */}}
{{- define "sandboxrun.flagValue" -}}
{{ toJson . | trimAll "\"" }}
{{- end }}
