//! A log's index of aborted transactions on disk, and reading only what transactions committed.

use std::cell::Cell;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;

use skidway_records::{BatchHeader, Offset};

use super::files::LogFiles;
use super::reader::{LogReader, Read, ReadError};
use super::state::{Mode, SharedState};
use super::writer::SegmentWriter;
use crate::env::StoreEnv;
use crate::fs::if_present;
use crate::layout::SegmentFile;
use crate::manifest::{AbortedTxn, TXN_INDEX_FORMAT, Transactions, TxnIndexFile, Uncertainty};

/// Recent aborted transactions are saved once they exceed a full file divided by this.
const MIN_SAVE_DIVISOR: usize = 32;

pub(crate) struct LogTransactions {
    env: Rc<StoreEnv>,
    state: Rc<SharedState>,
    files: Rc<LogFiles>,
    writer: Rc<SegmentWriter>,
    reader: Rc<LogReader>,
    /// How often the state of the transactions was rebuilt by reading the log again. It starts
    /// higher after each move, since the store may have cached entries from an earlier stay.
    rereads: Cell<u64>,
    is_rereading: Cell<bool>,
}

impl LogTransactions {
    pub(super) fn new(reader: &Rc<LogReader>, moves: u64) -> Self {
        Self {
            env: Rc::clone(&reader.env),
            state: Rc::clone(&reader.state),
            files: Rc::clone(&reader.files),
            writer: Rc::clone(&reader.writer),
            reader: Rc::clone(reader),
            rereads: Cell::new(moves << 32),
            is_rereading: Cell::new(false),
        }
    }

    pub(super) async fn read_committed(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Read, Vec<AbortedTxn>), ReadError> {
        let stable = || self.state.last_stable_offset();
        loop {
            let read = self.reader.read(from, stable(), max_bytes, at_least_one).await?;
            if read.size == 0 {
                return Ok((read, Vec::new()));
            }
            if read.end > stable() {
                continue;
            }
            let aborted = pin!(self.aborted_in(from..read.end));
            if let Some(mut aborted) = self.reader.unless_failed(aborted).await? {
                drop_purged(&mut aborted, &read, self.state.purged_below());
                return Ok((read, aborted));
            }
        }
    }

    /// Rises whenever entries of the index may have been replaced.
    pub(super) fn version(&self) -> u64 {
        self.state.borrow().truncations + self.rereads.get()
    }

    /// The aborted transactions that overlap `offsets`, in the order of their markers.
    ///
    /// The caller has read those batches since it last yielded. The answer is `None` if the log
    /// loses some of them meanwhile, because it may then have forgotten their transactions too.
    pub(super) async fn aborted_in(
        &self,
        offsets: Range<Offset>,
    ) -> Result<Option<Vec<AbortedTxn>>, ReadError> {
        let version = || {
            let forgotten = self.state.borrow().manifest.aborted.forgotten_below;
            (self.version(), forgotten.max(offsets.start))
        };
        let (before, mut next, mut found) = (version(), offsets.start, Vec::new());
        while version() == before {
            let file = self.state.borrow().manifest.aborted.file_between(next, offsets.end);
            let Some(file) = file else {
                let recent = &self.state.borrow().manifest.aborted.recent;
                found.extend(AbortedTxn::between(recent, next, offsets.end));
                return Ok(Some(found));
            };
            let entries = self.entries(file).await?;
            found.extend(AbortedTxn::between(&entries, next, offsets.end));
            next = file.end;
        }
        Ok(None)
    }

    /// The entries of `file`: from the cache, from disk, or rebuilt from the log.
    async fn entries(&self, file: TxnIndexFile) -> Result<Rc<[AbortedTxn]>, ReadError> {
        let (cache, version) = (&self.env.txn_index_cache, self.version());
        let key = (self.writer.key.id, version, file);
        if let Some(entries) = cache.get(key) {
            return Ok(entries);
        }
        let saved = {
            let _read_lock = self.reader.lock().await;
            self.read_file(file).await
        };
        let entries: Rc<[_]> = match saved {
            Some(entries) => entries.into(),
            None => {
                let (_, mut entries) = self.replay(file.earliest..file.end).await?;
                entries.retain(|aborted| file.holds(aborted));
                self.env.count(|counters| counters.rereads += 1);
                let is_listed = self.state.borrow().manifest.aborted.index_files.contains(&file);
                if let Some(_files_lock) = self.files.lock.try_lock()
                    && self.version() == version
                    && is_listed
                {
                    self.write_file(file, &entries).await;
                }
                entries.into()
            }
        };
        cache.insert(key, Rc::clone(&entries));
        Ok(entries)
    }

    async fn read_file(&self, file: TxnIndexFile) -> Option<Vec<AbortedTxn>> {
        let path = self.files.path(file.base, SegmentFile::TxnIndex);
        let document = self.files.read_document(TXN_INDEX_FORMAT, &path).await?;
        let mut entries = AbortedTxn::decode_file(document).ok()?;
        entries.retain(|aborted| file.holds(aborted));
        Some(entries)
    }

    /// Gives `Some` once the file is durable. The caller holds the lock on the files.
    async fn write_file(&self, file: TxnIndexFile, entries: &[AbortedTxn]) -> Option<()> {
        (self.state.borrow().mode != Mode::Deleted).then_some(())?;
        let (path, mut body) = (self.files.path(file.base, SegmentFile::TxnIndex), Vec::new());
        AbortedTxn::encode_all(entries, &mut body);
        let disk = &*self.env.host.disk;
        let write = async { if_present(TXN_INDEX_FORMAT.write(disk, &path, &body).await) };
        self.env.io.unless_full(&path, write).await?
    }

