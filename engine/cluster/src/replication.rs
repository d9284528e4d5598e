//! Replication of partitions from leaders to followers.
