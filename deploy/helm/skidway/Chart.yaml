apiVersion: v2
name: skidway
description: A fast, durable log broker that speaks Kafka's protocol
version: 0.2.0
appVersion: 0.2.0
# A pod learns its node id from the label apps.kubernetes.io/pod-index.
kubeVersion: ">=1.28.0-0"
