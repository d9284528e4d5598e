//! What a log remembers of idempotent producers: Kafka's rules for duplicates, gaps and fencing.

mod spill;

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use skidway_records::{
    BatchHeader, Marker, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp,
};
use smallvec::SmallVec;

use self::spill::{OnDisk, Spill};
pub(crate) use self::spill::{SPILL_FORMAT, SpillFile};
use crate::append_result::{AppendError, Appended};
use crate::decode::{Malformed, decode_list};

/// The batches that a producer may have in flight, and so may retry.
const REMEMBERED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RecentBatch {
    first: Sequence,
    last_delta: i32,
    base: Offset,
    timestamp: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Producer {
    epoch: ProducerEpoch,
    /// Unknown if only a marker has shown this epoch: its batches may have been removed.
    next: Option<Sequence>,
    /// By this node's clock, so that records with old timestamps don't expire their producer.
    last_seen: Timestamp,
    /// The timestamp of its last batch or marker.
    timestamp: Timestamp,
    /// The epoch of the latest coordinator that wrote a marker for it.
    coordinator_epoch: Option<i32>,
    /// Its last batches in this epoch, oldest first. Where producers are many, most send one.
    recent: SmallVec<[RecentBatch; 1]>,
    on_disk: OnDisk,
}

impl Producer {
    fn encode(&self, id: ProducerId, out: &mut Vec<u8>) {
        out.put_i64_le(id.0);
        out.put_i16_le(self.epoch.0);
        out.put_i32_le(Sequence::to_wire(self.next));
        out.put_i64_le(self.last_seen.0);
        out.put_i64_le(self.timestamp.0);
        out.put_i32_le(self.coordinator_epoch.unwrap_or(i32::MIN));
        out.put_u32_le(self.recent.len() as u32);
        for batch in &self.recent {
            out.put_i32_le(batch.first.0);
            out.put_i32_le(batch.last_delta);
            out.put_i64_le(batch.base.0);
            out.put_i64_le(batch.timestamp.0);
        }
    }
}

/// What a log remembers of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    /// Its id.
    pub id: ProducerId,
    /// Its latest epoch.
    pub epoch: ProducerEpoch,
    /// The sequence of its last record in this epoch.
    pub last_sequence: Option<Sequence>,
    /// The timestamp of its last batch or marker.
    pub last_timestamp: Timestamp,
    /// The epoch of the latest coordinator that wrote a marker for it.
    pub coordinator_epoch: Option<i32>,
}

/// The producers of one log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Producers {
    /// Those in memory.
    resident: BTreeMap<ProducerId, Producer>,
    spill: Spill,
}

impl Producers {
    fn of(resident: BTreeMap<ProducerId, Producer>) -> Self {
        Self { resident, spill: Spill::default() }
    }

    pub(crate) fn knows(&self, id: ProducerId) -> bool {
        self.resident.get(&id).is_some_and(|known| known.next.is_some())
    }

