//! The output of the rules for their driver: batches to append, and delayed replies.

use skidway_protocol::ResponseError;
use skidway_records::{BatchBuilder, CheckedBatch, Producer, Sequence, Timestamp};

use crate::RebalanceEvent;
use crate::classic::messages::{Joined, Synced};
use crate::record::fields::Encode;

/// A batch that has reached this size is closed at the next point where that is safe.
const FULL_BATCH: usize = 256 << 10;

/// The outcome of a request to a group, or of one of its parts.
pub type GroupResult<T = ()> = Result<T, ResponseError>;

/// Numbers the calls of [`Coordinator::take_batches`](crate::Coordinator::take_batches). Loaded
/// records are round 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Round(u64);

/// The driver's id for a request whose reply may be delayed. Each gets one [`Answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Waiter(pub usize);

/// The reply to a [`Waiter`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The member has joined a generation.
    Joined(Joined),
    /// The member must join again with this member id.
    MemberIdRequired(crate::Text),
    /// The member's assignment.
    Synced(Synced),
    /// The request failed.
    Refused(ResponseError),
}

/// Counts since they were last taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Offsets committed, counting each partition.
    pub offsets_committed: usize,
    /// New assignments, in either protocol.
    pub rebalances: usize,
    /// Members removed for missing a deadline.
    pub members_expired: usize,
}

#[derive(Default)]
pub(crate) struct Output {
    pub(crate) unwritten: Unwritten,
    pub(crate) answers: Vec<(Waiter, Answer)>,
    pub(crate) counters: Counters,
    pub(crate) events: Vec<RebalanceEvent>,
}

/// Records that the driver has not taken yet.
#[derive(Default)]
pub(crate) struct Unwritten {
    closed: Vec<CheckedBatch>,
    open: Option<BatchBuilder>,
    taken: Round,
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Unwritten {
    /// Adds a record, and returns the round that will carry it.
    pub(crate) fn push(&mut self, group: &str, record: &impl Encode, wall: Timestamp) -> Round {
        self.key.clear();
        self.value.clear();
        record.encode(group, &mut self.key, &mut self.value);
        let value = Some(&self.value[..]).filter(|value| !value.is_empty());
        self.open.get_or_insert_default().push(wall, Some(&self.key), value, &[]);
        Round(self.taken.0 + 1)
    }

    /// Allows the batch to end here. A crash may lose what follows, as only a batch is atomic.
    pub(crate) fn allow_cut(&mut self) {
        if let Some(full) = self.open.take_if(|open| open.size() >= FULL_BATCH) {
            self.closed.push(full.finish());
            self.value = Vec::new();
        }
    }

    /// Makes the records up to the next [`close`](Self::close) part of a transaction.
    pub(crate) fn open_for(&mut self, producer: Producer) {
        self.close();
        self.open = Some(BatchBuilder::new().producer(producer, Sequence(-1)).transactional());
    }

    pub(crate) fn close(&mut self) {
        let filled = self.open.take().filter(|open| open.count() > 0);
        self.closed.extend(filled.map(BatchBuilder::finish));
    }

    /// Adds a whole batch, and returns the round that will carry it.
    pub(crate) fn push_batch(&mut self, batch: CheckedBatch) -> Round {
        self.close();
        self.closed.push(batch);
        Round(self.taken.0 + 1)
    }

    pub(crate) fn size(&self) -> usize {
        let closed: usize = self.closed.iter().map(|batch| batch.bytes().len()).sum();
        closed + self.open.as_ref().map_or(0, BatchBuilder::size)
    }

    pub(crate) fn take(&mut self) -> (Round, Vec<CheckedBatch>) {
        self.close();
        self.taken.0 += 1;
        (self.taken, std::mem::take(&mut self.closed))
    }
}
