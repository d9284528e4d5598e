//! Compares the batches of a partition with what its producers sent and had acknowledged.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use skidway_records::{CheckedBatch, HEADER_SIZE, Offset, ProducerId, Sequence};
use skidway_test_kit::client::whole_batches;

use super::pace::BatchSlot;
use super::payload::{BatchId, Payload};
use super::stream::{OffsetDigest, Stream};

/// Follows one partition, batch by batch.
pub(super) struct Audit<'a> {
    partition: i32,
    payload: &'a Payload,
    next: Offset,
    end: Offset,
    has_skipped: bool,
    producers: BTreeMap<ProducerId, ProducerAudit>,
}

struct ProducerAudit {
    /// `None` after a skip, until a batch of this producer is seen.
    next: Option<Sequence>,
    end: Sequence,
    seen: OffsetDigest,
    promised: OffsetDigest,
    /// Of the next batch.
    slot: BatchSlot,
}

impl<'a> Audit<'a> {
    /// An audit of each partition that `streams` write, from its offset in `origins` or from 0.
    pub(super) fn of_all(
        streams: &[Stream],
        payload: &'a Payload,
        origins: &BTreeMap<i32, Offset>,
    ) -> BTreeMap<i32, Self> {
        let mut audits = BTreeMap::new();
        for (index, stream) in streams.iter().enumerate() {
            let origin = origins.get(&stream.partition).map_or(Offset(0), |it| *it);
            let audit = audits.entry(stream.partition);
            let audit = audit.or_insert_with(|| Self::new(stream.partition, payload, origin));
            audit.expect(index, stream);
        }
        audits
    }

    fn new(partition: i32, payload: &'a Payload, origin: Offset) -> Self {
        let producers = BTreeMap::new();
        Self { partition, payload, next: origin, end: origin, has_skipped: false, producers }
    }

    fn expect(&mut self, index: usize, stream: &Stream) {
        let (batches, promised) = stream.acknowledged();
        self.end = self.end + (batches * self.payload.records_per_batch()) as i64;
        let account = ProducerAudit {
            next: Some(Sequence(0)),
            end: self.payload.sequence_after(Sequence(0), batches),
            seen: OffsetDigest::default(),
            promised,
            slot: BatchSlot { stream: index, round: 0 },
        };
        self.producers.insert(stream.producer.id, account);
    }

    /// The offset of the next batch to check.
    pub(super) fn position(&self) -> Offset {
        self.next
    }

    /// Where the batches end that were acknowledged when the audit began.
    pub(super) fn end(&self) -> Offset {
        self.end
    }

    pub(super) fn batch_bytes(&self) -> u64 {
        self.payload.value_bytes()
    }

    /// From here on it checks what the producers write next.
    pub(super) fn skip_to_end(&mut self) {
        (self.next, self.has_skipped) = (self.end, true);
        self.producers.values_mut().for_each(|account| account.next = Some(account.end));
    }

    pub(super) fn skip_to(&mut self, start: Offset) {
        self.next = self.next.max(start);
        self.has_skipped = true;
        self.producers.values_mut().for_each(|account| account.next = None);
    }

    /// Checks the whole batches of a fetch, and passes the slot of each to `visit`.
    pub(super) fn check_all(
        &mut self,
        records: Bytes,
        mut visit: impl FnMut(BatchSlot),
    ) -> Result<()> {
        for batch in whole_batches(records) {
            let at = self.next;
            let slot = batch.map_err(Into::into).and_then(|batch| self.check(&batch));
            visit(slot.with_context(|| format!("at offset {at}"))?);
        }
        Ok(())
    }

    fn check(&mut self, batch: &CheckedBatch) -> Result<BatchSlot> {
        let header = batch.header();
        let offset = header.base_offset();
        ensure!(offset == self.next, "a batch starts at {offset}");
        let (producer, sequence) =
            header.producer().zip(header.base_sequence()).context("a batch has no producer")?;
        let account = self.producers.get_mut(&producer.id);
        let account = account.context("a batch is from an unknown producer")?;
        if let Some(next) = account.next {
            ensure!(sequence == next, "sequence {sequence} stands in place of {next}");
        }
        let id = BatchId { producer, partition: self.partition, sequence };
        let body = &batch.bytes()[HEADER_SIZE..];
        ensure!(body == self.payload.body(id), "the records are not those sent");
        account.next = Some(self.payload.sequence_after(sequence, 1));
        account.seen.add(offset);
        self.next = header.end_offset();
        let slot = account.slot;
        account.slot.round += 1;
        Ok(slot)
    }

