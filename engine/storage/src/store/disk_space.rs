//! Refuses appends before the disk is full, and reserves space in case it fills anyway.
//!
//! Accepted batches must reach their segments before retention can free them, and a start must
//! replay the journal. So a *spare* file reserves as much of the disk as both could need. The first
//! write that finds no space gets one part of it, and the next start gets the other.

use std::time::Duration;

use skidway_host::{BLOCK, Instant, OpenMode, reserve};

use crate::env::StoreEnv;
use crate::fs::{flush_dir, flush_file, is_full};
use crate::log::OpenLogs;
use crate::log::writer::queues::WriteQueues;
use crate::volume::UNSTATED;

const TICK: Duration = Duration::from_millis(500);
/// A shard takes a part of the free space for this long after its last append.
const WRITING_TIME: Duration = Duration::from_secs(2);
/// The spare file shrinks after it has been twice too large for this long.
const SHRINK_DELAY: Duration = Duration::from_secs(60);
/// A log's directory, and the blocks that its next write leaves partly empty.
const BYTES_PER_LOG: u64 = 3 * BLOCK as u64;

pub(super) async fn work(env: &StoreEnv, logs: &OpenLogs, queues: &WriteQueues) {
    let mut spare =
        SpareFile { size: 0, needed_at: env.host.now(), is_wanted: env.config.reserve_bytes > 0 };
    let (mut appended, mut appended_at, mut is_writing) = (None, None, false);
    loop {
        let now = env.host.now();
        let has_appended = appended.replace(env.appended_bytes()) != appended;
        if has_appended && env.appended_bytes() > 0 {
            appended_at = Some(now);
        }
        let was_writing = is_writing;
        is_writing = appended_at.is_some_and(|at| now - at < WRITING_TIME);
        env.directory.volume().writers.update(was_writing, is_writing);

        let need = spare.need(env, logs, queues.journal.file_bytes(env));
        spare.shrink(env, &need).await;
        // An idle store leaves the disk alone.
        if has_appended || env.io.is_full() || spare.size < need.whole {
            check(env, &mut spare, &need).await;
            env.cache.drained.raise();
        }
        if !is_writing {
            // Other shards may fill the disk meanwhile, so its next append brings a check.
            env.disk_space.allowance.set(0);
        }
        if is_writing || appended == Some(env.appended_bytes()) {
            env.host.within(TICK, env.disk_space.check_wanted.next()).await;
        }
    }
}

async fn check(env: &StoreEnv, spare: &mut SpareFile, need: &SpareSize) {
    let (root, volume) = (env.layout().root(), env.directory.volume());
    let measure = async || env.host.disk.space(root).await;
    let space = env.io.retry("measure", root, measure).await.unwrap_or(UNSTATED);
    let reserve = env.reserve(space);
    let lacking = need.whole.saturating_sub(spare.size);
    let mut headroom = space.available.checked_sub(reserve + lacking);
    if lacking > 0
        && headroom.is_some()
        && !env.io.is_refused()
        && !spare.resize(env, need.whole).await
    {
        headroom = None;
    }
    if lacking > 0 && headroom.is_none() {
        // A drain makes the spare file's required size smaller, which may be enough.
        env.drain.request_if_any();
    }
    // While waiting for the drain can help, producers are slowed down and not refused.
    let can_wait = lacking > 0
        && space.available >= reserve
        && env.cache.dirty.used_here() > min_covered_bytes(env);
    env.io.set_low_space(root, headroom.is_none() && !can_wait);

    volume.note_space(space.total, headroom.unwrap_or(0));
    let share = volume.headroom_share();
    if spare.is_wanted {
        // The spare file is twice this size, and may take half of the free space.
        let most = if headroom.is_some() { (share + spare.size) as usize / 4 } else { 0 };
        let affordable = 1 << most.max(min_covered_bytes(env)).ilog2();
        env.disk_space.affordable.set(affordable);
    }
    env.disk_space.headroom.set(share);
    // Every shard may start to append before this one looks again. A check holds up no append.
    let allowance = headroom.unwrap_or(0) / 2 / env.directory.shards() as u64;
    env.disk_space.allowance.set(allowance.max(size_step(env)));
    env.disk_space.max_dirty.set(need.max_dirty);
}

