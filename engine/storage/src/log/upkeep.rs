//! A log's part in the store's background work: draining, retention and eviction.

use std::path::Path;

use skidway_host::{BLOCK, OpenMode, WriteMode};
use skidway_records::{Offset, Timestamp};

use super::write::FileId;
use super::{Log, Mode};
use crate::config::millis;
use crate::layout::SegmentFile;
use crate::manifest::{INDEX_FORMAT, LogManifest, Segment};
use crate::store::{UnlinkedFile, if_present};

/// An active segment's index is saved when it has this many new places.
const WORTH_SAVING: usize = 32;

impl Log {
    /// Puts all that is in the log into flushed segments, and makes that its saved snapshot.
    pub(crate) async fn save(&self) {
        let unlisted = {
            let state = &mut *self.state.borrow_mut();
            state.listed.drain = false;
            std::mem::take(&mut state.spill.unlisted)
        };
        self.drain().await;
        self.state.borrow_mut().spill.unsaved.extend(unlisted);
    }

    /// Writes to the segments what has been acknowledged from the journal.
    pub(crate) async fn write_behind(&self) {
        let (end, truncations) = {
            let state = &mut *self.state.borrow_mut();
            state.listed.write_behind = false;
            // The start of a log that has yet to write anything may lie inside a batch.
            if state.mode != Mode::Open || state.progress.written <= state.manifest.start {
                return;
            }
            state.writer.write_to(state.progress.written);
            self.schedule(state);
            (state.progress.written, state.truncations)
        };
        let is_done = || {
            let state = self.state.borrow();
            state.has_lost(truncations) || state.writer.stored() >= end
        };
        self.stepped.until(is_done).await;
    }

    pub(super) async fn drain(&self) {
        let (snapshot, truncations, number) = {
            let state = &mut *self.state.borrow_mut();
            state.writer.drain_to(state.manifest.end());
            self.schedule(state);
            state.snapshots_taken += 1;
            (
                state.manifest.snapshot(),
                state.truncations,
                state.snapshots_taken,
            )
        };
        let is_done = || {
            let state = self.state.borrow();
            state.has_lost(truncations)
                || state
                    .writer
                    .has_drained(snapshot.segment, snapshot.end.offset)
        };
        self.stepped.until(is_done).await;
        let state = &mut *self.state.borrow_mut();
        // An earlier one may end at the same place, and list files of producers that are gone.
        if !state.has_lost(truncations) && number > state.snapshot_saved {
            (state.manifest.saved, state.snapshot_saved) = (snapshot, number);
        }
    }

    /// Writes the indexes that are worth it. They cover only what a checkpoint does, which
    /// recovery never cuts, and they need no flush.
    pub(crate) async fn save_indexes(&self) {
        let due: Vec<_> = {
            let manifest = &self.state.borrow().manifest;
            let is_due = |segment: &&Segment| {
                let least = if segment.base < manifest.saved.segment {
                    1
                } else {
                    WORTH_SAVING
                };
                segment.base <= manifest.saved.segment && segment.index.unsaved() >= least
            };
            manifest
                .segments
                .iter()
                .filter(is_due)
                .map(FileId::from)
                .collect()
        };
        for id in due {
            // Whoever holds it may be waiting for a drain. The next one saves the index.
            let Some(_files_lock) = self.files_lock.try_lock() else {
                return;
            };
            self.load_index(id).await;
            let Some(body) = self.index_body(id) else {
                continue;
            };
            let path = self.path(id.base, SegmentFile::Index);
            let write = async {
                let file = self.store.host.disk.open(&path, OpenMode::Create).await?;
                file.write(0, vec![INDEX_FORMAT.encode(&body)], WriteMode::Written)
                    .await
            };
            self.store
                .io
                .unless_full(&path, async { if_present(write.await) })
                .await;
        }
    }

    fn index_body(&self, id: FileId) -> Option<Vec<u8>> {
        let state = &mut *self.state.borrow_mut();
        let saved = &state.manifest.saved;
        let limit = if saved.segment == id.base {
            saved.end.position
        } else {
            u64::MAX
        };
        let segment = state.manifest.unchanged(id.base, id.version)?;
        (state.mode != Mode::Deleted).then(|| segment.index.save(id.version, limit))
    }