    /// Forgets the aborted transactions whose records are gone, and moves others from memory to files.
    pub(crate) async fn save_txn_index(&self) {
        let Some(_files_lock) = self.files.lock.try_lock() else {
            return;
        };
        if self.state.borrow().mode == Mode::Deleted {
            return;
        }
        let dropped = {
            let manifest = &mut self.state.borrow_mut().manifest;
            let before = manifest.aborted.len();
            let compacted = manifest.cleaned.purged_below.min(manifest.cleaned.to);
            manifest.aborted.forget(manifest.start.max(compacted));
            if manifest.aborted.len() < before {
                self.writer.include_in_checkpoint();
            }
            std::mem::take(&mut manifest.aborted.dropped)
        };
        for base in dropped {
            self.env.remove_file(&self.files.path(base, SegmentFile::TxnIndex)).await;
        }
        while self.save_recent().await.is_some() {}
    }

    /// Adds recent aborted transactions to the last file, or to a new one.
    async fn save_recent(&self) -> Option<()> {
        let (most, rereads) = (self.env.config.aborts_per_file, self.rereads.get());
        let (last, mut due) = {
            let manifest = &self.state.borrow().manifest;
            let index = &manifest.aborted;
            // Recovery, or reading the log again, would add the later ones a second time.
            let limit = manifest.saved.end.offset.min(manifest.high_watermark);
            let uncertainty = manifest.transactions.uncertainty();
            let limit = uncertainty.map_or(limit, |it| it.at.min(limit));
            let count = index.recent.partition_point(|it| it.marker < limit);
            (count > most / MIN_SAVE_DIVISOR).then_some(())?;
            (index.index_files.last().copied(), index.recent[..count.min(most)].to_vec())
        };
        let mut file = TxnIndexFile::of(&due)?;
        if let Some(last) = last
            && let Some(earlier) = self.read_file(last).await
            && earlier.len() + due.len() <= most
        {
            (file.base, file.earliest) = (last.base, last.earliest.min(file.earliest));
            due.splice(..0, earlier);
        }
        self.write_file(file, &due).await?;
        self.writer.include_in_checkpoint();
        (self.rereads.get() == rereads).then(|| self.state.borrow_mut().manifest.aborted.add(file))
    }

    /// Starts reading the log again if its transactions are uncertain, and no damage is in the way.
    pub(crate) fn reread_if_due(self: &Rc<Self>) {
        let state = self.state.borrow();
        let is_readable =
            |it: Uncertainty| state.manifest.damage().all(|damage| damage.to.offset <= it.from);
        let is_due = state.manifest.transactions.uncertainty().is_some_and(is_readable);
        if is_due && state.mode == Mode::Open && !self.is_rereading.replace(true) {
            let this = Rc::clone(self);
            self.env.host.spawn(async move {
                this.reread().await;
                this.is_rereading.set(false);
            });
        }
    }

    /// Reads the log again until its transactions are certain, unless it meets damage.
    pub(super) async fn reread(&self) {
        let current = || {
            let state = self.state.borrow();
            Some((state.manifest.transactions.uncertainty()?, state.truncations))
        };
        while let Some(before @ (Uncertainty { at, from }, _)) = current() {
            let Ok((found, aborted)) = self.replay(from..Offset(i64::MAX)).await else {
                return;
            };
            if current() == Some(before) {
                let manifest = &mut self.state.borrow_mut().manifest;
                manifest.transactions.replace(found);
                manifest.transactions.decide(manifest.high_watermark);
                manifest.aborted.truncate(at);
                manifest.aborted.recent.extend(aborted.into_iter().filter(|it| it.marker >= at));
                self.rereads.update(|count| count + 1);
                self.writer.note_change();
                self.env.count(|counters| counters.rereads += 1);
            }
        }
    }

    /// The transactions in the batches at `offsets`, as far as the log has those. If `offsets` reach
    /// past its end, the answer is current until the caller yields.
    async fn replay(
        &self,
        offsets: Range<Offset>,
    ) -> Result<(Transactions, Vec<AbortedTxn>), ReadError> {
        let (mut found, mut aborted) = (Transactions::default(), Vec::new());
        let mut next = offsets.start;
        while next < offsets.end.min(self.state.end()) {
            // Retention may have removed markers meanwhile.
            if next < self.state.start() {
                (found, aborted, next) = (Transactions::default(), Vec::new(), self.state.start());
                continue;
            }
            let visited = self.reader.visit(next, |range| {
                for (boundary, header) in range.headers() {
                    if header.is_transactional() && header.end_offset() > next {
                        aborted.extend(found.record(&header, range.marker(boundary, &header)));
                    }
                }
            });
            next = visited.await?;
            found.decide(self.state.borrow().manifest.high_watermark);
            self.env.host.system.yield_now().await;
        }
        Ok((found, aborted))
    }
}

/// Drops the transactions whose marker and records compaction has removed. A consumer skips a
/// producer's records until it meets the marker, so it would skip the producer's next transaction.
fn drop_purged(aborted: &mut Vec<AbortedTxn>, read: &Read, purged_below: Offset) {
    if aborted.first().is_none_or(|it| it.marker >= purged_below) {
        return;
    }
    let mut present: Vec<_> = headers(read)
        .filter(|header| header.is_transactional() && !header.is_control() && header.count() > 0)
        .filter_map(|header| Some((header.producer()?.id, header.base_offset())))
        .collect();
    present.sort_unstable();
    aborted.retain(|it| {
        let next = present.get(present.partition_point(|&at| at < (it.producer, it.first)));
        it.marker >= purged_below || next.is_some_and(|&at| at < (it.producer, it.marker))
    });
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
            let index = self.0.partition_point(|it| (it.producer, it.marker) < at);
            self.0.get(index).is_some_and(|it| it.producer == sender.id && it.first <= at.1)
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
