{{- $name := include "skidway.name" . }}
{{- if not .Values.peers.secretName }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (print $name "-peers") }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-peers
  labels: {{- include "skidway.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  secret: {{ dig "data" "secret" (randAlphaNum 48 | b64enc) $old }}
{{- end }}
{{- if and .Values.logins.enabled (not .Values.logins.secretName) }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (print $name "-logins") }}
{{- $password := dig "data" "password" (randAlphaNum 32 | b64enc) $old }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-logins
  labels: {{- include "skidway.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive an uninstall, and hold the user that was made from this.
    helm.sh/resource-policy: keep
data:
  password: {{ $password }}
  users: {{ print .Values.logins.superUser "=" (b64dec $password) | b64enc }}
{{- end }}
