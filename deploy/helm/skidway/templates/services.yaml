# Clients start here, and are then told each node's own name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "skidway.name" . }}
  labels: {{- include "skidway.labels" . | nindent 4 }}
spec:
  selector: {{- include "skidway.selector" . | nindent 4 }}
  ports:
    - { name: kafka, port: 9092, targetPort: kafka }
    - { name: http, port: 9644, targetPort: http }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "skidway.name" . }}-nodes
  labels: {{- include "skidway.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A node gets ready only by talking to the others.
  publishNotReadyAddresses: true
  selector: {{- include "skidway.selector" . | nindent 4 }}
  ports:
    - { name: kafka, port: 9092, targetPort: kafka }
    - { name: peers, port: 9093, targetPort: peers }
    - { name: http, port: 9644, targetPort: http }
