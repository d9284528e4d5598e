# A controller by itself, a node with both roles, and a plain broker.
x-shared: &shared
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@controller:9093,2@both:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT
  KAFKA_LOG_DIRS: /tmp/kraft-logs
  KAFKA_DEFAULT_REPLICATION_FACTOR: 2
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
services:
  controller:
    image: skidway
    environment:
      <<: *shared
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: controller
      KAFKA_LISTENERS: CONTROLLER://:9093
  both:
    image: skidway
    environment:
      <<: *shared
      KAFKA_NODE_ID: 2
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://both:19092,HOST://localhost:29092
  plain:
    image: skidway
    environment:
      <<: *shared
      KAFKA_NODE_ID: 3
      KAFKA_PROCESS_ROLES: broker
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://plain:19092,HOST://localhost:39092
