//! Reading batches, from memory and from disk.

use std::io;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::lock::MutexGuard;
use skidway_host::{OpenMode, document};
use skidway_records::{HEADER_SIZE, Offset};
use smallvec::SmallVec;

use super::write::FileId;
use super::{Log, Mode, State};
use crate::batch_range::BatchRange;
use crate::layout::SegmentFile;
use crate::manifest::{BatchBoundary, Damage, INDEX_FORMAT};
use crate::scan::{ScanResult, Scanner};
use crate::store::if_present;

/// A read from disk takes at least this fraction of the most that it may.
const LEAST_WINDOW: usize = 32;

/// Consecutive whole batches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Read {
    /// Each holds whole batches. The first batch may begin before the offset asked for.
    pub slices: SmallVec<[Bytes; 2]>,
    /// Their bytes in all.
    pub size: usize,
    /// The offset to read next.
    pub end: Offset,
}

/// Why nothing was read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// The offset is before the start or after the end.
    #[error("the offset is out of range")]
    OutOfRange,
    /// The batches at these offsets are damaged.
    #[error("offsets {} to {} are damaged on disk", .0.start, .0.end + -1)]
    Damaged(Range<Offset>),
    /// The log was deleted, or its store has failed.
    #[error("the partition was deleted")]
    Deleted,
}

/// A read from a segment's file.
pub(super) struct ReadPlan {
    pub(super) id: FileId,
    pub(super) from: BatchBoundary,
    /// The end of the segment, of what is in its file, or of what is not known to be damaged.
    pub(super) limit: BatchBoundary,
}