    pub(crate) fn state(&self, id: ProducerId) -> Option<ProducerState> {
        let known = self.resident.get(&id)?;
        let last = known.next.map(|next| Sequence(next.0.wrapping_sub(1) & i32::MAX));
        Some(ProducerState {
            id,
            epoch: known.epoch,
            last_sequence: known.recent.last().and(last),
            last_timestamp: known.timestamp,
            coordinator_epoch: known.coordinator_epoch,
        })
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = ProducerState> {
        self.resident.keys().filter_map(|&id| self.state(id))
    }

    /// Whether this may be one of the remembered batches of a producer. A replica that copies the
    /// log must get all of them, or it would not recognise their retries.
    pub(crate) fn may_remember(&self, header: &BatchHeader) -> bool {
        let (Some(sender), Some(_)) = (header.producer(), header.base_sequence()) else {
            return false;
        };
        let (base, known) = (header.base_offset(), self.resident.get(&sender.id));
        // After a truncation its last batch may be unknown, and then any may be the last.
        let is_recent = |known: &Producer| {
            known.epoch == sender.epoch && known.recent.first().is_none_or(|it| it.base <= base)
        };
        let may_be_on_disk = |known: &Producer| known.on_disk == OnDisk::Batches;
        known.is_some_and(is_recent)
            || known.is_none_or(may_be_on_disk) && self.spill.may_remember(sender.id, base)
    }

    /// How many are in memory.
    pub(crate) fn len(&self) -> usize {
        self.resident.len()
    }

    /// Checks a batch from a client. Gives an error, none for a new batch, or the original of a
    /// retry. A batch without a sequence is the broker's own, and always new.
    #[inline]
    pub(crate) fn check(&self, header: &BatchHeader) -> Result<Option<Appended>, AppendError> {
        let (Some(sender), Some(found)) = (header.producer(), header.base_sequence()) else {
            return Ok(None);
        };
        let known = self.resident.get(&sender.id);
        if known.is_none_or(|it| it.on_disk != OnDisk::Nothing) && self.spill.may_hold(sender.id) {
            return Err(AppendError::NeedsLookup(sender.id));
        }
        let Some(known) = known else {
            return Ok(None);
        };
        if sender.epoch < known.epoch {
            return Err(AppendError::FencedProducer { current: known.epoch, found: sender.epoch });
        }
        let mut expected = Sequence(0);
        if sender.epoch == known.epoch {
            expected = known.next.unwrap_or(found);
            let identity = (found, header.last_offset_delta());
            let is_same = |batch: &&RecentBatch| (batch.first, batch.last_delta) == identity;
            if let Some(original) = known.recent.iter().find(is_same) {
                return Ok(Some(Appended {
                    base: original.base,
                    end: original.base + (i64::from(original.last_delta) + 1),
                    timestamp: original.timestamp,
                    duplicate: true,
                }));
            }
        }
        if found != expected {
            return Err(AppendError::OutOfOrderSequence { expected, found });
        }
        Ok(None)
    }

    /// Remembers a batch that is in the log, unless a later one of its producer is known.
    #[inline(always)]
    pub(crate) fn record(&mut self, header: &BatchHeader, marker: Option<Marker>, now: Timestamp) {
        let Some(sender) = header.producer() else {
            return;
        };
        let producer = self.resident.entry(sender.id).or_insert_with(|| {
            let on_disk =
                if self.spill.may_hold(sender.id) { OnDisk::Batches } else { OnDisk::Nothing };
            self.spill.absent.remove(&sender.id);
            Producer {
                epoch: sender.epoch,
                next: None,
                last_seen: now,
                timestamp: header.max_timestamp(),
                coordinator_epoch: None,
                recent: SmallVec::new(),
                on_disk,
            }
        });
        let base = header.base_offset();
        if producer.recent.last().is_some_and(|last| last.base >= base) {
            return;
        }
        let first = header.base_sequence();
        // A leader accepts an older epoch only if the batches of the newer one were truncated.
        if producer.epoch < sender.epoch || producer.epoch > sender.epoch && first.is_some() {
            (producer.epoch, producer.next) = (sender.epoch, None);
            producer.recent.clear();
        }
        (producer.last_seen, producer.timestamp) = (now, header.max_timestamp());
        let Some(first) = first else {
            let coordinator_epoch = marker.map(|marker| marker.coordinator_epoch);
            producer.coordinator_epoch = producer.coordinator_epoch.max(coordinator_epoch);
            return;
        };
        if producer.recent.len() == REMEMBERED {
            producer.recent.remove(0);
            producer.on_disk = producer.on_disk.min(OnDisk::CoordinatorEpoch);
        } else if producer.recent.len() == 1 {
            producer.recent.reserve_exact(REMEMBERED - 1);
        }
        let last_delta = header.last_offset_delta();
        producer.next = Some(Sequence(first.0.wrapping_add(last_delta).wrapping_add(1) & i32::MAX));
        let timestamp = header.max_timestamp();
        producer.recent.push(RecentBatch { first, last_delta, base, timestamp });
    }

    /// Remembers a batch that a repair has put in the middle of the log.
    pub(crate) fn record_repaired(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        now: Timestamp,
    ) {
        let known =
            header.producer().and_then(|sender| Some((self.resident.get(&sender.id)?, sender)));
        if known.is_none_or(|(known, sender)| known.epoch <= sender.epoch) {
            self.record(header, marker, now);
        }
    }

    /// Undoes the batches from `end` on, so that their producers can send them again.
    ///
    /// The older batches that they pushed out are not restored: a producer sends a sixth batch only
    /// once the first is acknowledged, so it never retries those. An epoch that a marker raised
    /// stays too: the coordinator has fenced the old one, even if the marker is truncated.
    pub(crate) fn truncate(&mut self, end: Offset) {
        self.spill.truncate(end);
        for producer in self.resident.values_mut() {
            while let Some(removed) = producer.recent.last().filter(|last| last.base >= end) {
                producer.next = Some(removed.first);
                producer.recent.pop();
            }
        }
    }

    /// Keeps only what cannot be learnt by reading the log from `start` on.
    pub(crate) fn before(mut self, start: Offset) -> Self {
        self.truncate(start);
        self.resident.retain(|_, it| !it.recent.is_empty() || it.coordinator_epoch.is_some());
        self
    }

    /// When each producer in memory last wrote.
    pub(crate) fn last_seen(&self) -> impl Iterator<Item = (ProducerId, Timestamp)> {
        self.resident.iter().map(|(&id, it)| (id, it.last_seen))
    }

    /// Forgets the producers last seen at `time` or earlier, unless they are `busy`. Says whether
    /// there were any.
    pub(crate) fn expire(&mut self, time: Timestamp, busy: impl Fn(ProducerId) -> bool) -> bool {
        let before = self.resident.len();
        self.resident.retain(|&id, producer| producer.last_seen > time || busy(id));
        self.resident.len() < before
    }

    /// Writes those in memory: a count, then the entries.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.len() as u32);
        self.resident.iter().for_each(|(&id, producer)| producer.encode(id, out));
    }

