//! The numbers and identifiers that only a cluster has.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

/// Numbers a registration. A restarted broker gets a higher one, which fences its previous run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BrokerEpoch(pub i64);

/// Counts every change to a partition's metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionEpoch(pub i32);

/// Marks how recent a node's data directory is. The node raises it on disk and then has the
/// metadata record it, so a directory with a lower one than the metadata's is an old copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Generation(pub u64);

/// The version of what a cluster's nodes may write for each other: metadata and peer frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FormatVersion(pub u32);

impl FormatVersion {
    /// That of release 0.1.0.
    pub const V1: Self = Self(1);
    /// That of release 0.2.0.
    pub const V2: Self = Self(2);
    /// The oldest that this build works with.
    pub const OLDEST: Self = Self::V1;
    /// The newest that this build works with.
    pub const NEWEST: Self = Self::V2;
}

impl fmt::Display for FormatVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Default for FormatVersion {
    fn default() -> Self {
        Self::OLDEST
    }
}

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Uuid);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }
    };
}

identifier! {
    /// Tells a cluster from every other. It prints as Kafka prints it.
    ClusterId
}
identifier! {
    /// Drawn when a data directory is first used, so a wiped disk has a new one.
    DirectoryId
}
identifier! {
    /// Drawn for each attempt to register, and kept for its retries.
    Incarnation
}
