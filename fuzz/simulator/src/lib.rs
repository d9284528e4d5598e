//! Whole clusters of the shipped broker, with clients that speak Kafka's protocol, from one seed.
//!
//! Read [`Cluster`] first: a test drives it step by step. With [`run`] a seed decides instead. It
//! draws a cluster, workloads and faults, and then applies each [`Check`] to what the clients saw.
//! [`run_scale`] measures one very large cluster.

mod check;
mod client;
mod cluster;
mod faults;
mod history;
mod plan;
mod probe;
mod program;
mod run;
mod scale;
mod workload;

pub use check::{Check, Violation};
pub use client::{
    Acks, Client, ClientError, Committed, Coordinator, Log, Metadata, NewTopic, PartitionState,
    Protocol, TopicState, TransactionalProducer, commit_request, fetch_request, topic_name,
};
pub use cluster::{Cluster, Counts, NodeSpec, SimNode, Status, TopicPartition};
pub use plan::Size;
pub use probe::Probe;
pub use program::Program;
pub use run::{Report, run, run_library};
pub use scale::{Heap, Scale, ScaleReport, run_scale};
pub use skidway_records::{NodeId, Offset};
