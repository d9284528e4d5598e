//! The transactions of a log that are not decided yet, and so its last stable offset.
//!
//! A transaction opens with its first batch and ends with a marker. It is *decided* only once that
//! marker is below the high watermark: until then a new leader may truncate the marker.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::{Buf, BufMut, Bytes};
use skidway_records::{BatchHeader, Marker, Offset, Outcome, ProducerEpoch, ProducerId};

use super::aborted::AbortedTxn;
use crate::decode::{Malformed, decode_list};

/// A transaction that has records in a log, and no marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenTransaction {
    /// Where its first batch begins.
    pub first: Offset,
    /// The producer epoch of its last batch.
    pub epoch: ProducerEpoch,
}

/// A transaction whose marker may still be truncated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct EndedTransaction {
    producer: ProducerId,
    was: OpenTransaction,
    marker: Offset,
}

/// What is known of the transactions may be wrong, until the log has been read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Uncertainty {
    /// What happened before this offset is certain.
    pub(crate) at: Offset,
    /// No transaction that was undecided there began before this.
    pub(crate) from: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Transactions {
    open: BTreeMap<ProducerId, OpenTransaction>,
    /// In the order of their markers.
    ended: VecDeque<EndedTransaction>,
    /// The first offsets of the open and the ended ones.
    undecided: BTreeSet<Offset>,
    /// One past the marker of the last one that was decided, and so forgotten.
    decided_to: Offset,
    /// Whether the log ever had a transaction. If not, an uncertainty does not hold readers back.
    pub(crate) used: bool,
    uncertainty: Option<Uncertainty>,
}

impl Transactions {
    #[inline]
    pub(crate) fn open(&self, producer: ProducerId) -> Option<OpenTransaction> {
        self.open.get(&producer).copied()
    }

    /// The producers whose transaction is open.
    pub(crate) fn producers(&self) -> impl Iterator<Item = ProducerId> {
        self.open.keys().copied()
    }

    pub(crate) fn uncertainty(&self) -> Option<Uncertainty> {
        self.uncertainty
    }

    /// The offset from which some transaction is, or may be, undecided.
    #[inline]
    pub(crate) fn first_undecided(&self) -> Option<Offset> {
        let uncertain = self.uncertainty.filter(|_| self.used).map(|uncertainty| uncertainty.from);
        self.undecided.first().copied().into_iter().chain(uncertain).min()
    }

    /// As [`Self::first_undecided`], but no later than `offset`. An uncertainty counts even if the
    /// log never had a transaction.
    pub(crate) fn stable_at(&self, offset: Offset) -> Offset {
        let uncertain = self.uncertainty.map(|uncertainty| uncertainty.from);
        self.undecided.first().copied().into_iter().chain(uncertain).fold(offset, Offset::min)
    }

    /// Records a transactional batch, and gives the transaction that it aborts.
    pub(crate) fn record(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
    ) -> Option<AbortedTxn> {
        let (producer, base) = (header.producer()?, header.base_offset());
        self.used = true;
        if let Some(Marker { outcome, .. }) = marker {
            let (producer, marker) = (producer.id, base);
            let was = self.open.remove(&producer)?;
            self.ended.push_back(EndedTransaction { producer, was, marker });
            let first = was.first;
            return (outcome == Outcome::Abort).then_some(AbortedTxn { producer, first, marker });
        }
        // Compaction may have emptied the batch, and removed its marker since.
        if !header.is_control() && header.count() > 0 {
            let first = self.open(producer.id).map_or(base, |open| open.first);
            self.reopen(producer.id, OpenTransaction { first, epoch: producer.epoch });
        }
        None
    }

    fn reopen(&mut self, producer: ProducerId, transaction: OpenTransaction) {
        self.open.insert(producer, transaction);
        self.undecided.insert(transaction.first);
    }

    /// Forgets those whose markers are below `high_watermark`.
    #[inline]
    pub(crate) fn decide(&mut self, high_watermark: Offset) {
        while let Some(ended) = self.ended.pop_front_if(|it| it.marker < high_watermark) {
            self.undecided.remove(&ended.was.first);
            self.decided_to = ended.marker + 1;
        }
    }

