//! What the client knows of the cluster: brokers, leaders and coordinators.

mod coordinator;
mod metadata;
mod refresh;

pub(crate) use coordinator::CoordinatorKey;
pub(crate) use metadata::{Metadata, Topic};
pub(crate) use refresh::{Cluster, refresh_metadata};
