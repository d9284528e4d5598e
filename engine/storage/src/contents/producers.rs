//! What a log remembers of idempotent producers: Kafka's rules for duplicates, gaps and fencing.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use skidway_records::{BatchHeader, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
use smallvec::SmallVec;

use super::{Malformed, decode_list};
use crate::{AppendError, Appended};

/// The batches that a producer may have in flight, and so may retry.
const REMEMBERED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Recent {
    first: Sequence,
    last_delta: i32,
    base: Offset,
    timestamp: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Producer {
    epoch: ProducerEpoch,
    next: Sequence,
    /// By this node's clock, so that records with old timestamps don't expire their producer.
    last_seen: Timestamp,
    /// Its last batches in this epoch, oldest first.
    recent: SmallVec<[Recent; REMEMBERED]>,
}

/// The producers of one log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Producers(BTreeMap<ProducerId, Producer>);

impl Producers {
    pub(crate) fn knows(&self, id: ProducerId) -> bool {
        self.0.contains_key(&id)
    }

    /// Whether this is the last batch of a producer that is remembered.
    pub(crate) fn is_latest(&self, header: &BatchHeader) -> bool {
        let producer = header.producer().and_then(|sender| self.0.get(&sender.id));
        // After a truncation its last batch may be unknown, and then any may be the last.
        producer.is_some_and(|known| {
            known
                .recent
                .last()
                .is_none_or(|last| last.base == header.base_offset())
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Decides on a batch from a client: refused, new, or the retry of the one returned.
    #[inline]
    pub(crate) fn check(&self, header: &BatchHeader) -> Result<Option<Appended>, AppendError> {
        let Some(sender) = header.producer() else {
            return Ok(None);
        };
        let Some(known) = self.0.get(&sender.id) else {
            return Ok(None);
        };
        if sender.epoch < known.epoch {
            return Err(AppendError::FencedProducer {
                current: known.epoch,
                found: sender.epoch,
            });
        }
        let Some(found) = header.base_sequence() else {
            return Ok(None);
        };
        let mut expected = Sequence(0);
        if sender.epoch == known.epoch {
            expected = known.next;
            let identity = (found, header.last_offset_delta());
            let is_same = |batch: &&Recent| (batch.first, batch.last_delta) == identity;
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
    #[inline]
    pub(crate) fn record(&mut self, header: &BatchHeader, now: Timestamp) {
        let Some(sender) = header.producer() else {
            return;
        };
        let fresh = || Producer {
            epoch: sender.epoch,
            next: Sequence(0),
            last_seen: now,
            recent: SmallVec::new(),
        };
        let producer = self.0.entry(sender.id).or_insert_with(fresh);
        let base = header.base_offset();
        if producer.recent.last().is_some_and(|last| last.base >= base) {
            return;
        }
        if producer.epoch != sender.epoch {
            *producer = fresh();
        }
        producer.last_seen = now;
        let Some(first) = header.base_sequence() else {
            return;
        };
        if producer.recent.len() == REMEMBERED {
            producer.recent.remove(0);
        }
        let last_delta = header.last_offset_delta();
        producer.next = Sequence(first.0.wrapping_add(last_delta).wrapping_add(1) & i32::MAX);
        producer.recent.push(Recent {
            first,
            last_delta,
            base,
            timestamp: header.max_timestamp(),
        });
    }

    /// Undoes the batches from `end` on, so that their producers can send them again.
    ///
    /// The older batches that they pushed out are not brought back: a producer sends a sixth batch
    /// only once the first is acknowledged, so it never retries those.
    pub(crate) fn cut(&mut self, end: Offset) {
        for producer in self.0.values_mut() {
            while let Some(cut) = producer.recent.last().filter(|last| last.base >= end) {
                producer.next = cut.first;
                producer.recent.pop();
            }
        }
    }

    /// What reading the log from `start` on would not tell: the remembered batches before it.
    pub(crate) fn before(&self, start: Offset) -> Self {
        let mut earlier = self.clone();
        earlier.cut(start);
        earlier.0.retain(|_, producer| !producer.recent.is_empty());
        earlier
    }

    /// When each producer last wrote.
    pub(crate) fn last_seen(&self) -> impl Iterator<Item = Timestamp> {
        self.0.values().map(|producer| producer.last_seen)
    }

    /// Forgets the producers last seen at `time` or earlier. Says whether there were any.
    pub(crate) fn expire(&mut self, time: Timestamp) -> bool {
        let before = self.0.len();
        self.0.retain(|_, producer| producer.last_seen > time);
        self.0.len() < before
    }

    pub(crate) fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_u32_le(self.0.len() as u32);
        for (id, producer) in &self.0 {
            out.put_i64_le(id.0);
            out.put_i16_le(producer.epoch.0);
            out.put_i32_le(producer.next.0);
            out.put_i64_le(producer.last_seen.0);
            out.put_u32_le(producer.recent.len() as u32);
            for batch in &producer.recent {
                out.put_i32_le(batch.first.0);
                out.put_i32_le(batch.last_delta);
                out.put_i64_le(batch.base.0);
                out.put_i64_le(batch.timestamp.0);
            }
        }
        out.into_boxed_slice().into()
    }

    pub(crate) fn decode(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let recent = |bytes: &mut Bytes| {
            Ok(Recent {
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
                next: Sequence(bytes.try_get_i32_le()?),
                last_seen: Timestamp(bytes.try_get_i64_le()?),
                recent: decode_list(bytes, recent)?,
            };
            Ok((id, producer))
        });
        producers.map(Self)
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
            let sender = skidway_records::Producer {
                id: ProducerId(7),
                epoch: ProducerEpoch(epoch),
            };
            let mut batch = BatchBuilder::new().producer(sender, Sequence(sequence));
            for _ in 0..2 {
                batch.push(Timestamp(1), None, None, &[]);
            }
            let header = batch.finish().header().stamped(self.end, LeaderEpoch(0));
            if let Some(original) = self.producers.check(&header)? {
                return Ok(original.base.0);
            }
            self.producers.record(&header, Timestamp(100));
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
        let refused = partition.send(0, 0);
        assert!(matches!(refused, Err(AppendError::FencedProducer { .. })));
    }

    #[test]
    fn sequences_wrap() {
        let mut partition = Partition::default();
        partition.send(0, i32::MAX).unwrap();
        assert_eq!(partition.send(0, 1), Ok(2));
        assert_eq!(partition.send(0, i32::MAX), Ok(0));
    }

    #[test]
    fn batches_that_were_cut_must_come_again_in_order() {
        let mut partition = Partition::default();
        for batch in 0..8 {
            partition.send(0, 2 * batch).unwrap();
        }
        partition.end = Offset(6);
        partition.producers.cut(partition.end);
        assert_eq!(partition.send(0, 8), out_of_order(6, 8));
        assert_eq!(partition.send(0, 6), Ok(6));
    }

    #[test]
    fn an_expired_producer_may_start_anywhere() {
        let mut partition = Partition::default();
        partition.send(0, 0).unwrap();
        assert!(!partition.producers.expire(Timestamp(99)));
        assert!(partition.producers.expire(Timestamp(100)));
        assert_eq!(partition.send(0, 90), Ok(2));
    }
}
