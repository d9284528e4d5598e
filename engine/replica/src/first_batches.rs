//! Keeping a new producer's pipelined batches in order when its first one is refused.
//!
//! A producer that a log doesn't know may start at any sequence. So if its first batch came a moment
//! before we became leader, its second would be accepted, and the first could never be retried.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::{BatchHeader, ProducerId, Sequence};

/// By then, whatever was sent before the producer heard of the refusal has long arrived.
const MEMORY: Duration = Duration::from_secs(60);

const CAPACITY: usize = 10_000;

/// The producers whose batch with sequence 0 was lately refused for a retriable reason. The topic may
/// have been unknown at the time, so they are noted by partition number alone.
#[derive(Default)]
pub struct FirstBatches {
    refused: RefCell<BTreeMap<(ProducerId, i32), Instant>>,
}

impl FirstBatches {
    /// Notes that `records` were refused by a partition with this `index`.
    pub fn refuse(&self, now: Instant, index: i32, records: &[u8]) {
        let Ok(header) = BatchHeader::parse(records) else {
            return;
        };
        if let (Some(producer), Some(Sequence(0))) = (header.producer(), header.base_sequence()) {
            self.note(producer.id, index, now);
        }
    }

    /// Whether `records` may follow a first batch that was refused. If so, they must not be the
    /// first that the log sees of their producer.
    pub fn may_overtake(&self, index: i32, records: &[u8]) -> bool {
        let refused = self.refused.borrow();
        !refused.is_empty()
            && BatchHeader::parse(records).is_ok_and(|header| {
                let noted = |id| refused.contains_key(&(id, index));
                header.base_sequence() != Some(Sequence(0))
                    && header.producer().is_some_and(|producer| noted(producer.id))
            })
    }

    /// The notes that a replica with this `index` takes along to another shard.
    pub(super) fn of_partition(&self, index: i32) -> Vec<(ProducerId, Instant)> {
        let refused = self.refused.borrow();
        let noted = refused.iter().filter(|((_, it), _)| *it == index);
        noted.map(|(&(producer, _), &at)| (producer, at)).collect()
    }

    pub(super) fn extend(&self, index: i32, notes: Vec<(ProducerId, Instant)>) {
        notes.into_iter().for_each(|(producer, at)| self.note(producer, index, at));
    }

    fn note(&self, producer: ProducerId, index: i32, at: Instant) {
        let mut refused = self.refused.borrow_mut();
        let latest = refused.entry((producer, index)).or_insert(at);
        *latest = at.max(*latest);
        if refused.len() > CAPACITY {
            refused.pop_first();
        }
    }

    pub(super) fn expire(&self, now: Instant) {
        self.refused.borrow_mut().retain(|_, &mut at| now - at < MEMORY);
    }
}
