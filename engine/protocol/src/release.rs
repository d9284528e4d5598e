//! How Kafka's protocol carries Skidway's own versions.
//!
//! The cluster's version is a feature, as `metadata.version` is in Kafka. A node's release is a
//! tagged field of DescribeQuorum, which Kafka's clients ignore.

use bytes::Bytes;

use crate::messages::describe_quorum_response::ReplicaState;
use crate::shards::TAG;

/// The feature whose level is the cluster's version.
pub const FEATURE: &str = "skidway.version";

/// Says that the node runs `release`.
pub fn write(node: &mut ReplicaState, release: &str) {
    let field = Bytes::copy_from_slice(release.as_bytes());
    node.unknown_tagged_fields.insert(TAG, field);
}

/// What [`write()`] was given, if it was called.
pub fn read(node: &ReplicaState) -> Option<&str> {
    str::from_utf8(node.unknown_tagged_fields.get(&TAG)?).ok()
}