    pub(crate) fn decode(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let recent = |bytes: &mut Bytes| {
            Ok(RecentBatch {
                first: Sequence(bytes.try_get_i32_le()?),
                last_delta: bytes.try_get_i32_le()?,
                base: Offset(bytes.try_get_i64_le()?),
                timestamp: Timestamp(bytes.try_get_i64_le()?),
            })
        };
        let producers = decode_list(bytes, |bytes| {
            let id = ProducerId(bytes.try_get_i64_le()?);
            let producer = Producer {
                epoch: ProducerEpoch(bytes.try_get_i16_le()?),
                next: Sequence::from_wire(bytes.try_get_i32_le()?),
                last_seen: Timestamp(bytes.try_get_i64_le()?),
                timestamp: Timestamp(bytes.try_get_i64_le()?),
                coordinator_epoch: Some(bytes.try_get_i32_le()?).filter(|&it| it != i32::MIN),
                recent: decode_list(bytes, recent)?,
                on_disk: OnDisk::Nothing,
            };
            Ok((id, producer))
        });
        producers.map(Self::of)
    }
}

#[cfg(test)]
mod tests {
    use skidway_records::{BatchBuilder, LeaderEpoch};

    use super::*;

    /// Sends batches of two records for one producer.
    #[derive(Default)]
    struct Partition {
        producers: Producers,
        end: Offset,
    }

    impl Partition {
        fn send(&mut self, epoch: i16, sequence: i32) -> Result<i64, AppendError> {
            let sender =
                skidway_records::Producer { id: ProducerId(7), epoch: ProducerEpoch(epoch) };
            let mut batch = BatchBuilder::new().producer(sender, Sequence(sequence));
            for _ in 0..2 {
                batch.push(Timestamp(1), None, None, &[]);
            }
            let header = batch.finish().header().stamped(self.end, LeaderEpoch(0));
            if let Some(original) = self.producers.check(&header)? {
                return Ok(original.base.0);
            }
            self.producers.record(&header, None, Timestamp(100));
            self.end = header.end_offset();
            Ok(header.base_offset().0)
        }
    }

    fn out_of_order(expected: i32, found: i32) -> Result<i64, AppendError> {
        let (expected, found) = (Sequence(expected), Sequence(found));
        Err(AppendError::OutOfOrderSequence { expected, found })
    }

    #[test]
    fn any_of_the_last_five_batches_may_be_retried() {
        let mut partition = Partition::default();
        for batch in 0..6 {
            assert_eq!(partition.send(0, 40 + 2 * batch), Ok(2 * i64::from(batch)));
        }
        assert_eq!(partition.send(0, 42), Ok(2));
        assert_eq!(partition.send(0, 50), Ok(10));
        assert_eq!(partition.send(0, 40), out_of_order(52, 40));
        assert_eq!(partition.send(0, 54), out_of_order(52, 54));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
        let mut partition = Partition::default();
        partition.send(0, 0).unwrap();
        assert_eq!(partition.send(1, 2), out_of_order(0, 2));
        assert_eq!(partition.send(1, 0), Ok(2));
        assert!(matches!(partition.send(0, 0), Err(AppendError::FencedProducer { .. })));
    }

    #[test]
    fn sequences_wrap() {
        let mut partition = Partition::default();
        partition.send(0, i32::MAX).unwrap();
        assert_eq!(partition.send(0, 1), Ok(2));
        assert_eq!(partition.send(0, i32::MAX), Ok(0));
    }

    #[test]
    fn truncated_batches_must_come_again_in_order() {
        let mut partition = Partition::default();
        for batch in 0..8 {
            partition.send(0, 2 * batch).unwrap();
        }
        partition.end = Offset(6);
        partition.producers.truncate(partition.end);
        assert_eq!(partition.send(0, 8), out_of_order(6, 8));
        assert_eq!(partition.send(0, 6), Ok(6));
    }

    #[test]
    fn an_expired_producer_may_start_anywhere() {
        let mut partition = Partition::default();
        partition.send(0, 0).unwrap();
        assert!(!partition.producers.expire(Timestamp(99), |_| false));
        assert!(!partition.producers.expire(Timestamp(100), |_| true));
        assert!(partition.producers.expire(Timestamp(100), |_| false));
        assert_eq!(partition.send(0, 90), Ok(2));
    }
}
