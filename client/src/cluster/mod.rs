//! What the client knows of the cluster: brokers, leaders and coordinators.

mod coordinator;
mod metadata;
mod refresh;

pub(crate) use coordinator::Coordinated;
pub(crate) use metadata::{Metadata, Partition, Topic};
pub(crate) use refresh::{Cluster, keep_fresh};
