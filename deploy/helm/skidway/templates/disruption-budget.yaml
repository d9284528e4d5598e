apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "skidway.name" . }}
  labels: {{- include "skidway.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "skidway.selector" . | nindent 6 }}
