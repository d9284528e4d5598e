# Java's stores and their passwords in files, beside a mounted file of settings.
services:
  secure:
    image: skidway
    volumes: ["secrets:/etc/kafka/secrets", "config:/mnt/shared/config"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@secure:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: SSL://:9093,SSL-INSIDE://:19093,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: SSL://localhost:9093,SSL-INSIDE://secure:19093
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: SSL:SSL,SSL-INSIDE:SSL,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: SSL-INSIDE
      KAFKA_SSL_KEYSTORE_FILENAME: guide.jks
      KAFKA_SSL_KEYSTORE_CREDENTIALS: store-password
      KAFKA_SSL_KEY_CREDENTIALS: key-password
      KAFKA_SSL_TRUSTSTORE_FILENAME: trust.p12
      KAFKA_SSL_TRUSTSTORE_CREDENTIALS: store-password
      KAFKA_SSL_CLIENT_AUTH: required
      KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM: ""
