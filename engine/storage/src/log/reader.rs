//! Reading batches: from the tail, or else from the log's [`SegmentSource`].

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::lock::MutexGuard;
use skidway_host::{OpenMode, WriteMode};
use skidway_records::{HEADER_SIZE, Offset};
use smallvec::SmallVec;

use super::cold::ColdRanges;
use super::files::LogFiles;
use super::state::{LogState, Mode, SharedState};
use super::writer::SegmentWriter;
use crate::batch_range::BatchRange;
use crate::env::StoreEnv;
use crate::fs::if_present;
use crate::layout::SegmentFile;
use crate::manifest::{BatchBoundary, Damage, INDEX_FORMAT, Segment, SegmentId};
use crate::scan::{ScanResult, Scanner, log_damage};
use crate::segment_source::SegmentSource;

/// The smallest read from disk is the largest one divided by this.
const MIN_WINDOW_DIVISOR: usize = 32;
/// The bytes that a search through the log reads at a time.
pub(super) const SEARCH_WINDOW: usize = 256 << 10;
/// An active segment's index is saved when it has this many new entries.
const MIN_UNSAVED_ENTRIES: usize = 32;

/// Consecutive whole batches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Read {
    /// Each holds whole batches. The first batch may begin before the offset asked for.
    pub slices: SmallVec<[Bytes; 2]>,
    /// The total size of the slices.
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

/// One read from a segment.
pub(super) struct ReadPlan {
    pub(super) id: SegmentId,
    pub(super) from: BatchBoundary,
    /// The end of the segment, of what is in its file, or of what is not known to be damaged.
    pub(super) limit: BatchBoundary,
}

pub(crate) struct LogReader {
    pub(super) env: Rc<StoreEnv>,
    pub(super) state: Rc<SharedState>,
    pub(super) files: Rc<LogFiles>,
    pub(super) writer: Rc<SegmentWriter>,
    source: RefCell<Rc<dyn SegmentSource>>,
    cold: Rc<RefCell<ColdRanges>>,
    is_reading_ahead: Cell<bool>,
}

impl LogReader {
    pub(super) fn new(writer: &Rc<SegmentWriter>) -> Self {
        Self {
            env: Rc::clone(&writer.env),
            state: Rc::clone(&writer.state),
            files: Rc::clone(&writer.files),
            writer: Rc::clone(writer),
            source: RefCell::new(Rc::clone(&writer.files) as _),
            cold: Rc::default(),
            is_reading_ahead: Cell::new(false),
        }
    }

    pub(super) fn replace_source(&self, source: Rc<dyn SegmentSource>) -> Rc<dyn SegmentSource> {
        self.source.replace(source)
    }

    /// Forgets what was read from segments, because they have changed.
    pub(super) fn clear_cache(&self) {
        self.cold.take();
    }

