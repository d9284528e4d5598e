//! What the rules are told of the world and of who is asking.

use std::sync::Arc;
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::{Timestamp, TopicId};

use crate::MAX_NAME_BYTES;

/// A name, or other text that is kept.
pub type Text = Arc<str>;

/// The time and the metadata at one call.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Sessions and rebalances are timed by this.
    pub now: Instant,
    /// Records are stamped, and offsets expire, by this.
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

/// As much of a topic as matters to groups.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Topic {
    /// Its id.
    pub id: TopicId,
    /// Its name.
    pub name: Text,
    /// How many partitions it has.
    pub partitions: i32,
}

impl Topic {
    pub(crate) fn has(&self, partition: i32) -> bool {
        (0..self.partitions).contains(&partition)
    }
}

/// The program behind a member, for those who describe its group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Client {
    /// The name that it gives itself.
    pub id: Text,
    /// Where it connected from.
    pub host: Text,
}

impl Client {
    /// Keeps no more of `id` than [`MAX_NAME_BYTES`].
    pub fn new(id: &str, host: &str) -> Self {
        Self {
            id: id[..id.floor_char_boundary(MAX_NAME_BYTES)].into(),
            host: host.into(),
        }
    }

    pub(crate) fn weight(&self) -> usize {
        self.id.len() + self.host.len()
    }
}

/// Who a request says that it is from.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    /// Empty from outside the group.
    pub member: &'a str,
    /// A static member's name.
    pub instance: Option<&'a str>,
    /// The generation, or in the consumer protocol the member's epoch. Negative from outside.
    pub generation: i32,
}

impl Claim<'_> {
    /// A tool, or a consumer that chooses its own partitions.
    pub const OUTSIDER: Self = Self {
        member: "",
        instance: None,
        generation: -1,
    };
}

/// The time from `then` to `wall`, or zero if the clock has gone back.
pub(crate) fn since(then: Timestamp, wall: Timestamp) -> Duration {
    Duration::from_millis(wall.0.saturating_sub(then.0).max(0) as u64)
}
