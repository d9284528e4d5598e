//! The journal's files: written once with zeros, then recycled.
//!
//! Overwriting blocks that exist changes no metadata, so a flushed write costs one trip to the device.
//! The files grow in size and number while the journal is busy. An idle one keeps one small file.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::{Chunk, File, OpenMode, Signal, WriteMode};

use super::sizes::JournalSizes;
use crate::blocks::block_start;
use crate::env::StoreEnv;
use crate::fs::{flush_dir, flush_file};

/// Zeros are written and flushed in pieces this size, so that a round never queues behind many of them.
const ZEROS: u64 = 512 << 10;
/// A file that fills faster than this is followed by one twice as large, and a slower one by one half
/// as large.
const FILL_TIME: Duration = Duration::from_secs(30);

/// A file that is ready for rounds.
pub(super) struct JournalFile {
    pub(super) number: usize,
    pub(super) size: u64,
    pub(super) file: Rc<dyn File>,
}

pub(super) struct JournalRing {
    pub(super) sizes: JournalSizes,
    files: RefCell<Files>,
    changed: Signal,
}

#[derive(Default)]
struct Files {
    /// The size of every file, by its number.
    all: BTreeMap<usize, u64>,
    free: BTreeSet<usize>,
    /// Full files, with the last round in each.
    full: VecDeque<(usize, u64)>,
    ready: Option<JournalFile>,
    /// The size of the next file, if one is to be made ready. A shard without partitions needs none.
    wanted: Option<u64>,
    /// Whether the journal is counted among those that share the volume.
    is_busy: bool,
    /// Whether it is written so slowly that one free file is enough.
    is_slow: bool,
    has_started: bool,
}

impl Files {
    fn size(&self) -> u64 {
        self.all.values().sum()
    }
}

impl JournalRing {
    pub(super) fn new(sizes: JournalSizes) -> Self {
        Self { sizes, files: RefCell::default(), changed: Signal::default() }
    }

    /// The size of the only file of an idle journal.
    pub(super) fn idle_file(&self, env: &StoreEnv) -> u64 {
        self.sizes.idle_file(env.directory.volume().idle_share())
    }

    fn limit(&self, env: &StoreEnv) -> u64 {
        self.sizes.limit(env.directory.volume().journal_share())
    }

    /// Has the first file made ready.
    pub(super) fn warm_up(&self) {
        if !std::mem::replace(&mut self.files.borrow_mut().has_started, true) {
            self.want(0);
        }
    }

    /// Has a file made ready to follow one of `size` bytes. The last full file `took` so long to
    /// fill.
    pub(super) fn prepare_next(&self, env: &StoreEnv, size: u64, took: Duration) {
        self.set_busy(env, true);
        self.want(if took < FILL_TIME { 2 * size } else { size / 2 });
    }

    fn want(&self, size: u64) {
        self.files.borrow_mut().wanted = Some(size);
        self.changed.raise();
    }

    /// Whether the journal has needed more than one file since it was last idle.
    pub(super) fn is_busy(&self) -> bool {
        self.files.borrow().is_busy
    }

    fn set_busy(&self, env: &StoreEnv, is_busy: bool) {
        let was_busy = std::mem::replace(&mut self.files.borrow_mut().is_busy, is_busy);
        env.directory.volume().journals.update(was_busy, is_busy);
    }

    pub(super) fn set_slow(&self, is_slow: bool) {
        self.files.borrow_mut().is_slow = is_slow;
        self.changed.raise();
    }

    /// Goes back to one small file. The others are removed once a drain has freed them.
    pub(super) fn shrink(&self, env: &StoreEnv) {
        self.set_busy(env, false);
        {
            let files = &mut *self.files.borrow_mut();
            files.free.extend(files.ready.take().map(|ready| ready.number));
        }
        self.want(0);
    }

    /// The next file. It waits if the ring is full, which slows small appends to the pace of draining.
    pub(super) async fn take(&self) -> JournalFile {
        self.changed.until(|| self.files.borrow().ready.is_some()).await;
        self.files.borrow_mut().ready.take().expect("it was just there")
    }

    /// Takes back a file that gets no more rounds.
    pub(super) fn retire(&self, number: usize, last_round: u64) {
        let files = &mut *self.files.borrow_mut();
        files.full.push_back((number, last_round));
        files.is_slow = false;
    }

