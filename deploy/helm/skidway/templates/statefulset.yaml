{{- $name := include "skidway.name" . }}
{{- $host := print "$(POD_NAME)." (include "skidway.domain" .) }}
{{- $readsNode := eq .Values.racks.from "node" }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) }}
{{- $secrets := dict "peers" (.Values.peers.secretName | default (print $name "-peers")) }}
{{- if .Values.logins.enabled }}
{{- $_ := set $secrets "logins" (.Values.logins.secretName | default (print $name "-logins")) }}
{{- end }}
{{- with .Values.tls.secretName }}{{ $_ := set $secrets "tls" . }}{{ end }}
{{- with .Values.peers.tlsSecretName }}{{ $_ := set $secrets "peer-tls" . }}{{ end }}
{{- if and (ne .Values.tls.clientAuth "none") (not .Values.tls.secretName) }}
{{- fail "tls.clientAuth needs tls.secretName" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "skidway.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # The first start needs every voter. An update still takes one pod at a time.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
  selector:
    matchLabels: {{- include "skidway.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "skidway.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      {{- if $readsNode }}
      serviceAccountName: {{ $name }}
      {{- end }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # It hands its leaderships over, then flushes for up to 30 seconds.
      terminationGracePeriodSeconds: 90
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "skidway.selector" $ | nindent 14 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10092
        runAsGroup: 10092
        fsGroup: 10092
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      {{- if $readsNode }}
      initContainers:
        - name: read-zone
          image: {{ include "skidway.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sh, -c, {{ .Files.Get "files/read-zone" | include "skidway.value" | quote }}]
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- include "skidway.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - { name: account, mountPath: /run/kubernetes, readOnly: true }
            - { name: rack, mountPath: /run/skidway }
      {{- end }}
      containers:
        - name: skidway
          image: {{ include "skidway.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            {{- if $readsNode }}
            - --config=/run/skidway/rack.properties
            {{- end }}
            - --node-id=$(POD_INDEX)
            - --voters={{ include "skidway.voters" . }}
            - --data-dir=/var/lib/skidway/data
            - --http=:9644
            - --advertise={{ $host }}:9092
            - --peer-listen=:9093
            - --peer-advertise={{ $host }}:9093
            - --peer-secret-file=/etc/skidway/peers/secret
            - --set=listeners=CLIENTS://:9092
            - --set=listener.security.protocol.map=CLIENTS:{{ include "skidway.protocol" . }},CONTROLLER:{{ ternary "PLAINTEXT" "SSL" (empty .Values.peers.tlsSecretName) }}
            {{- if .Values.logins.enabled }}
            - --set=sasl.first.users.file=/etc/skidway/logins/users
            - --set=authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            - --set=super.users=User:{{ .Values.logins.superUser }}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - --set=http.tls=true
            - --set=ssl.keystore.location=/etc/skidway/tls/tls.crt
            - --set=ssl.key.location=/etc/skidway/tls/tls.key
            {{- end }}
            {{- if ne .Values.tls.clientAuth "none" }}
            - --set=listener.name.clients.ssl.client.auth={{ .Values.tls.clientAuth }}
            - --set=listener.name.clients.ssl.truststore.location=/etc/skidway/tls/ca.crt
            {{- end }}
            {{- if .Values.peers.tlsSecretName }}
            - --set=listener.name.controller.ssl.keystore.location=/etc/skidway/peer-tls/tls.crt
            - --set=listener.name.controller.ssl.key.location=/etc/skidway/peer-tls/tls.key
            - --set=listener.name.controller.ssl.truststore.location=/etc/skidway/peer-tls/ca.crt
            {{- end }}
            {{- range $key, $value := .Values.settings }}
            - {{ print "--set=" $key "=" (include "skidway.value" $value) | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_INDEX
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']" } }
            {{- if eq .Values.racks.from "pod" }}
            - name: SKIDWAY_BROKER_RACK
              valueFrom: { fieldRef: { fieldPath: "metadata.labels['topology.kubernetes.io/zone']" } }
            {{- end }}
          ports:
            - { name: kafka, containerPort: 9092 }
            - { name: peers, containerPort: 9093 }
            - { name: http, containerPort: 9644 }
          # Liveness holds during recovery and without a quorum. Readiness paces a rolling restart.
          livenessProbe:
            httpGet: { path: /health/live, port: http, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health/ready, port: http, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "skidway.containerSecurity" . | nindent 12 }}
            seccompProfile: {{- toYaml .Values.seccompProfile | nindent 14 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/skidway }
            {{- range $volume, $_ := $secrets }}
            - { name: {{ $volume }}, mountPath: /etc/skidway/{{ $volume }}, readOnly: true }
            {{- end }}
            {{- if $readsNode }}
            - { name: rack, mountPath: /run/skidway, readOnly: true }
            {{- end }}
      volumes:
        {{- range $volume, $secret := $secrets }}
        - name: {{ $volume }}
          secret: { secretName: {{ quote $secret }}, defaultMode: 288 }
        {{- end }}
        {{- if $readsNode }}
        - { name: rack, emptyDir: {} }
        - name: account
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.storage.size }}
