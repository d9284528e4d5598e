//! Kafka's numbers and identifiers, each with a type of its own.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($repr:ty),)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $repr);

        impl $name {
            /// The value of a field in which a negative number means none.
            pub const fn from_wire(value: $repr) -> Option<Self> {
                if value < 0 { None } else { Some(Self(value)) }
            }

            /// The field's value, with -1 for none.
            pub const fn to_wire(value: Option<Self>) -> $repr {
                match value {
                    Some(value) => value.0,
                    None => -1,
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// A record's position in its partition. An `end` is one past the last record.
    Offset(i64),
    /// Counts a partition's changes of leader.
    LeaderEpoch(i32),
    /// Identifies an idempotent or transactional producer.
    ProducerId(i64),
    /// Fences older incarnations of a producer id.
    ProducerEpoch(i16),
    /// Numbers a producer's records in one partition. It wraps to 0 after `i32::MAX`.
    Sequence(i32),
    /// Milliseconds since the Unix epoch.
    Timestamp(i64),
    /// Identifies a broker or a controller.
    NodeId(i32),
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// Distinguishes a topic from an earlier one of the same name. It prints as in Kafka.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub Uuid);

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

/// The text is not 16 bytes in URL-safe base 64.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a topic id")]
pub struct ParseTopicIdError;

impl FromStr for TopicId {
    type Err = ParseTopicIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = URL_SAFE_NO_PAD.decode(text).or(Err(ParseTopicIdError))?;
        Uuid::from_slice(&bytes).map(Self).or(Err(ParseTopicIdError))
    }
}

/// One partition of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    /// The topic.
    pub topic: TopicId,
    /// The partition's number in it.
    pub index: i32,
}
