//! Keeps the disk from filling, and keeps room in hand for when it fills all the same.
//!
//! What a store has accepted must reach its segments before retention can free them, and a start
//! must replay the journal. So a *spare* file holds as much of the disk as both could take. The
//! first write that finds no room is given one part, and the next start is given the other.

use std::cell::Cell;
use std::time::Duration;

use skidway_host::{BLOCK, Instant, OpenMode, Signal, Space, reserve};

use super::{flush_dir, flush_file, is_full};
use crate::Store;

const TICK: Duration = Duration::from_millis(500);
/// The spare file shrinks after it has been twice too large for this long.
const SURPLUS: Duration = Duration::from_secs(60);
/// A log's directory, and the blocks that its next write leaves part empty.
const FOR_EACH_LOG: u64 = 3 * BLOCK as u64;
/// A file is allocated ahead by at most this fraction of the headroom.
const AHEAD: u64 = 16;
/// A file system that states no size has room until it refuses a write.
const UNSTATED: Space = Space {
    total: 1 << 60,
    available: 1 << 60,
};

pub(crate) struct DiskSpace {
    /// What was free beyond the reserve at the last look, less what has been allocated since.
    headroom: Cell<u64>,
    /// The next look comes early after this many more bytes, or with this many unwritten.
    allowance: Cell<u64>,
    most_dirty: Cell<usize>,
    look_wanted: Signal,
    /// The unwritten bytes for which the disk can afford a spare file.
    affordable: Cell<usize>,
}

impl Default for DiskSpace {
    fn default() -> Self {
        Self {
            headroom: Cell::new(u64::MAX),
            allowance: Cell::new(u64::MAX),
            most_dirty: Cell::new(usize::MAX),
            look_wanted: Signal::default(),
            affordable: Cell::new(usize::MAX),
        }
    }
}

impl DiskSpace {
    #[inline]
    pub(crate) fn on_append(&self, store: &Store, bytes: usize) {
        self.allowance.update(|it| it.saturating_sub(bytes as u64));
        if self.allowance.get() == 0 || store.cache.dirty.used() > self.most_dirty.get() {
            self.look_wanted.raise();
        }
    }

    /// How much may be unwritten. It falls as the disk fills, which slows producers down and lets
    /// them have what the spare file held.
    #[inline]
    pub(crate) fn dirty_limit(&self, store: &Store) -> usize {
        store.cache.dirty.limit().min(self.affordable.get())
    }

    /// How much of `wanted` a file may be allocated ahead of its data.
    pub(crate) fn allocate_ahead(&self, wanted: u64) -> u64 {
        let granted = wanted.min(self.headroom.get() / AHEAD);
        self.headroom.update(|it| it - granted);
        granted
    }

    /// Watches the disk, for as long as the thread lives.
    pub(super) async fn work(&self, store: &Store) {
        let mut spare = SpareFile {
            size: 0,
            needed_at: store.host.now(),
            is_wanted: store.config.reserve_bytes > 0,
        };
        let mut appended = None;
        loop {
            let need = spare.need(store);
            spare.shed_surplus(store, &need).await;
            // An idle store leaves the disk alone.
            let before = appended.replace(store.counters.borrow().appended_bytes);
            if before != appended || store.io.is_full() || spare.size < need.whole {
                self.look(store, &mut spare, &need).await;
                store.cache.drained.raise();
            }
            store.host.within(TICK, self.look_wanted.next()).await;
        }
    }

