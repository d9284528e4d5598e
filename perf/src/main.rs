//! Measures Skidway beside Apache Kafka.

fn main() {}