/// The fewest unwritten bytes that the spare file is made for.
fn min_covered_bytes(env: &StoreEnv) -> usize {
    let share = env.directory.volume().idle_share().min(4 * env.config.chunk_bytes as u64);
    1 << share.max(4 * BLOCK as u64).ilog2()
}

/// The spare file's size is a multiple of this, since each change costs a flush.
fn size_step(env: &StoreEnv) -> u64 {
    min_covered_bytes(env) as u64 / 4
}

/// How large the spare file should be.
struct SpareSize {
    whole: u64,
    /// The part that a running store leaves to the next start.
    for_start: u64,
    /// With more unwritten bytes than this, it should be larger.
    max_dirty: usize,
}

struct SpareFile {
    size: u64,
    /// When at least half of it was last needed.
    needed_at: Instant,
    /// A store with no reserve keeps none.
    is_wanted: bool,
}

impl SpareFile {
    fn need(&self, env: &StoreEnv, logs: &OpenLogs, journal_file_bytes: u64) -> SpareSize {
        if !self.is_wanted || logs.is_empty() {
            return SpareSize { whole: 0, for_start: 0, max_dirty: usize::MAX };
        }
        // Well above the unwritten bytes, so that the file has grown before they reach its size.
        let (dirty, config) = (&env.cache.dirty, &env.config);
        let ahead = (2 * dirty.used_here()).max(min_covered_bytes(env)).next_power_of_two();
        let limit = dirty.limit().min(env.disk_space.affordable.get());
        let batches = ahead.min(limit).max(dirty.used_here()) as u64;
        let logs = BYTES_PER_LOG * env.drain.unsaved_logs() as u64;
        // Two copies, each of which may double.
        let checkpoints = 4 * env.checkpointer.full_size().max(BLOCK as u64);
        let step = size_step(env);
        let part = |bytes: u64| (bytes + logs + checkpoints).next_multiple_of(step);
        let for_start = part(batches.min(config.journal_bytes));
        SpareSize {
            whole: for_start + part(batches + journal_file_bytes),
            for_start,
            max_dirty: if ahead < limit { ahead / 2 } else { usize::MAX },
        }
    }

    async fn shrink(&mut self, env: &StoreEnv, need: &SpareSize) {
        let now = env.host.now();
        if need.whole > self.size / 2 {
            self.needed_at = now;
        }
        let is_tight = env.io.is_full() || env.directory.volume().headroom_share() < self.size;
        let keep = if env.io.is_refused() {
            need.for_start
        } else if is_tight || now - self.needed_at >= SHRINK_DELAY {
            need.whole
        } else {
            self.size
        };
        if keep < self.size {
            self.resize(env, keep).await;
        }
    }

    /// Says whether the disk had the space.
    async fn resize(&mut self, env: &StoreEnv, size: u64) -> bool {
        let (path, old) = (env.layout().spare(env.shard), self.size);
        let resize = async {
            let file = env.host.disk.open(&path, OpenMode::Create).await?;
            if size < old {
                return file.set_size(size).await;
            }
            match reserve(&*file, old, size - old).await {
                // The failed attempt may have taken all the free space.
                Err(error) if is_full(&error) => return file.set_size(old).await.and(Err(error)),
                result => result?,
            }
            flush_file(&*file).await?;
            if old == 0 {
                flush_dir(&*env.host.disk, env.layout().root()).await?;
            }
            Ok(())
        };
        let had_space = env.io.unless_full(&path, resize).await.is_some();
        if had_space {
            self.size = size;
        }
        had_space
    }
}
