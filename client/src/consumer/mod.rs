//! Reading records, alone or in a group. Start with [`Consumer`].

mod assignment;
mod backlog;
#[cfg(feature = "tokio")]
pub(crate) mod blocking;
mod builder;
mod commits;
mod cursor;
mod event;
mod group;
mod handle;
mod lifetime;
mod offsets;
mod queries;
mod reading;
mod records;
mod requests;
mod state;

use std::pin::pin;

use futures::future::select;

pub use self::builder::ConsumerBuilder;
pub use self::event::{Event, GroupProtocol, Isolation, OffsetReset, Seek};
pub use self::group::Assignor;
pub(crate) use self::group::decode_assignment;
pub use self::handle::Consumer;
pub use self::offsets::Offsets;
pub use self::records::{ConsumedRecord, Records, RecordsIter};
use crate::{Error, ErrorKind};

/// How often a request is retried for a topic that is not found. Some brokers may not know a new
/// topic for a short time.
const MAX_MISSES: u32 = 3;

/// The output of whichever is ready first, or of `first` if both are. The other is dropped.
async fn race<T>(first: impl Future<Output = T>, second: impl Future<Output = T>) -> T {
    select(pin!(first), pin!(second)).await.factor_first().0
}

fn no_group() -> Error {
    Error::new(ErrorKind::InvalidState, "the consumer has no group")
}
