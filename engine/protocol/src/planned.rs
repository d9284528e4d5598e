//! Tells the reassignments that a tool planned from those that an operator chose by hand.
//!
//! It is a tagged field of AlterPartitionReassignments, which Kafka ignores.

use bytes::Bytes;

use crate::messages::AlterPartitionReassignmentsRequest;
use crate::shards::TAG;

/// Says that a tool chose the request's replicas.
pub fn mark(request: &mut AlterPartitionReassignmentsRequest) {
    request.unknown_tagged_fields.insert(TAG, Bytes::from_static(&[1]));
}

/// Whether [`mark`] was called.
pub fn is_marked(request: &AlterPartitionReassignmentsRequest) -> bool {
    request.unknown_tagged_fields.contains_key(&TAG)
}