impl Log {
    /// The batches from the one that holds `from` that end by `below` and fit in `max_bytes`, as far
    /// as they are in memory, written or not. With `at_least_one` the first may be larger.
    ///
    /// The slices are lent from the log's own chunks. `None` means that it takes [`Log::read`].
    pub fn read_cached(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<Read>, ReadError> {
        let state = &mut *self.state.borrow_mut();
        check_range(state, from)?;
        let below = below.min(state.manifest.end());
        let mut read = Read {
            end: from,
            ..Read::default()
        };
        if from >= below || max_bytes < HEADER_SIZE && !at_least_one {
            return Ok(Some(read));
        }
        if find(state, from).is_none() {
            return Ok(None);
        }
        while let Some(range) = find(state, read.end).filter(|_| read.end < below) {
            let (room, is_first) = (max_bytes.saturating_sub(read.size), read.size == 0);
            let Some((positions, end)) =
                range.select(read.end, below, room, at_least_one && is_first)
            else {
                break;
            };
            let mut slice = range.slice(positions);
            if self.store.cache.is_pinned() {
                slice = Bytes::copy_from_slice(&slice);
            }
            (read.size, read.end) = (read.size + slice.len(), end);
            read.slices.push(slice);
            if end < range.end.offset {
                break;
            }
        }
        if state.tail.ranges_from(from).next().is_none() {
            state.cold.consumed(from, read.end);
            self.read_ahead(state, read.end, max_bytes);
        }
        Ok(Some(read))
    }

    /// As [`Log::read_cached`], but from disk if need be. It may give less than would fit, and it
    /// stops before damage.
    pub async fn read(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Read, ReadError> {
        loop {
            if let Some(read) = self.read_cached(from, below, max_bytes, at_least_one)? {
                self.store.cache.shrink();
                return Ok(read);
            }
            self.while_sound(pin!(self.load(from, max_bytes))).await?;
        }
    }

    /// Ends a `read` from disk with an error if the store fails.
    pub(super) async fn while_sound<T>(
        &self,
        read: impl Future<Output = Result<T, ReadError>> + Unpin,
    ) -> Result<T, ReadError> {
        let outcome = self.store.unless_failed(read).await;
        outcome.unwrap_or(Err(ReadError::Deleted))
    }

    /// About how many bytes the batches from `from` up to `to` have. It is exact in the tail.
    pub fn bytes_between(&self, from: Offset, to: Offset) -> u64 {
        let state = self.state.borrow();
        let ((first, skipped), (last, taken)) = (estimate(&state, from), estimate(&state, to));
        let whole = state.manifest.segments.get(first..last).unwrap_or_default();
        let sum = whole.iter().map(|segment| segment.size()).sum::<u64>() + taken;
        if from < to {
            sum.saturating_sub(skipped)
        } else {
            0
        }
    }

    /// Shows `look` a run that holds `offset`, which is below the end.
    pub(super) async fn with_range<T>(
        &self,
        offset: Offset,
        window: usize,
        look: impl FnOnce(&BatchRange) -> T,
    ) -> Result<T, ReadError> {
        loop {
            {
                let state = self.state.borrow();
                check_range(&state, offset)?;
                if let Some(range) = find(&state, offset) {
                    return Ok(look(range));
                }
            }
            self.load(offset, window).await?;
        }
    }

    pub(super) async fn read_lock(&self) -> MutexGuard<'_, ()> {
        let locks = &self.store.read_locks;
        locks[(self.id.0 % locks.len() as u64) as usize]
            .lock()
            .await
    }

    /// Starts reading what a reader that has reached `next` will ask for.
    fn read_ahead(&self, state: &mut State, mut next: Offset, max_bytes: usize) {
        // The batch in which a read ends is read again by the next, so fewer reads waste less.
        let (wanted, window) = (
            self.window(max_bytes),
            self.window(max_bytes.saturating_mul(2)),
        );
        let mut ready = 0;
        while let Some(range) = state.cold.find(next) {
            ready += (range.end.position - range.position_of(next)) as usize;
            next = range.end.offset;
        }
        let is_cached = next >= state.manifest.end() || find(state, next).is_some();
        let has_room = self.store.cache.cold.available() >= 2 * window;
        if ready >= wanted || is_cached || !has_room || state.cold.reading_ahead {
            return;
        }
        state.cold.reading_ahead = true;
        let log = self.this.upgrade().expect("it is in use");
        self.store.host.spawn(async move {
            // The reader meets any error itself when it gets there.
            let _ = log.load(next, window).await;
            log.state.borrow_mut().cold.reading_ahead = false;
        });
    }

    fn window(&self, wanted: usize) -> usize {
        let most = self.store.config.read_ahead_bytes;
        wanted.clamp(most / LEAST_WINDOW, most)
    }

    /// Brings the batch that holds `offset` into memory, where it stays until the caller yields.
    async fn load(&self, offset: Offset, window: usize) -> Result<(), ReadError> {
        let _read_lock = self.read_lock().await;
        self.store.cache.shrink();
        let mut reached = None;
        while let Some(plan) = self.plan_read(offset, reached)? {
            if plan.from.offset < offset && self.load_index(plan.id).await {
                continue;
            }
            let path = self.path(plan.id.base, SegmentFile::Log);
            let scan = self.scan(&plan, self.window(window));
            match self.store.io.attempt("read", &path, scan).await {
                Some(Ok(range)) => {
                    reached = Some((plan.id.version, range.end));
                    self.keep(plan.id, range, offset);
                }
                Some(Err(damage)) => self.report_damage(plan.id, damage),
                None => {}
            }
        }
        Ok(())
    }

    /// How to get nearer to `offset`; none if it is in memory. `reached` is where the last try ended.
    fn plan_read(
        &self,
        offset: Offset,
        reached: Option<(u64, BatchBoundary)>,
    ) -> Result<Option<ReadPlan>, ReadError> {
        let state = &mut *self.state.borrow_mut();
        check_range(state, offset)?;
        if offset == state.manifest.end() {
            return Err(ReadError::OutOfRange);
        }
        if find(state, offset).is_some() {
            return Ok(None);
        }
        let segment = state.manifest.segment_mut(offset);
        let (position, end) = state.writer.readable(segment);
        let limit = match segment.damage_from(offset) {
            Some(damage) if damage.from.offset <= offset => {
                return Err(ReadError::Damaged(damage.offsets()));
            }
            Some(damage) => damage.from,
            None => BatchBoundary {
                offset: end,
                position,
                ..segment.end
            },
        };
        let id = FileId::from(&*segment);
        let indexed = segment.index.before(offset);
        let reached =
            reached.and_then(|(version, boundary)| (version == id.version).then_some(boundary));
        let from = (indexed.into_iter().chain(reached))
            .chain(segment.damage.iter().map(|damage| damage.to))
            .chain(state.cold.cursors(id.base))
            .filter(|boundary| boundary.offset <= offset)
            .max_by_key(|boundary| boundary.offset);
        let from = from.unwrap_or(BatchBoundary::first(id.base));
        Ok(Some(ReadPlan { id, from, limit }))
    }

    /// The batches where `plan` starts, or the extent of the damage there.
    pub(super) async fn scan(
        &self,
        plan: &ReadPlan,
        window: usize,
    ) -> io::Result<Result<BatchRange, Damage>> {
        let file = if_present(self.open(plan.id, OpenMode::Existing).await)?;
        let scanner = Scanner {
            file,
            segment: plan.id.base,
            limit: plan.limit.position,
            end: plan.limit.offset,
            epochs: Some(self.state.borrow().manifest.epochs.clone()),
            budget: self.store.cache.memory.clone(),
            pacer: Some(Rc::clone(&self.store.read_pacer)),
        };
        if let ScanResult::Batches(range) = scanner.read(plan.from, window).await? {
            return Ok(Ok(range));
        }
        self.load_index(plan.id).await;
        let known: Vec<_> = {
            let mut state = self.state.borrow_mut();
            let boundaries = state.manifest.segment_mut(plan.id.base).index.boundaries();
            boundaries
                .iter()
                .map(|boundary| boundary.position)
                .collect()
        };
        let resumed = scanner
            .resume(plan.from, plan.limit.offset + -1, &known)
            .await?;
        let max_timestamp = plan.limit.max_timestamp;
        let to = resumed.map_or(plan.limit, |boundary| BatchBoundary {
            max_timestamp,
            ..boundary
        });
        Ok(Err(Damage {
            from: plan.from,
            to,
        }))
    }

    /// Learns from a run that was read, and keeps it if it holds `wanted`.
    fn keep(&self, id: FileId, range: BatchRange, wanted: Offset) {
        let (store, state) = (&self.store, &mut *self.state.borrow_mut());
        store.count(|counters| counters.disk_read_bytes += range.size() as u64);
        store.note_load();
        let Some(segment) = state.manifest.unchanged(id.base, id.version) else {
            return;
        };
        if !segment.index.is_partial() {
            let unsaved = segment.index.unsaved();
            for (boundary, _) in range.headers() {
                segment
                    .index
                    .note(boundary, store.config.index_interval_bytes);
            }
            if segment.index.unsaved() > unsaved {
                self.note_change(state);
            }
        }
        if range.holds(wanted) && state.mode != Mode::Deleted {
            (store.cache).note_cold(self.this.clone(), range.first.offset, store.host.now());
            state.cold.insert(range, &store.cache.cold);
        }
    }

    pub(super) fn report_damage(&self, id: FileId, damage: Damage) {
        {
            let state = &mut *self.state.borrow_mut();
            let segment = state.manifest.unchanged(id.base, id.version);
            let Some(segment) = segment.filter(|_| state.mode != Mode::Deleted) else {
                return;
            };
            segment.add_damage(damage);
        }
        self.store.count(|counters| counters.damage_found += 1);
        self.store.checkpointer.request();
        crate::recovery::log_damage(&self.path(id.base, SegmentFile::Log), &damage);
        if let Some(observer) = self.observer() {
            observer.damaged(self.partition, damage.offsets());
        }
    }

    /// Reads a segment's index unless it is all in memory, and says whether it had to.
    pub(super) async fn load_index(&self, id: FileId) -> bool {
        let is_partial = |state: &mut State| {
            let segment = state.manifest.unchanged(id.base, id.version);
            segment.is_some_and(|segment| segment.index.is_partial())
        };
        if !is_partial(&mut self.state.borrow_mut()) {
            return false;
        }
        let path = self.path(id.base, SegmentFile::Index);
        let read = async || match INDEX_FORMAT.read(&*self.store.host.disk, &path).await {
            Err(document::ReadError::Io(_, error)) => Err(error),
            // One that is damaged, or newer, is rebuilt like one that is missing.
            other => Ok(other.ok().flatten()),
        };
        let file = self.store.io.retry("read", &path, read).await;
        if let Some(segment) = self
            .state
            .borrow_mut()
            .manifest
            .unchanged(id.base, id.version)
        {
            segment.index.load(id.version, file);
        }
        true
    }
}

fn check_range(state: &State, offset: Offset) -> Result<(), ReadError> {
    if state.mode == Mode::Deleted {
        return Err(ReadError::Deleted);
    }
    if offset < state.manifest.start || offset > state.manifest.end() {
        return Err(ReadError::OutOfRange);
    }
    Ok(())
}

#[inline]
fn find(state: &State, offset: Offset) -> Option<&BatchRange> {
    let recent = state.tail.ranges_from(offset).next();
    recent.or_else(|| state.cold.find(offset))
}

/// The number of the segment that holds `offset`, and about where in it that is.
fn estimate(state: &State, offset: Offset) -> (usize, u64) {
    let number = state.manifest.locate(offset);
    let segment = &state.manifest.segments[number];
    let position = match find(state, offset) {
        Some(range) => range.position_of(offset),
        None if offset >= segment.end.offset => segment.size(),
        None => {
            let records = (segment.end.offset - segment.base).max(1) as u128;
            let before = (offset - segment.base).max(0) as u128;
            (u128::from(segment.size()) * before / records) as u64
        }
    };
    (number, position)
}