    async fn look(&self, store: &Store, spare: &mut SpareFile, need: &SpareSize) {
        let root = store.layout().root();
        let measure = async || store.host.disk.space(root).await;
        let space = store.io.retry("measure", root, measure).await;
        let space = space.unwrap_or(UNSTATED);
        let reserve = store.config.reserve_bytes.min(space.total / 20);
        let lacking = need.whole.saturating_sub(spare.size);
        let mut headroom = space.available.checked_sub(reserve + lacking);
        if lacking > 0
            && headroom.is_some()
            && !store.io.is_refused()
            && !spare.resize(store, need.whole).await
        {
            headroom = None;
        }
        if lacking > 0 && headroom.is_none() {
            // That lessens the need, which may be all that is wrong.
            store.drain.request_if_any();
        }
        store.io.set_low_space(root, headroom.is_none());

        let share = headroom.unwrap_or(0) / store.directory.shards() as u64;
        if spare.is_wanted {
            // The file is twice this, and may take half of what is left.
            let most = (share + spare.size) as usize / 4;
            self.affordable
                .set(1 << most.max(least_ahead(store)).ilog2());
        }
        self.headroom.set(share);
        self.allowance
            .set((share / 2).max(store.config.chunk_bytes as u64));
        self.most_dirty.set(need.holds_until_dirty);
    }
}

/// The fewest unwritten bytes that the spare file is made for.
fn least_ahead(store: &Store) -> usize {
    4 * store.config.chunk_bytes
}

/// How large the spare file should be.
struct SpareSize {
    whole: u64,
    /// The part that a running store leaves to the next start.
    for_start: u64,
    /// With more unwritten bytes than this, it should be larger.
    holds_until_dirty: usize,
}

struct SpareFile {
    size: u64,
    /// When at least half of it was last needed.
    needed_at: Instant,
    /// A store with no reserve keeps none.
    is_wanted: bool,
}

impl SpareFile {
    fn need(&self, store: &Store) -> SpareSize {
        if !self.is_wanted || store.logs.borrow().is_empty() {
            return SpareSize {
                whole: 0,
                for_start: 0,
                holds_until_dirty: usize::MAX,
            };
        }
        // Well ahead of what is unwritten, so that the file has grown before that catches up.
        let (dirty, config) = (&store.cache.dirty, &store.config);
        let ahead = (2 * dirty.used())
            .max(least_ahead(store))
            .next_power_of_two();
        let limit = store.disk_space.dirty_limit(store);
        let batches = ahead.min(limit).max(dirty.used()) as u64;
        let logs = FOR_EACH_LOG * store.drain.unsaved_logs() as u64;
        // Two copies, each of which may double.
        let checkpoints = 4 * store.checkpointer.size() as u64;
        // Each change of size costs a flush.
        let step = config.chunk_bytes as u64;
        let part = |bytes: u64| (bytes + logs + checkpoints).next_multiple_of(step);
        let for_start = part(batches.min(config.journal_bytes));
        SpareSize {
            whole: for_start + part(batches + store.journal.file_bytes()),
            for_start,
            holds_until_dirty: if ahead < limit { ahead / 2 } else { usize::MAX },
        }
    }

    async fn shed_surplus(&mut self, store: &Store, need: &SpareSize) {
        let now = store.host.now();
        if need.whole > self.size / 2 {
            self.needed_at = now;
        }
        let is_tight = store.io.is_full() || store.disk_space.headroom.get() < self.size;
        let keep = match store.io.is_refused() {
            true => need.for_start,
            false if is_tight || now - self.needed_at >= SURPLUS => need.whole,
            false => self.size,
        };
        if keep < self.size {
            self.resize(store, keep).await;
        }
    }

    /// Says whether there was room.
    async fn resize(&mut self, store: &Store, size: u64) -> bool {
        let (path, old) = (store.layout().spare(store.shard), self.size);
        let resize = async {
            let file = store.host.disk.open(&path, OpenMode::Create).await?;
            if size < old {
                return file.set_size(size).await;
            }
            match reserve(&*file, old, size - old).await {
                // It may have taken all that there was.
                Err(error) if is_full(&error) => file.set_size(old).await.and(Err(error)),
                Err(error) => Err(error),
                Ok(()) => {
                    flush_file(&*file).await?;
                    if old == 0 {
                        flush_dir(&*store.host.disk, store.layout().root()).await?;
                    }
                    Ok(())
                }
            }
        };
        let had_space = store.io.unless_full(&path, resize).await.is_some();
        if had_space {
            self.size = size;
        }
        had_space
    }
}
