//! Looking up a log's aborted transactions, and keeping the files of their index.

use std::ops::Range;
use std::rc::Rc;

use skidway_host::document;
use skidway_records::Offset;

use super::{Log, Mode, ReadError};
use crate::layout::SegmentFile;
use crate::manifest::{AbortedTxn, TXN_INDEX_FORMAT, TxnIndexFile};
use crate::store::if_present;

/// The recent ones go to a file once they would fill this fraction of one.
const WORTH_FILING: usize = 32;

impl Log {
    /// The aborted transactions that reach into `offsets`, in the order of their markers.
    ///
    /// The answer is for batches that the caller has read since it last yielded. It is `None` if the
    /// log has lost some of them meanwhile, and with them perhaps the memory of their transactions.
    pub(super) async fn aborted_in(
        &self,
        offsets: Range<Offset>,
    ) -> Result<Option<Vec<AbortedTxn>>, ReadError> {
        let version = || {
            let state = self.state.borrow();
            let forgotten = state.manifest.aborted.forgotten_below;
            (
                state.truncations,
                state.rereads,
                forgotten.max(offsets.start),
            )
        };
        let (before, mut next, mut found) = (version(), offsets.start, Vec::new());
        while version() == before {
            let index_file = {
                let index = &self.state.borrow().manifest.aborted;
                let Some(index_file) = index.file_between(next, offsets.end) else {
                    found.extend(AbortedTxn::between(&index.recent, next, offsets.end));
                    return Ok(Some(found));
                };
                index_file
            };
            let entries = self.index_file(index_file).await?;
            found.extend(AbortedTxn::between(&entries, next, offsets.end));
            next = index_file.end;
        }
        Ok(None)
    }

    async fn index_file(&self, index_file: TxnIndexFile) -> Result<Rc<[AbortedTxn]>, ReadError> {
        let truncations = || {
            let state = self.state.borrow();
            state.truncations + state.rereads
        };
        let id = (self.id, truncations(), index_file);
        if let Some(entries) = self.store.index_files.get(id) {
            return Ok(entries);
        }
        let filed = {
            let _read_lock = self.read_lock().await;
            self.read_file(index_file).await
        };
        let entries: Rc<[_]> = match filed {
            Some(entries) => entries.into(),
            None => {
                let entries = self.rebuild_file(index_file).await?;
                let is_listed =
                    || (self.state.borrow().manifest.aborted.index_files).contains(&index_file);
                if let Some(_files_lock) = self.files_lock.try_lock()
                    && (truncations() == id.1 && is_listed())
                {
                    self.write_file(index_file, &entries).await;
                }
                entries.into()
            }
        };
        self.store.index_files.insert(id, Rc::clone(&entries));
        Ok(entries)
    }

    async fn read_file(&self, index_file: TxnIndexFile) -> Option<Vec<AbortedTxn>> {
        let path = self.path(index_file.base, SegmentFile::TxnIndex);
        let read = async || match TXN_INDEX_FORMAT.read(&*self.store.host.disk, &path).await {
            Err(document::ReadError::Io(_, error)) => Err(error),
            other => Ok(other.ok().flatten()),
        };
        let document = self.store.io.retry("read", &path, read).await?;
        let mut entries = AbortedTxn::decode_file(document).ok()?;
        entries.retain(|aborted| index_file.holds(aborted));
        Some(entries)
    }

    async fn rebuild_file(&self, index_file: TxnIndexFile) -> Result<Vec<AbortedTxn>, ReadError> {
        let offsets = index_file.earliest..index_file.end;
        let (_, mut entries) = self.replay(offsets).await?;
        entries.retain(|aborted| index_file.holds(aborted));
        self.store.count(|counters| counters.rereads += 1);
        Ok(entries)
    }

    /// Says whether it is durable. The caller holds `files_lock`.
    async fn write_file(&self, index_file: TxnIndexFile, entries: &[AbortedTxn]) -> bool {
        if self.state.borrow().mode == Mode::Deleted {
            return false;
        }
        let (path, mut body) = (
            self.path(index_file.base, SegmentFile::TxnIndex),
            Vec::new(),
        );
        AbortedTxn::encode_all(entries, &mut body);
        let disk = &*self.store.host.disk;
        let write = async { if_present(TXN_INDEX_FORMAT.write(disk, &path, &body).await) };
        self.store
            .io
            .unless_full(&path, write)
            .await
            .flatten()
            .is_some()
    }

    /// Forgets the aborted transactions whose records are gone, and moves others from memory to files.
    pub(crate) async fn save_txn_index(&self) {
        // Whoever holds it may be waiting for a drain. The next one does the work.
        let Some(_files_lock) = self.files_lock.try_lock() else {
            return;
        };
        let dropped = {
            let manifest = &mut self.state.borrow_mut().manifest;
            let compacted = manifest.cleaned.purged_below.min(manifest.cleaned.to);
            manifest.aborted.forget(manifest.start.max(compacted));
            std::mem::take(&mut manifest.aborted.dropped)
        };
        for base in dropped {
            self.remove_file(base, SegmentFile::TxnIndex).await;
        }
        while self.save_recent().await.is_some() {}
    }

    /// Adds recent ones to the last chapter, or to a new one.
    async fn save_recent(&self) -> Option<()> {
        let most = self.store.config.aborts_per_file;
        let (last, mut due, rereads) = {
            let state = self.state.borrow();
            let (manifest, index) = (&state.manifest, &state.manifest.aborted);
            // Recovery and rereading would find later ones again.
            let uncertain = manifest
                .transactions
                .uncertainty()
                .map(|uncertainty| uncertainty.at);
            let limit = (uncertain.into_iter().chain([manifest.high_watermark]))
                .fold(manifest.saved.end.offset, Offset::min);
            let count = index.recent.partition_point(|it| it.marker < limit);
            (count > most / WORTH_FILING).then_some(())?;
            let due = index.recent[..count.min(most)].to_vec();
            (index.index_files.last().copied(), due, state.rereads)
        };
        let mut index_file = TxnIndexFile::of(&due)?;
        if let Some(last) = last
            && let Some(earlier) = self.read_file(last).await
            && earlier.len() + due.len() <= most
        {
            (index_file.base, index_file.earliest) =
                (last.base, last.earliest.min(index_file.earliest));
            due.splice(..0, earlier);
        }
        self.write_file(index_file, &due).await.then_some(())?;
        let state = &mut *self.state.borrow_mut();
        (state.rereads == rereads).then(|| state.manifest.aborted.add(index_file))
    }
}
