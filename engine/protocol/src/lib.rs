//! Framing, guarded decoding and zero-copy encoding of Kafka's protocol.
