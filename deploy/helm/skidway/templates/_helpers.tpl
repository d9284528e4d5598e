{{/* Short enough for a pod's revision label, which adds a hash to it. */}}
{{- define "skidway.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-skidway") (contains "skidway" .Release.Name) -}}
{{- if gt (len $name) 52 }}{{ fail "the release's name is too long: give one of up to 44 characters" }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "skidway.selector" -}}
app.kubernetes.io/name: skidway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "skidway.labels" -}}
{{ include "skidway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* A pod's name in DNS is its own, a dot and this. */}}
{{- define "skidway.domain" -}}
{{ include "skidway.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "skidway.voters" -}}
{{- range $id := until (int (min .Values.voters .Values.replicas)) -}}
{{ if $id }},{{ end }}{{ $id }}@{{ include "skidway.name" $ }}-{{ $id }}.{{ include "skidway.domain" $ }}:9093
{{- end -}}
{{- end }}

{{- define "skidway.protocol" -}}
{{ if .Values.logins.enabled }}SASL_{{ end }}{{ if .Values.tls.secretName }}SSL{{ else }}PLAINTEXT{{ end }}
{{- end }}

{{- define "skidway.image" -}}
{{ required "set image.repository to where you have pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "skidway.containerSecurity" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}

{{/* Helm reads every number as a float, and would print a large one with an exponent. */}}
{{- define "skidway.value" -}}
{{- if and (kindIs "float64" .) (eq (floor .) .) -}}
{{- ternary "9223372036854775807" (printf "%.0f" .) (ge . 9223372036854775807.0) -}}
{{- else -}}
{{- toString . | replace "$" "$$" -}}
{{- end -}}
{{- end }}