    #[inline]
    pub(super) fn read_cached(
        self: &Rc<Self>,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<Read>, ReadError> {
        let (state, cold) = (&*self.state.borrow(), &mut *self.cold.borrow_mut());
        check_range(state, from)?;
        let below = below.min(state.manifest.end());
        let mut read = Read { end: from, ..Read::default() };
        if from >= below || max_bytes < HEADER_SIZE && !at_least_one {
            return Ok(Some(read));
        }
        let in_tail = state.tail.ranges_from(from).next();
        let mut next = in_tail.or_else(|| cold.find(from));
        if next.is_none() {
            return Ok(None);
        }
        while let Some(range) = next {
            let (left, is_first) = (max_bytes.saturating_sub(read.size), read.size == 0);
            let selected = range.select(read.end, below, left, at_least_one && is_first);
            let Some((positions, end)) = selected else {
                break;
            };
            let mut slice = range.slice(positions);
            if self.env.cache.is_pinned() {
                slice = Bytes::copy_from_slice(&slice);
            }
            (read.size, read.end) = (read.size + slice.len(), end);
            read.slices.push(slice);
            if end < range.end.offset || end >= below {
                break;
            }
            next = find(state, cold, end);
        }
        if in_tail.is_none() {
            cold.consumed(from, read.end);
            self.read_ahead(state, cold, read.end, max_bytes);
        }
        Ok(Some(read))
    }

    pub(super) async fn read(
        self: &Rc<Self>,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Read, ReadError> {
        loop {
            if let Some(read) = self.read_cached(from, below, max_bytes, at_least_one)? {
                self.env.cache.shrink();
                return Ok(read);
            }
            self.unless_failed(pin!(self.load(from, max_bytes))).await?;
        }
    }

    /// Ends a `read` from disk with an error if the store fails.
    pub(super) async fn unless_failed<T>(
        &self,
        read: impl Future<Output = Result<T, ReadError>> + Unpin,
    ) -> Result<T, ReadError> {
        self.env.unless_failed(read).await.unwrap_or(Err(ReadError::Deleted))
    }

    pub(super) fn bytes_between(&self, from: Offset, to: Offset) -> u64 {
        if from >= to {
            return 0;
        }
        let (state, cold) = (self.state.borrow(), self.cold.borrow());
        let (first, skipped) = estimate(&state, &cold, from);
        let (last, taken) = estimate(&state, &cold, to);
        let whole = state.manifest.segments.get(first..last).unwrap_or_default();
        (whole.iter().map(Segment::size).sum::<u64>() + taken).saturating_sub(skipped)
    }

    /// Calls `look` with a range that holds `offset`, which is below the end.
    pub(super) async fn with_range<T>(
        &self,
        offset: Offset,
        window: usize,
        look: impl FnOnce(&BatchRange) -> T,
    ) -> Result<T, ReadError> {
        loop {
            {
                let (state, cold) = (self.state.borrow(), self.cold.borrow());
                check_range(&state, offset)?;
                if let Some(range) = find(&state, &cold, offset) {
                    return Ok(look(range));
                }
            }
            self.load(offset, window).await?;
        }
    }

    /// One step of a search: calls `look` with a range that holds `offset`, and gives its end.
    /// If retention or a truncation has removed `offset`, it gives that back for the caller to check.
    pub(super) async fn visit(
        &self,
        offset: Offset,
        look: impl FnOnce(&BatchRange),
    ) -> Result<Offset, ReadError> {
        let visited = self.with_range(offset, SEARCH_WINDOW, |range| {
            look(range);
            range.end.offset
        });
        match visited.await {
            Err(ReadError::OutOfRange) => Ok(offset),
            result => result,
        }
    }

    /// The lock that the log holds while it reads the disk. Several logs share each.
    pub(super) async fn lock(&self) -> MutexGuard<'_, ()> {
        let locks = &self.env.read_locks;
        let number = self.writer.key.id.0 % locks.len() as u64;
        locks[number as usize].lock().await
    }

    /// Starts reading what a reader that has reached `next` will ask for.
    fn read_ahead(
        self: &Rc<Self>,
        state: &LogState,
        cold: &ColdRanges,
        mut next: Offset,
        max_bytes: usize,
    ) {
        // The next read repeats the batch in which this one ends, so larger reads waste less.
        let window = self.window(max_bytes.saturating_mul(2));
        let mut ready = 0;
        while let Some(range) = cold.find(next) {
            ready += (range.end.position - range.position_of(next)) as usize;
            next = range.end.offset;
        }
        let is_cached = next >= state.manifest.end() || find(state, cold, next).is_some();
        let has_memory = self.env.cache.room_for_reads() >= 2 * window;
        let is_due = ready < self.window(max_bytes) && !is_cached && has_memory;
        if is_due && !self.is_reading_ahead.replace(true) {
            let reader = Rc::clone(self);
            self.env.host.spawn(async move {
                // The read that needs these batches will meet the same error.
                let _ = reader.load(next, window).await;
                reader.is_reading_ahead.set(false);
            });
        }
    }

    fn window(&self, wanted: usize) -> usize {
        let most = self.env.config.read_ahead_bytes;
        wanted.clamp(most / MIN_WINDOW_DIVISOR, most)
    }

    /// Brings the batch that holds `offset` into memory, where it stays until the caller yields.
    async fn load(&self, offset: Offset, window: usize) -> Result<(), ReadError> {
        let _read_lock = self.lock().await;
        let (cache, mut reached) = (&self.env.cache, None);
        // A batch may well be larger than a small window.
        let most = self.env.config.read_ahead_bytes;
        let _permit = cache.begin_read(window.clamp(most / 2, most)).await;
        cache.shrink();
        let window = window.min(cache.room_for_reads().max(cache.share_of_cold()));
        while let Some(plan) = self.plan_read(offset, reached)? {
            if plan.from.offset < offset && self.load_index(plan.id).await {
                continue;
            }
            if let Some(range) = self.read_segment(&plan, self.window(window)).await {
                reached = Some((plan.id.version, range.end));
                self.keep(plan.id, range, offset);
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
        let (state, cold) = (&mut *self.state.borrow_mut(), self.cold.borrow());
        check_range(state, offset)?;
        if offset == state.manifest.end() {
            return Err(ReadError::OutOfRange);
        }
        if find(state, &cold, offset).is_some() {
            return Ok(None);
        }
        let segment = state.manifest.segment_mut(offset);
        let (position, end) = self.writer.readable(segment);
        let limit = match segment.damage_from(offset) {
            Some(damage) if damage.from.offset <= offset => {
                return Err(ReadError::Damaged(damage.offsets()));
            }
            Some(damage) => damage.from,
            None => BatchBoundary { offset: end, position, ..segment.end },
        };
        let (id, indexed) = (segment.id(), segment.index.before(offset));
        let reached = reached.and_then(|(version, at)| (version == id.version).then_some(at));
        let from = indexed
            .into_iter()
            .chain(reached)
            .chain(segment.damage.iter().map(|damage| damage.to))
            .chain(cold.cursors(id.base))
            .filter(|boundary| boundary.offset <= offset)
            .max_by_key(|boundary| boundary.offset);
        Ok(Some(ReadPlan { id, from: from.unwrap_or(BatchBoundary::first(id.base)), limit }))
    }

    /// The batches where `plan` starts. None if they are damaged, which it reports, or if the read
    /// must be tried again. The caller holds [`Self::lock`].
    pub(super) async fn read_segment(&self, plan: &ReadPlan, window: usize) -> Option<BatchRange> {
        let path = self.files.path(plan.id.base, SegmentFile::Log);
        let scanned = self.env.io.attempt("read", &path, self.scan(plan, window));
        let damage = match scanned.await? {
            Ok(range) => return Some(range),
            Err(damage) => damage,
        };
        self.state.borrow_mut().live_segment(plan.id)?.add_damage(damage);
        self.env.count(|counters| counters.damage_found += 1);
        self.writer.request_checkpoint();
        log_damage(&path, &damage);
        self.state.notify(|observer, id| observer.damaged(id, damage.offsets()));
        None
    }

    /// The batches where `plan` starts, or the extent of the damage there.
    async fn scan(&self, plan: &ReadPlan, window: usize) -> io::Result<Result<BatchRange, Damage>> {
        let (&ReadPlan { id, from, limit }, source) = (plan, self.source.borrow().clone());
        let scanner = Scanner {
            data: source.data(id).await?,
            segment: id.base,
            limit: limit.position,
            end: limit.offset,
            epochs: Some(self.state.borrow().manifest.epochs.clone()),
            budget: self.env.cache.read_buffers.clone(),
        };
        if let ScanResult::Batches(range) = scanner.read(from, window).await? {
            return Ok(Ok(range));
        }
        self.load_index(id).await;
        let known: Vec<_> = {
            let manifest = &mut self.state.borrow_mut().manifest;
            manifest.segment_mut(id.base).index.boundaries().iter().map(|it| it.position).collect()
        };
        let mut to = scanner.resume(from, limit.offset + -1, &known).await?.unwrap_or(limit);
        to.max_timestamp = limit.max_timestamp;
        Ok(Err(Damage { from, to }))
    }

    /// Adds a range that was read to the index, and caches it if it holds `wanted`.
    fn keep(&self, id: SegmentId, range: BatchRange, wanted: Offset) {
        let (env, state) = (&self.env, &mut *self.state.borrow_mut());
        env.count(|counters| counters.disk_read_bytes += range.size() as u64);
        if let Some(mut pool) = env.cache.read_buffers.pool() {
            pool.note_filled(env.counters.borrow().disk_read_bytes);
        }
        let Some(Segment { index, .. }) = state.manifest.unchanged(id) else {
            return;
        };
        if !index.is_partial() {
            let unsaved = index.unsaved();
            for (boundary, _) in range.headers() {
                index.note(boundary, env.config.index_interval_bytes);
            }
            if index.unsaved() > unsaved {
                self.writer.note_change();
            }
        }
        if range.holds(wanted) && state.mode != Mode::Deleted {
            let (cache, owner) = (&env.cache, Rc::downgrade(&self.cold));
            let entry = cache.note_cold(owner, range.first.offset, env.host.now());
            self.cold.borrow_mut().insert(range, entry, &cache.cold);
        }
    }

    /// Reads a segment's index unless it is all in memory, and says whether it had to.
    async fn load_index(&self, id: SegmentId) -> bool {
        let is_partial = |segment: &mut Segment| segment.index.is_partial();
        if !self.state.borrow_mut().manifest.unchanged(id).is_some_and(is_partial) {
            return false;
        }
        let source = self.source.borrow().clone();
        let path = self.files.path(id.base, SegmentFile::Index);
        let read = async || source.index(id).await;
        let file = self.env.io.retry("read", &path, read).await;
        if let Some(segment) = self.state.borrow_mut().manifest.unchanged(id) {
            // A damaged or newer index is rebuilt, like a missing one.
            segment.index.load(id.version, file.and_then(|bytes| INDEX_FORMAT.decode(bytes)));
        }
        true
    }

    /// The last boundary in a segment's index that is `within` some limit.
    pub(super) async fn last_indexed_boundary(
        &self,
        id: SegmentId,
        within: impl Fn(&BatchBoundary) -> bool,
    ) -> BatchBoundary {
        self.load_index(id).await;
        let manifest = &mut self.state.borrow_mut().manifest;
        let found = manifest.unchanged(id).and_then(|segment| {
            let indexed = segment.index.boundaries().iter().copied();
            indexed.chain([segment.end]).take_while(within).last()
        });
        found.unwrap_or(BatchBoundary::first(id.base))
    }

    /// Writes the indexes that have enough new entries. They need no flush, and they cover only
    /// what a checkpoint covers, which recovery never truncates.
    pub(crate) async fn save_indexes(&self) {
        let due: Vec<_> = {
            let manifest = &self.state.borrow().manifest;
            let last = manifest.saved.segment;
            let is_due = |it: &&Segment| {
                it.base < last && it.index.unsaved() > 0
                    || it.base == last && it.index.unsaved() >= MIN_UNSAVED_ENTRIES
            };
            manifest.segments.iter().filter(is_due).map(Segment::id).collect()
        };
        for id in due {
            let Some(_files_lock) = self.files.lock.try_lock() else {
                return;
            };
            self.load_index(id).await;
            let Some(body) = self.index_body(id) else {
                continue;
            };
            let path = self.files.path(id.base, SegmentFile::Index);
            let write = async {
                let file = self.env.host.disk.open(&path, OpenMode::Create).await?;
                file.write(0, vec![INDEX_FORMAT.encode(&body)], WriteMode::Written).await
            };
            let write = async { if_present(write.await) };
            self.env.io.unless_full(&path, write).await;
        }
    }

    fn index_body(&self, id: SegmentId) -> Option<Vec<u8>> {
        let state = &mut *self.state.borrow_mut();
        let saved = &state.manifest.saved;
        let limit = (saved.segment == id.base).then_some(saved.end.position);
        Some(state.live_segment(id)?.index.save(id.version, limit.unwrap_or(u64::MAX)))
    }
}

fn check_range(state: &LogState, offset: Offset) -> Result<(), ReadError> {
    if state.mode == Mode::Deleted {
        return Err(ReadError::Deleted);
    }
    if offset < state.manifest.start || offset > state.manifest.end() {
        return Err(ReadError::OutOfRange);
    }
    Ok(())
}

#[inline]
fn find<'a>(state: &'a LogState, cold: &'a ColdRanges, offset: Offset) -> Option<&'a BatchRange> {
    state.tail.ranges_from(offset).next().or_else(|| cold.find(offset))
}

/// The number of the segment that holds `offset`, and about where in it that is.
fn estimate(state: &LogState, cold: &ColdRanges, offset: Offset) -> (usize, u64) {
    let number = state.manifest.locate(offset);
    let segment = &state.manifest.segments[number];
    let position = match find(state, cold, offset) {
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
