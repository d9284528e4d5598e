//! A fast, durable log broker that speaks Kafka's protocol.

fn main() {}
