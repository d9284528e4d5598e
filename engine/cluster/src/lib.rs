//! The rules of a Skidway cluster: consensus, metadata and replication.
