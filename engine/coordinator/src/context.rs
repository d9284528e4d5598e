//! The inputs to the rules: the time, the topics, and who sent a request.

use std::sync::Arc;
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::{Timestamp, TopicId};

use crate::MAX_NAME_BYTES;

/// A shared string, such as a name.
pub type Text = Arc<str>;

/// The time and the metadata, as of one call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The monotonic time, for sessions and rebalances.
    pub now: Instant,
    /// The wall clock, for record timestamps and offset expiry.
    pub wall: Timestamp,
    /// The topics that exist.
    pub topics: &'a dyn Topics,
}

/// The cluster's topics.
pub trait Topics {
    /// The topic called `name`.
    fn named(&self, name: &str) -> Option<Topic>;

    /// Every topic's name.
    fn names(&self) -> Vec<Text>;
}

/// What groups need to know about a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Topic {
    /// Its id.
    pub id: TopicId,
    /// Its name.
    pub name: Text,
    /// How many partitions it has.
    pub partitions: i32,
}

/// The client of a member, as shown when its group is described.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    /// Its `client.id`.
    pub id: Text,
    /// Where it connected from.
    pub host: Text,
}

impl Client {
    /// Truncates `id` to [`MAX_NAME_BYTES`].
    pub fn new(id: &str, host: &str) -> Self {
        Self { id: id[..id.floor_char_boundary(MAX_NAME_BYTES)].into(), host: host.into() }
    }

    pub(crate) fn weight(&self) -> usize {
        self.id.len() + self.host.len()
    }
}

/// The member that a request names. It is not yet checked against the group.
#[derive(Clone, Copy, Debug)]
pub struct MemberRef<'a> {
    /// The member id. Empty if the sender is not a member.
    pub member: &'a str,
    /// The `group.instance.id` of a static member.
    pub instance: Option<&'a str>,
    /// The generation, or the member epoch in the consumer protocol. Negative for a non-member.
    pub generation: i32,
}

impl MemberRef<'_> {
    /// A non-member: an admin client, or a consumer that assigns partitions to itself.
    pub const NON_MEMBER: Self = Self { member: "", instance: None, generation: -1 };
}

/// One member in a LeaveGroup request.
#[derive(Clone, Copy, Debug)]
pub struct Leaving<'a> {
    /// Named by its id, its instance or both. The generation is ignored.
    pub member: MemberRef<'a>,
    /// Why, in the client's words.
    pub reason: Option<&'a str>,
}

/// The time from `then` to `wall`, or zero if the clock has gone back.
pub(crate) fn since(then: Timestamp, wall: Timestamp) -> Duration {
    Duration::from_millis(wall.0.saturating_sub(then.0).max(0) as u64)
}
