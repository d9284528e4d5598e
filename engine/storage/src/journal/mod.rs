//! A shard's journal: the small appends of all its partitions, in one write and one flush.
//!
//! Each write is a *round*. One round is in flight at a time, and the next starts as soon as it
//! completes, with all that was appended meanwhile.

mod ring;
pub(crate) mod round;
pub(crate) mod sizes;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures::future::{join4, try_join_all};
use skidway_host::{File, Signal, WriteMode};

use self::ring::{JournalFile, JournalRing};
use self::round::{HEADER, JournalEntry, ROW, Round};
use self::sizes::{JournalSizes, LARGEST_FILE};
use crate::env::StoreEnv;
use crate::fs::flush_file;

/// A longer queue is split, so that its first partitions are not kept waiting for its last.
const LARGEST_ROUND: u64 = 2 << 20;
const PREALLOCATED_ENTRIES: usize = 256;
/// A journal that has had no round for this long, or at most twice as long, goes back to one file.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// The last round that is written, and the last that is flushed, each with all before it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rounds {
    pub(crate) written: u64,
    pub(crate) flushed: u64,
}

/// A round while the logs add to it.
pub(crate) struct RoundBuilder {
    round: Round,
    capacity: usize,
    wants_flush: bool,
}

impl RoundBuilder {
    pub(crate) fn number(&self) -> u64 {
        self.round.number
    }

    /// Adds all of `entries`, or none if they don't fit.
    pub(crate) fn add(
        &mut self,
        entries: impl Iterator<Item = JournalEntry>,
        wants_flush: bool,
    ) -> bool {
        let all = &mut self.round.entries;
        let before = all.len();
        all.extend(entries);
        let size: usize = all[before..].iter().map(|entry| ROW + entry.batches.len()).sum();
        if size > self.capacity {
            all.truncate(before);
            return false;
        }
        self.capacity -= size;
        self.wants_flush |= wants_flush;
        true
    }
}

/// A log, as the journal sees it.
pub(crate) trait JournalWriter {
    /// Adds the log's pending batches to a round. Gives false if they must wait for the next one.
    fn contribute(&self, round: &mut RoundBuilder) -> bool;

    /// A round with the log's entries has been written.
    fn on_round_written(&self);

    /// See [`Journal::notify_on_flush`].
    fn on_journal_flush(&self);
}

pub(crate) struct Journal<W> {
    pub(crate) salt: u64,
    ring: JournalRing,
    /// The logs that have something for the next round.
    queue: RefCell<VecDeque<Weak<W>>>,
    queued: Signal,
    /// Whether the file that is being written is to be given up for a small one.
    should_shrink: Cell<bool>,
    begun: Cell<u64>,
    done: Cell<Rounds>,
    flush_wanted: Cell<u64>,
    flush_due: Signal,
    /// The files with unflushed rounds, each with the number of its last round.
    unflushed: RefCell<VecDeque<(Rc<dyn File>, u64)>>,
    /// The logs with entries in those rounds.
    waiting: RefCell<Vec<Weak<W>>>,
}

impl<W: JournalWriter> Journal<W> {
    /// A journal of up to `total_bytes`, for logs that add up to `entry_bytes` at a time.
    pub(crate) fn new(total_bytes: u64, entry_bytes: usize, salt: u64) -> Self {
        Self {
            salt,
            ring: JournalRing::new(JournalSizes::new(total_bytes, entry_bytes)),
            queue: RefCell::default(),
            queued: Signal::default(),
            should_shrink: Cell::new(false),
            begun: Cell::new(0),
            done: Cell::default(),
            flush_wanted: Cell::new(0),
            flush_due: Signal::default(),
            unflushed: RefCell::default(),
            waiting: RefCell::default(),
        }
    }

    /// The most that one log may have pending and still be sure to fit in a round.
    pub(crate) fn largest_entry(&self) -> usize {
        // A batch is larger than a row, so the rows take less than the batches do.
        (self.ring.sizes.smallest_file().min(LARGEST_ROUND) as usize - HEADER) / 2
    }