    pub(super) fn is_half_full(&self, env: &StoreEnv) -> bool {
        let files = self.files.borrow();
        let full: u64 = files.full.iter().map(|(number, _)| files.all[number]).sum();
        2 * full >= self.limit(env)
    }

    /// Frees the files that hold only rounds before `floor`, and counts them.
    pub(super) fn release(&self, floor: u64) -> usize {
        let files = &mut *self.files.borrow_mut();
        let before = files.full.len();
        while let Some((number, _)) = files.full.pop_front_if(|&mut (_, last)| last < floor) {
            files.free.insert(number);
        }
        self.changed.raise();
        before - files.full.len()
    }

    /// Makes files ready and removes those that are not needed, for as long as the thread lives.
    pub(super) async fn supply(&self, env: &StoreEnv) {
        loop {
            let changed = self.changed.next();
            if let Some((number, size)) = self.next_file(env) {
                self.make_ready(env, number, size).await;
            } else if let Some(number) = self.take_surplus(env) {
                env.remove_file(&env.layout().journal(env.shard, number)).await;
            } else {
                changed.await;
            }
        }
    }

    /// The number and the size of the file to make ready now, if any.
    fn next_file(&self, env: &StoreEnv) -> Option<(usize, u64)> {
        let (files, limit) = (self.files.borrow(), self.limit(env));
        let wanted = files.wanted.filter(|_| files.ready.is_none())?;
        let unused = || (0..).find(|number| !files.all.contains_key(number));
        let number = files.free.first().copied().or_else(unused)?;
        let old = files.all.get(&number).copied().unwrap_or(0);
        // Zeros are not written again for a short lull, nor beyond what the disk can spare.
        let wanted = if files.is_busy { wanted.max(old) } else { wanted };
        let affordable = old + env.disk_space.largest_allocation() * u64::from(!env.io.is_full());
        let size = self.sizes.file_within(wanted.min(affordable).max(self.idle_file(env)), limit);
        if old > 0 {
            return Some((number, size.min(old + block_start(limit.saturating_sub(files.size())))));
        }
        if files.size() + size > limit && !files.full.is_empty() {
            env.drain.request();
            return None;
        }
        Some((number, size))
    }

    /// Takes a free file out of a ring that has more than it should.
    fn take_surplus(&self, env: &StoreEnv) -> Option<usize> {
        let files = &mut *self.files.borrow_mut();
        let is_too_large = !files.is_busy
            || files.is_slow && files.free.len() > 1
            || files.size() > self.limit(env);
        let number = is_too_large.then(|| files.free.pop_last())??;
        files.all.remove(&number);
        Some(number)
    }

    async fn make_ready(&self, env: &StoreEnv, number: usize, size: u64) {
        let path = env.layout().journal(env.shard, number);
        let (wanted, old) = {
            let files = self.files.borrow();
            (files.wanted, files.all.get(&number).copied())
        };
        let prepared = prepare(env, &path, size, old == Some(size));
        let Some(file) = env.io.attempt("prepare", &path, prepared).await else {
            return;
        };
        let files = &mut *self.files.borrow_mut();
        files.all.insert(number, size);
        if files.wanted == wanted || files.is_busy {
            files.free.remove(&number);
            (files.ready, files.wanted) = (Some(JournalFile { number, size, file }), None);
            self.changed.raise();
        } else {
            // The journal has become idle meanwhile.
            files.free.insert(number);
        }
    }
}

/// Opens a file, and gives it `size` bytes that are all on the disk unless it `has_them` already.
async fn prepare(
    env: &StoreEnv,
    path: &Path,
    size: u64,
    has_them: bool,
) -> io::Result<Rc<dyn File>> {
    let disk = &*env.host.disk;
    let file = disk.open(path, OpenMode::Create).await?;
    if has_them {
        return Ok(file);
    }
    let old = block_start(file.size().await?);
    if old > size {
        file.set_size(size).await?;
    }
    if old < size {
        let mut zeros = Chunk::new(ZEROS.min(size - old) as usize, &env.cache.memory);
        zeros.extend_with_zeros(ZEROS.min(size - old) as usize);
        for position in (old..size).step_by(zeros.len()) {
            let len = ZEROS.min(size - position) as usize;
            file.write(position, vec![zeros.slice(0..len)], WriteMode::Flushed).await?;
        }
    }
    flush_file(&*file).await?;
    flush_dir(disk, &env.layout().journals()).await?;
    Ok(file)
}
