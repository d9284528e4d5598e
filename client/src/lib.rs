//! A client for Skidway and Apache Kafka.