    /// Applies retention, rolls by age, and frees what an idle log holds.
    pub(crate) fn sweep(&self, forget_producers_until: Timestamp) {
        let mut borrowed = self.state.borrow_mut();
        let (state, now) = (&mut *borrowed, self.store.now());
        if state.mode != Mode::Open {
            return;
        }
        let start = state.manifest.retained_from(now, &state.config);
        let moved = std::mem::replace(&mut state.manifest.start, start) < start;
        let active = state.manifest.active();
        let idle_for = now.0.saturating_sub(active.last_append.0);
        let is_spent = !active.is_empty() && start == active.end.offset;
        if is_spent || state.manifest.is_due_to_roll(None, now, &state.config) {
            self.roll(state);
            if is_spent {
                self.store.drain.request();
            }
        } else if idle_for >= millis(self.store.config.checkpoint_interval) {
            state.writer.trim(BLOCK as u64);
        }
        let LogManifest {
            producers,
            transactions,
            ..
        } = &mut state.manifest;
        let is_busy = |producer| transactions.open(producer).is_some();
        let files = producers.expire_files(forget_producers_until);
        if producers.expire(forget_producers_until, is_busy) || moved || !files.is_empty() {
            state.spill.unlisted.extend(files);
            self.note_change(state);
        }
        (state.manifest.segments.iter_mut()).for_each(|segment| segment.index.unload_if_unused());
        self.schedule(state);
        drop(borrowed);
        self.delete_expired_if_due();
        self.reread_if_due();
        if moved {
            self.report_progress();
        }
    }

    pub(crate) fn delete_expired_if_due(&self) {
        let state = self.state.borrow();
        if state.manifest.expired() > 0 || !state.expired.is_empty() {
            self.store.deleter.add_expiring(self.this.clone());
        }
    }

    /// Takes the segments before the start out of the log, and so out of the next checkpoint.
    pub(crate) fn drop_expired(&self) {
        let state = &mut *self.state.borrow_mut();
        if state.mode == Mode::Open && self.files_lock.try_lock().is_some() {
            state.expired.extend(state.manifest.remove_expired());
        }
    }

    /// Removes the files of a segment that no checkpoint lists, if there is one.
    pub(crate) async fn remove_one_expired(&self) -> Option<Option<UnlinkedFile>> {
        let _files_lock = self.files_lock.try_lock()?;
        let segment = self.state.borrow_mut().expired.pop()?;
        let unlinked = self.hold_unlinked(&segment).await;
        self.remove_files(&segment).await;
        self.store.count(|counters| counters.segments_removed += 1);
        Some(unlinked)
    }

    pub(super) async fn hold_unlinked(&self, segment: &Segment) -> Option<UnlinkedFile> {
        let path = self.path(segment.base, SegmentFile::Log);
        UnlinkedFile::hold(&self.store, &path, segment.size()).await
    }

    pub(super) async fn remove_files(&self, segment: &Segment) {
        self.store.files.close(segment.version);
        self.remove_file(segment.base, SegmentFile::Index).await;
        self.remove_file(segment.base, SegmentFile::Log).await;
    }

    /// Makes `draft` the file of the segment at `base`, as a checkpoint says that it is.
    pub(super) async fn rename_draft(&self, draft: &Path, base: Offset) {
        let (disk, target) = (&*self.store.host.disk, self.path(base, SegmentFile::Log));
        let rename = async || disk.rename(draft, &target).await;
        self.store.io.retry("rename", draft, rename).await;
    }

    pub(super) async fn remove_file(&self, base: Offset, kind: SegmentFile) {
        self.remove_path(&self.path(base, kind)).await;
    }

    pub(super) async fn remove_path(&self, path: &Path) {
        let remove = async || if_present(self.store.host.disk.remove_file(path).await);
        self.store.io.retry("remove", path, remove).await;
    }

    pub(crate) fn evict_clean(&self, first: Offset) {
        self.state.borrow_mut().tail.evict(first);
    }

    pub(crate) fn evict_cold(&self, first: Offset) {
        self.state.borrow_mut().cold.evict(first);
    }

    /// Refuses appends from now on.
    pub(crate) fn close(&self) {
        let state = &mut *self.state.borrow_mut();
        state.mode = Mode::Closed;
        state.mark_wanted = false;
    }

    /// Completes once the drained log's files are at rest, each a valid Kafka `.log` file.
    pub(crate) async fn settle(&self) {
        let _files_lock = self.files_lock.lock().await;
        {
            let state = &mut *self.state.borrow_mut();
            state.writer.trim(0);
            self.schedule(state);
        }
        self.until_idle().await;
    }

    pub(super) async fn until_idle(&self) {
        let is_idle = || {
            let state = self.state.borrow();
            state.writer.is_idle() && (state.mode == Mode::Deleted || self.may_write(&state))
        };
        self.stepped.until(is_idle).await;
    }
}
