# See docs/guides/containers.md.
image:
  # Build it from deploy/Dockerfile, and push it where the cluster can pull it.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 3
# The first pods, up to this many, are the controller quorum. It may grow, but must not shrink.
voters: 3

# Settings by their names in server.properties, such as `log.retention.hours: 24`.
settings: {}

# A node has a shard for each CPU of its limit, and a quarter of its memory limit for buffers.
resources:
  limits:
    cpu: 2
    memory: 4Gi

storage:
  size: 100Gi
  # The cluster's default if empty.
  className: ""

logins:
  # Clients log in with SCRAM, and ACLs are in force.
  enabled: true
  superUser: admin
  # A secret whose key `users` has NAME=PASSWORD lines. If empty, the chart makes one for superUser.
  secretName: ""

tls:
  # A secret with tls.crt and tls.key, as cert-manager makes it. It turns TLS on for clients and HTTP.
  secretName: ""
  # Whether clients must show a certificate of the secret's ca.crt: none, requested or required.
  clientAuth: none

peers:
  # A secret whose key `secret` has 16 bytes or more. If empty, the chart makes one.
  secretName: ""
  # A secret with tls.crt, tls.key and ca.crt, of an authority that signs nothing for clients.
  # It turns mutual TLS on between nodes.
  tlsSecretName: ""

racks:
  # Where a pod learns its zone, which becomes its rack:
  #   pod   its own label topology.kubernetes.io/zone, which Kubernetes sets from 1.35 on
  #   node  its node's label, on any version; this adds a ClusterRole that may read nodes
  #   none
  from: pod

# RuntimeDefault blocks io_uring, so nodes use the portable back end. For io_uring, install
# deploy/seccomp.json on the machines, and set `type: Localhost` and `localhostProfile`.
seccompProfile:
  type: RuntimeDefault

clusterDomain: cluster.local
podAnnotations: {}
nodeSelector: {}
tolerations: []
