//! What a connection remembers from one fetch to the next.

use skidway_host::Charge;
use skidway_protocol::TopicRef;
use skidway_replica::PartitionRead;

/// One partition of a fetch.
pub(crate) struct CachedPartition {
    pub(crate) topic: TopicRef,
    pub(crate) index: i32,
    pub(crate) wanted: PartitionRead,
    /// The high watermark, last stable offset and log start that the client last heard.
    pub(crate) told: Option<[i64; 3]>,
}

pub(crate) struct FetchSession {
    pub(crate) id: i32,
    pub(crate) next_epoch: i32,
    pub(crate) entries: Vec<CachedPartition>,
    pub(crate) _slot: Charge,
    /// The size of the entries, and the charge for it.
    pub(crate) memory: (usize, Charge),
}
