//! What a log knows of transactions, and reading only what they committed.

use std::ops::Range;
use std::pin::pin;

use skidway_records::{BatchHeader, Offset, ProducerId};

use super::{Log, Mode, Read, ReadError};
use crate::manifest::{AbortedTxn, OpenTransaction, ProducerState, Transactions, Uncertainty};

/// What a replay reads from disk at a time.
const WINDOW: usize = 256 << 10;

impl Log {
    /// The offset before which every transaction is decided. It lies between the start and the
    /// high watermark.
    pub fn last_stable_offset(&self) -> Offset {
        self.state.borrow().manifest.last_stable_offset()
    }

    /// The transaction of `producer` that has records here and no marker.
    pub fn open_transaction(&self, producer: ProducerId) -> Option<OpenTransaction> {
        self.state.borrow().manifest.transactions.open(producer)
    }

    /// Whether damage keeps it from knowing which transactions are open.
    pub fn doubts_transactions(&self) -> bool {
        self.state
            .borrow()
            .manifest
            .transactions
            .uncertainty()
            .is_some()
    }

    /// What it remembers of one producer.
    pub fn producer(&self, id: ProducerId) -> Option<ProducerState> {
        self.state.borrow().manifest.producers.state(id)
    }

    /// What it remembers of each producer, in the order of their ids.
    pub fn producers(&self) -> Vec<ProducerState> {
        self.state.borrow().manifest.producers.states().collect()
    }

    /// As [`Log::read`] up to the last stable offset, with the aborted transactions that reach into
    /// what was read, in the order of their markers.
    pub async fn read_committed(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Read, Vec<AbortedTxn>), ReadError> {
        loop {
            let read = self.read(from, self.last_stable_offset(), max_bytes, at_least_one);
            let read = read.await?;
            if read.size == 0 {
                return Ok((read, Vec::new()));
            }
            if read.end > self.last_stable_offset() {
                continue;
            }
            let aborted = pin!(self.aborted_in(from..read.end));
            if let Some(mut aborted) = self.while_sound(aborted).await? {
                self.drop_purged(&mut aborted, &read);
                return Ok((read, aborted));
            }
        }
    }

    /// A consumer skips a producer's records until it meets the marker. If compaction has removed
    /// that, and so the records too, naming the transaction would hide the producer's next one.
    fn drop_purged(&self, aborted: &mut Vec<AbortedTxn>, read: &Read) {
        let purged_below = self.purged_below();
        let suspects = aborted.partition_point(|it| it.marker < purged_below);
        if suspects == 0 {
            return;
        }
        let mut present: Vec<_> = headers(read)
            .filter(|header| {
                header.is_transactional() && !header.is_control() && header.count() > 0
            })
            .filter_map(|header| Some((header.producer()?.id, header.base_offset())))
            .collect();
        present.sort_unstable();
        aborted.retain(|it| {
            let next = present.get(present.partition_point(|&at| at < (it.producer, it.first)));
            it.marker >= purged_below || next.is_some_and(|&at| at < (it.producer, it.marker))
        });
    }

    /// Has the log read again if its transactions are in doubt, and no damage is in the way.
    pub(crate) fn reread_if_due(&self) {
        let state = &mut *self.state.borrow_mut();
        let manifest = &state.manifest;
        let is_due = manifest
            .transactions
            .uncertainty()
            .is_some_and(|uncertainty| {
                manifest
                    .damage()
                    .all(|damage| damage.to.offset <= uncertainty.from)
            });
        if is_due && state.mode == Mode::Open && !std::mem::replace(&mut state.rereading, true) {
            let log = self.this.upgrade().expect("it is in use");
            self.store.host.spawn(async move {
                log.reread().await;
                log.state.borrow_mut().rereading = false;
            });
        }
    }

    /// Settles a doubt about the transactions, unless it meets damage.
    pub(super) async fn reread(&self) {
        let uncertainty = || {
            let state = self.state.borrow();
            Some((
                state.manifest.transactions.uncertainty()?,
                state.truncations,
            ))
        };
        while let Some(before) = uncertainty() {
            let (Uncertainty { at, from }, _) = before;
            let Ok((found, aborted)) = self.replay(from..Offset(i64::MAX)).await else {
                return;
            };
            if uncertainty() == Some(before) {
                let state = &mut *self.state.borrow_mut();
                let manifest = &mut state.manifest;
                manifest.transactions.replace(found);
                manifest.transactions.decide(manifest.high_watermark);
                manifest.aborted.truncate(at);
                let later = aborted.into_iter().filter(|it| it.marker >= at);
                manifest.aborted.recent.extend(later);
                state.rereads += 1;
                self.note_change(state);
                self.store.count(|counters| counters.rereads += 1);
            }
        }
    }

    /// What the batches at `offsets` tell of transactions, as far as the log has them. If they
    /// reach past its end, the answer is current until the caller yields.
    pub(super) async fn replay(
        &self,
        offsets: Range<Offset>,
    ) -> Result<(Transactions, Vec<AbortedTxn>), ReadError> {
        let (mut found, mut aborted) = (Transactions::default(), Vec::new());
        let mut next = offsets.start;
        while next < offsets.end.min(self.end()) {
            // Markers may be among what retention takes meanwhile.
            if next < self.start() {
                (found, aborted, next) = (Transactions::default(), Vec::new(), self.start());
                continue;
            }
            let visited = self.with_range(next, WINDOW, |range| {
                for (boundary, header) in range.headers() {
                    if header.is_transactional() && header.end_offset() > next {
                        aborted.extend(found.record(&header, range.marker(boundary, &header)));
                    }
                }
                range.end.offset
            });
            match visited.await {
                Ok(end) => next = end,
                Err(ReadError::OutOfRange) => {}
                Err(error) => return Err(error),
            }
            found.decide(self.state.borrow().manifest.high_watermark);
            self.store.host.system.yield_now().await;
        }
        Ok((found, aborted))
    }
}

/// Tells which batches belong to some aborted transactions.
pub(super) struct AbortedBatches(Vec<AbortedTxn>);

impl AbortedBatches {
    pub(super) fn new(mut aborted: Vec<AbortedTxn>) -> Self {
        aborted.sort_unstable_by_key(|it| (it.producer, it.marker));
        Self(aborted)
    }

    pub(super) fn include(&self, header: &BatchHeader) -> bool {
        let is_data = header.is_transactional() && !header.is_control();
        header.producer().filter(|_| is_data).is_some_and(|sender| {
            let at = (sender.id, header.base_offset());
            let next = self
                .0
                .get(self.0.partition_point(|it| (it.producer, it.marker) < at));
            next.is_some_and(|it| it.producer == sender.id && it.first <= at.1)
        })
    }
}

fn headers(read: &Read) -> impl Iterator<Item = BatchHeader> {
    read.slices.iter().flat_map(|slice| {
        let mut rest = &slice[..];
        std::iter::from_fn(move || {
            let header = BatchHeader::parse(rest).ok()?;
            rest = rest.get(header.size()..)?;
            Some(header)
        })
    })
}
