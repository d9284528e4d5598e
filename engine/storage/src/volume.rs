//! How the shards share the space of one directory's file system.
//!
//! What they keep while idle is a small fraction of it. The rest is divided among those that are
//! busy, so one busy shard among many may use as much as a node's only shard.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use skidway_host::Space;

/// Each kind of file that idle shards keep takes about the volume divided by this, in all.
const IDLE_DIVISOR: u64 = 256;
/// The journals together grow to the volume divided by this.
const JOURNALS_DIVISOR: u64 = 8;
/// A file system that states no size counts as having space until it refuses a write.
pub(crate) const UNSTATED: Space = Space { total: 1 << 60, available: 1 << 60 };

pub(crate) struct Volume {
    shards: usize,
    total: AtomicU64,
    /// What any shard last found to be free beyond the reserve.
    headroom: AtomicU64,
    /// The shards that are appending.
    pub(crate) writers: ShardCount,
    /// The shards whose journal is larger than an idle one.
    pub(crate) journals: ShardCount,
}

impl Volume {
    pub(crate) fn new(space: Space, shards: usize) -> Self {
        Self {
            shards,
            total: AtomicU64::new(space.total),
            headroom: AtomicU64::new(space.available),
            writers: ShardCount::default(),
            journals: ShardCount::default(),
        }
    }

    pub(crate) fn note_space(&self, total: u64, headroom: u64) {
        self.total.store(total, Relaxed);
        self.headroom.store(headroom, Relaxed);
    }

    /// The free space beyond the reserve, for each shard that is appending.
    pub(crate) fn headroom_share(&self) -> u64 {
        self.writers.share_of(self.headroom.load(Relaxed))
    }

    /// How large a file may be that every shard keeps, busy or not.
    pub(crate) fn idle_share(&self) -> u64 {
        self.total.load(Relaxed) / IDLE_DIVISOR / self.shards.max(1) as u64
    }

    /// How large a busy shard's journal may be.
    pub(crate) fn journal_share(&self) -> u64 {
        self.journals.share_of(self.total.load(Relaxed) / JOURNALS_DIVISOR)
    }
}

/// How many shards are in some state.
#[derive(Default)]
pub(crate) struct ShardCount(AtomicUsize);

impl ShardCount {
    /// Counts a shard that `was` in the state, or not, by whether it `is` now.
    pub(crate) fn update(&self, was: bool, is: bool) {
        if is && !was {
            self.0.fetch_add(1, Relaxed);
        } else if was && !is {
            self.0.fetch_sub(1, Relaxed);
        }
    }

    fn share_of(&self, bytes: u64) -> u64 {
        bytes / self.0.load(Relaxed).max(1) as u64
    }
}
