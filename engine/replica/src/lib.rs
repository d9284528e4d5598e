//! Replicas.

pub mod rules;
