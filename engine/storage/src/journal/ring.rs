//! The journal's files: written once with zeros, then recycled.
//!
//! Overwriting blocks that exist changes no metadata, so a flushed write costs one trip to the device.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::rc::Rc;

use skidway_host::{BLOCK, Chunk, File, OpenMode, Signal, WriteMode};

use crate::env::StoreEnv;
use crate::fs::{flush_dir, flush_file};

const LARGEST_FILE: u64 = 8 << 20;
const SMALLEST_FILE: u64 = 2 * BLOCK as u64;
const FEWEST_FILES: u64 = 4;
/// Zeros are written and flushed in pieces this size, so that a round never queues behind many of them.
const ZEROS: u64 = 512 << 10;

/// A file that is ready for rounds.
pub(super) struct JournalFile {
    pub(super) number: usize,
    pub(super) file: Rc<dyn File>,
}

pub(super) struct JournalRing {
    pub(super) file_bytes: u64,
    count: usize,
    files: RefCell<Files>,
    changed: Signal,
}

#[derive(Default)]
struct Files {
    free: BTreeSet<usize>,
    /// Full files, with the last round in each.
    full: VecDeque<(usize, u64)>,
    spare: Option<JournalFile>,
    /// A shard without partitions needs no journal.
    wanted: bool,
}

impl JournalRing {
    pub(super) fn new(total_bytes: u64) -> Self {
        let file_bytes = (total_bytes / FEWEST_FILES).clamp(SMALLEST_FILE, LARGEST_FILE);
        let file_bytes = file_bytes.next_multiple_of(BLOCK as u64);
        let count = (total_bytes / file_bytes).max(FEWEST_FILES) as usize;
        let files = RefCell::new(Files { free: (0..count).collect(), ..Files::default() });
        Self { file_bytes, count, files, changed: Signal::default() }
    }

    /// Starts keeping a file ready.
    pub(super) fn warm_up(&self) {
        if !std::mem::replace(&mut self.files.borrow_mut().wanted, true) {
            self.changed.raise();
        }
    }

    /// The next file. It waits if the ring is full, which slows small appends to the pace of draining.
    pub(super) async fn take(&self) -> JournalFile {
        self.changed.until(|| self.files.borrow().spare.is_some()).await;
        self.changed.raise();
        self.files.borrow_mut().spare.take().expect("it was just there")
    }

    /// Takes back a full file.
    pub(super) fn retire(&self, number: usize, last_round: u64) {
        self.files.borrow_mut().full.push_back((number, last_round));
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.files.borrow().full.len() * 2 >= self.count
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

    /// Keeps one file ready, for as long as the thread lives.
    pub(super) async fn supply(&self, env: &StoreEnv) {
        let mut formatted = BTreeSet::new();
        loop {
            let is_due = || {
                let files = self.files.borrow();
                files.wanted && files.spare.is_none() && !files.free.is_empty()
            };
            self.changed.until(is_due).await;
            let number = *self.files.borrow().free.first().expect("one is free");
            let path = env.layout().journal(env.shard, number);
            let prepared = self.prepare(env, &path, formatted.contains(&number));
            if let Some(file) = env.io.attempt("prepare", &path, prepared).await {
                formatted.insert(number);
                let mut files = self.files.borrow_mut();
                files.free.remove(&number);
                files.spare = Some(JournalFile { number, file });
                self.changed.raise();
            }
        }
    }

    async fn prepare(
        &self,
        env: &StoreEnv,
        path: &Path,
        formatted: bool,
    ) -> io::Result<Rc<dyn File>> {
        let disk = &*env.host.disk;
        let file = disk.open(path, OpenMode::Create).await?;
        if formatted {
            return Ok(file);
        }
        let mut zeros = Chunk::new(ZEROS.min(self.file_bytes) as usize, &env.cache.memory);
        zeros.extend_with_zeros(zeros.capacity());
        let size = crate::blocks::block_start(file.size().await?);
        for position in (size..self.file_bytes).step_by(zeros.len()) {
            let len = ZEROS.min(self.file_bytes - position) as usize;
            file.write(position, vec![zeros.slice(0..len)], WriteMode::Flushed).await?;
        }
        flush_file(&*file).await?;
        flush_dir(disk, &env.layout().journals()).await?;
        Ok(file)
    }
}
