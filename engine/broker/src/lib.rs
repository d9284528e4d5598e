//! Skidway's broker: shards, connections and the Kafka APIs.