    /// The disk space that it needs to go on, once its current file is full.
    pub(crate) fn file_bytes(&self, env: &StoreEnv) -> u64 {
        self.ring.idle_file(env)
    }

    pub(crate) fn done(&self) -> Rounds {
        self.done.get()
    }

    /// The number of the next round to begin.
    pub(crate) fn next_round(&self) -> u64 {
        self.begun.get() + 1
    }

    pub(crate) fn warm_up(&self) {
        self.ring.warm_up();
    }

    /// Asks `log` for its entries when the next round begins.
    pub(crate) fn enqueue(&self, log: Weak<W>) {
        let mut queue = self.queue.borrow_mut();
        queue.push_back(log);
        if queue.len() == 1 {
            self.queued.raise();
        }
    }

    /// Tells `log` of the next flush.
    pub(crate) fn notify_on_flush(&self, log: Weak<W>) {
        self.waiting.borrow_mut().push(log);
    }

    pub(crate) fn flush_through(&self, round: u64) {
        self.flush_wanted.set(self.flush_wanted.get().max(round));
        if self.is_flush_due() {
            self.flush_due.raise();
        }
    }

    /// Frees the rounds before `floor`, which a durable checkpoint has replaced.
    pub(crate) fn release(&self, env: &StoreEnv, floor: u64) {
        let freed = self.ring.release(floor);
        env.count(|counters| counters.journal_recycles += freed as u64);
        self.note_flushed(floor - 1);
    }

    pub(crate) fn is_half_full(&self, env: &StoreEnv) -> bool {
        self.ring.is_half_full(env)
    }

    /// Does the journal's I/O, for as long as the thread lives.
    pub(crate) async fn work(&self, env: &StoreEnv) {
        join4(
            self.write(env),
            self.flush(env),
            self.ring.supply(env),
            self.watch_for_idleness(env),
        )
        .await;
    }

    async fn watch_for_idleness(&self, env: &StoreEnv) {
        let written = || env.counters.borrow().journal_bytes;
        loop {
            let before = written();
            env.host.sleep(IDLE_TIME).await;
            self.ring.set_slow(written() - before < LARGEST_FILE);
            if written() == before && self.ring.is_busy() {
                self.should_shrink.set(true);
                self.queued.raise();
            }
        }
    }

    async fn write(&self, env: &StoreEnv) {
        let mut took = Duration::ZERO;
        loop {
            let current = self.ring.take().await;
            let began = self.ring.is_busy().then(|| env.host.now());
            if began.is_some() {
                self.ring.prepare_next(env, current.size, took);
            }
            self.fill(env, &current).await;
            took = began.map_or(Duration::ZERO, |began| env.host.now() - began);
            self.ring.retire(current.number, self.begun.get());
            if self.should_shrink.take() && self.queue.borrow().is_empty() {
                self.ring.shrink(env);
                env.drain.request();
            } else if !self.ring.is_busy() {
                self.ring.prepare_next(env, current.size, Duration::ZERO);
            }
            if self.is_half_full(env) {
                env.drain.request();
            }
        }
    }