    pub(super) fn finish(&self) -> Result<()> {
        let (read, end) = (self.next, self.end);
        ensure!(read == end, "it ends at {read}, but was acknowledged up to {end}");
        for (id, account) in &self.producers {
            ensure!(
                account.next.is_none_or(|next| next == account.end),
                "the last batch of producer {id} is not the last that was acknowledged"
            );
            ensure!(
                self.has_skipped || account.seen == account.promised,
                "batches of producer {id} are not at the offsets that were acknowledged"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use skidway_records::LeaderEpoch;

    use super::*;
    use crate::load::payload::tests::{PRODUCER, payload, whole};

    /// Audits a log of (partition that a batch was made for, its sequence) against the offsets
    /// acknowledged for partition 0.
    fn audit(acknowledged: &[i64], log: &[(i32, i32)]) -> Result<()> {
        let (payload, now) = (payload(10, 1), Instant::now());
        let mut stream = Stream::new(PRODUCER, 0);
        stream.resume();
        for &offset in acknowledged {
            stream.send(Some(now));
            stream.on_written(Offset(offset), now);
        }
        let mut audit = Audit::new(0, &payload, Offset(0));
        audit.expect(0, &stream);
        for (offset, &(partition, sequence)) in (0..).zip(log) {
            let id = BatchId { producer: PRODUCER, partition, sequence: Sequence(sequence) };
            audit.check(&whole(&payload, id).stamped(Offset(offset), LeaderEpoch(0)))?;
        }
        audit.finish()
    }

    #[test]
    fn a_tail_consumer_learns_the_slot_of_each_new_batch() {
        let (payload, now) = (payload(10, 1), Instant::now());
        let mut streams = [Stream::new(PRODUCER, 1), Stream::new(PRODUCER, 0)];
        streams[1].resume();
        streams[1].send(Some(now));
        streams[1].on_written(Offset(50), now);
        let follow = |log: &[(i64, i32)]| {
            let mut audits = Audit::of_all(&streams, &payload, &[(0, Offset(50))].into());
            let (mut audit, mut turns) = (audits.remove(&0).unwrap(), Vec::new());
            audit.skip_to_end();
            let batches = log.iter().flat_map(|&(offset, sequence)| {
                let id = BatchId { producer: PRODUCER, partition: 0, sequence: Sequence(sequence) };
                whole(&payload, id).stamped(Offset(offset), LeaderEpoch(0)).into_bytes()
            });
            let result = audit.check_all(batches.collect(), |it| turns.push((it.stream, it.round)));
            result.ok().map(|()| turns)
        };
        assert_eq!(follow(&[(51, 1), (52, 2)]), Some(vec![(1, 0), (1, 1)]));
        assert_eq!(follow(&[(50, 0)]), None);
        assert_eq!(follow(&[(51, 2)]), None);
    }

    #[test]
    fn only_the_acknowledged_log_passes() {
        audit(&[0, 1], &[(0, 0), (0, 1)]).unwrap();
        let complaint = |offsets, log| audit(offsets, log).unwrap_err().to_string();
        assert!(complaint(&[0, 1], &[(0, 0)]).contains("ends at 1"));
        assert!(complaint(&[0], &[(0, 0), (0, 1)]).contains("ends at 2"));
        assert!(complaint(&[0, 1], &[(0, 0), (0, 0)]).contains("sequence 0"));
        assert!(complaint(&[0, 1], &[(0, 1), (0, 0)]).contains("sequence 1"));
        assert!(complaint(&[0, 1], &[(0, 0), (1, 1)]).contains("not those sent"));
        assert!(complaint(&[1, 0], &[(0, 0), (0, 1)]).contains("offsets"));
    }
}
