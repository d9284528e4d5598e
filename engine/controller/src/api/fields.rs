//! Converting the fields of requests and replies, and finding repeated ones.

use std::collections::BTreeSet;

use skidway_metadata::Nodes;
use skidway_protocol::StrBytes;
use skidway_protocol::messages::{BrokerId, TopicName};
use skidway_records::NodeId;

/// A copy of `text` for a reply.
pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// A copy of `name` for a reply.
pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub(super) fn nodes(ids: &[BrokerId]) -> Nodes {
    ids.iter().map(|id| NodeId(id.0)).collect()
}

/// The keys that a request names more than once.
pub fn repeated<K: Ord + Clone>(keys: impl IntoIterator<Item = K>) -> BTreeSet<K> {
    let mut seen = BTreeSet::new();
    let again = keys.into_iter().filter(|key| !seen.insert(key.clone()));
    again.collect()
}

/// The first of the `items` with each key, in their order.
pub fn distinct<'a, T, K: Ord>(
    items: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> impl Iterator<Item = &'a T> {
    let mut seen = BTreeSet::new();
    items.iter().filter(move |item| seen.insert(key(item)))
}