    /// Writes rounds to `current` until the next does not fit, or until the journal should shrink.
    async fn fill(&self, env: &StoreEnv, current: &JournalFile) {
        let path = env.layout().journal(env.shard, current.number);
        let (mut position, mut flushed_to) = (0, 0);
        while position < current.size {
            self.queued.until(|| !self.queue.borrow().is_empty() || self.should_shrink.get()).await;
            if self.queue.borrow().is_empty() {
                return;
            }
            self.should_shrink.set(false);
            let (builder, logs) = self.builder(current.size - position);
            if logs.is_empty() {
                if self.queue.borrow().is_empty() {
                    continue;
                }
                return;
            }
            let mode = self.begin(&builder);
            let bytes = builder.round.encode(self.salt, &env.cache.memory);
            drop(builder);
            // Recovery decides by a file's first round whether the file is obsolete. So that
            // round must not be lost while a later one survives.
            let safe = if position == 0 { WriteMode::Flushed } else { mode };
            let write = async || current.file.write(position, vec![bytes.clone()], safe).await;
            env.io.retry("write", &path, write).await;
            position += bytes.len() as u64;
            env.count(|counters| {
                counters.journal_rounds += 1;
                counters.journal_bytes += bytes.len() as u64;
            });
            self.finish(&current.file, mode);
            if mode == WriteMode::Flushed || position - flushed_to >= env.config.flush_ahead_bytes {
                flushed_to = position;
                self.flush_through(self.begun.get());
            }
            if 2 * position > current.size && !self.ring.is_busy() {
                self.ring.prepare_next(env, current.size, Duration::ZERO);
            }
            logs.iter().for_each(|log| log.on_round_written());
        }
    }

    /// Takes from the queue what fits in `capacity`.
    fn builder(&self, capacity: u64) -> (RoundBuilder, Vec<Rc<W>>) {
        let mut queue = self.queue.borrow_mut();
        let expected = queue.len().min(PREALLOCATED_ENTRIES);
        let entries = Vec::with_capacity(expected);
        let round =
            Round { number: self.next_round(), flushed_through: self.done().flushed, entries };
        let capacity = capacity.min(LARGEST_ROUND) as usize - HEADER;
        let mut builder = RoundBuilder { round, capacity, wants_flush: false };
        let mut logs = Vec::with_capacity(expected);
        while let Some(log) = queue.front().map(Weak::upgrade) {
            let before = builder.round.entries.len();
            if log.as_ref().is_some_and(|log| !log.contribute(&mut builder)) {
                break;
            }
            logs.extend(log.filter(|_| builder.round.entries.len() > before));
            queue.pop_front();
        }
        (builder, logs)
    }

    fn begin(&self, builder: &RoundBuilder) -> WriteMode {
        self.begun.set(builder.number());
        let Rounds { written, flushed } = self.done();
        let only_marks = || builder.round.entries.iter().all(|entry| entry.batches.is_empty());
        // A flushed write does not flush the writes before it.
        if flushed == written && (builder.wants_flush || only_marks()) {
            return WriteMode::Flushed;
        }
        if builder.wants_flush {
            self.flush_through(builder.number());
        }
        WriteMode::Written
    }

    fn finish(&self, file: &Rc<dyn File>, mode: WriteMode) {
        let written = self.begun.get();
        let mut flushed = written;
        if mode == WriteMode::Written {
            flushed = self.done().flushed;
            let mut unflushed = self.unflushed.borrow_mut();
            unflushed.pop_back_if(|(last, _)| Rc::ptr_eq(last, file));
            unflushed.push_back((Rc::clone(file), written));
        }
        self.done.set(Rounds { written, flushed });
        self.flush_through(0);
    }

    fn is_flush_due(&self) -> bool {
        let Rounds { written, flushed } = self.done();
        flushed < written.min(self.flush_wanted.get())
    }

    async fn flush(&self, env: &StoreEnv) {
        let directory = env.layout().journals();
        loop {
            self.flush_due.until(|| self.is_flush_due()).await;
            let through = self.done().written;
            let files = self.unflushed.borrow().clone();
            let flush =
                async || try_join_all(files.iter().map(|(file, _)| flush_file(&**file))).await;
            env.io.retry("flush", &directory, flush).await;
            env.count(|counters| counters.flushes += 1);
            self.note_flushed(through);
        }
    }

    fn note_flushed(&self, round: u64) {
        self.done.update(|done| Rounds { flushed: done.flushed.max(round), ..done });
        self.unflushed.borrow_mut().retain(|&(_, last)| last > round);
        for log in self.waiting.take().iter().filter_map(Weak::upgrade) {
            log.on_journal_flush();
        }
    }
}