    /// Undoes the batches from `end` on. No transaction that was undecided there began before
    /// `stable`, which matters if a marker below the high watermark is truncated.
    pub(crate) fn truncate(&mut self, end: Offset, stable: Offset) {
        self.undo(end);
        if self.decided_to > end || self.uncertainty.is_some_and(|uncertainty| uncertainty.at > end)
        {
            self.decided_to = self.decided_to.min(end);
            self.add_uncertainty(Uncertainty { at: end, from: stable });
        }
    }

    fn undo(&mut self, end: Offset) {
        while let Some(ended) = self.ended.pop_back_if(|it| it.marker >= end) {
            self.open.insert(ended.producer, ended.was);
        }
        self.open.retain(|_, open| open.first < end);
        self.undecided.split_off(&end);
    }

    /// Notes that the batches at `offset` could not be read, so that any marker may be among them.
    pub(crate) fn note_unreadable(&mut self, offset: Offset) {
        let from = self.stable_at(offset);
        self.add_uncertainty(Uncertainty { at: offset, from });
    }

    fn add_uncertainty(&mut self, uncertainty: Uncertainty) {
        let known = self.uncertainty.unwrap_or(uncertainty);
        let (at, from) = (known.at.min(uncertainty.at), known.from.min(uncertainty.from));
        self.uncertainty = Some(Uncertainty { at, from });
    }

    /// Replaces the state with what was `found` by reading the log again.
    pub(crate) fn replace(&mut self, found: Self) {
        let sure_to = self.uncertainty.map_or(self.decided_to, |uncertainty| uncertainty.at);
        let decided_to = found.decided_to.max(sure_to);
        *self = Self { decided_to, used: found.used || self.used, ..found };
    }

    /// Those that are known to be open at `start`.
    pub(crate) fn before(&self, start: Offset) -> Self {
        if self.uncertainty.is_some() {
            return Self::default();
        }
        let mut earlier = self.clone();
        earlier.undo(start);
        earlier.decide(start);
        earlier.decided_to = earlier.decided_to.min(start);
        earlier
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let put = |out: &mut Vec<u8>, producer: ProducerId, open: OpenTransaction| {
            out.put_i64_le(producer.0);
            out.put_i64_le(open.first.0);
            out.put_i16_le(open.epoch.0);
        };
        out.put_u32_le(self.open.len() as u32);
        self.open.iter().for_each(|(&id, &open)| put(out, id, open));
        out.put_u32_le(self.ended.len() as u32);
        for ended in &self.ended {
            put(out, ended.producer, ended.was);
            out.put_i64_le(ended.marker.0);
        }
        out.put_i64_le(self.decided_to.0);
        out.put_u8(self.used.into());
        out.put_u8(self.uncertainty.is_some().into());
        if let Some(Uncertainty { at, from }) = self.uncertainty {
            out.put_i64_le(at.0);
            out.put_i64_le(from.0);
        }
    }

    pub(crate) fn decode(bytes: &mut Bytes) -> Result<Self, Malformed> {
        let offset = |bytes: &mut Bytes| bytes.try_get_i64_le().map(Offset);
        let transaction = |bytes: &mut Bytes| {
            let (producer, first) = (ProducerId(bytes.try_get_i64_le()?), offset(bytes)?);
            let epoch = ProducerEpoch(bytes.try_get_i16_le()?);
            Ok((producer, OpenTransaction { first, epoch }))
        };
        let open: BTreeMap<_, _> = decode_list(bytes, transaction)?;
        let ended: VecDeque<_> = decode_list(bytes, |bytes| {
            let ((producer, was), marker) = (transaction(bytes)?, offset(bytes)?);
            Ok(EndedTransaction { producer, was, marker })
        })?;
        let all = open.values().chain(ended.iter().map(|ended| &ended.was));
        Ok(Self {
            undecided: all.map(|transaction| transaction.first).collect(),
            open,
            ended,
            decided_to: offset(bytes)?,
            used: bytes.try_get_u8()? != 0,
            uncertainty: match bytes.try_get_u8()? {
                0 => None,
                _ => Some(Uncertainty { at: offset(bytes)?, from: offset(bytes)? }),
            },
        })
    }
}
