//! The queues in which the writers of a store's logs wait for their turn, and the tasks that serve them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::{Rc, Weak};
use std::time::Duration;

use skidway_host::{Host, Instant, Signal};

use super::SegmentWriter;
use crate::env::StoreEnv;
use crate::journal::Journal;
use crate::layout::LogId;

/// The least pause between two early flushes. A flush costs CPU time even if it finds little.
const MIN_PAUSE: Duration = Duration::from_millis(4);
/// The pause is this many times as long as the flush took. On a busy disk the early flushes so
/// become rare, until only those of `flush.ms` are left.
const PAUSE_FACTOR: u32 = 3;

pub(crate) struct WriteQueues {
    pub(crate) journal: Journal<SegmentWriter>,
    pub(super) workers: Rc<Workers>,
    pub(crate) write_behind: WriteBehind,
    pub(crate) flush_ahead: FlushAhead,
    pub(crate) flush_timers: FlushTimers,
    /// Logs that are flushed further than the journal says.
    pub(super) unmarked: RefCell<Vec<Weak<SegmentWriter>>>,
}

impl WriteQueues {
    pub(crate) fn new(journal: Journal<SegmentWriter>, workers: usize) -> Self {
        Self {
            journal,
            workers: Rc::new(Workers { idle: Cell::new(workers), queue: RefCell::default() }),
            write_behind: WriteBehind::default(),
            flush_ahead: FlushAhead::default(),
            flush_timers: FlushTimers::default(),
            unmarked: RefCell::default(),
        }
    }

    /// Has the journal record how far each log is flushed.
    pub(crate) fn request_marks(&self) {
        for writer in self.unmarked.take().iter().filter_map(Weak::upgrade) {
            writer.request_mark();
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum SegmentJob {
    Write,
    Flush,
}

/// A bounded number of tasks that write and flush segments, taking the logs in turn.
pub(super) struct Workers {
    /// How many more tasks may start.
    idle: Cell<usize>,
    queue: RefCell<VecDeque<(Weak<SegmentWriter>, SegmentJob)>>,
}

impl Workers {
    pub(super) fn submit(
        self: &Rc<Self>,
        host: &Host,
        writer: Weak<SegmentWriter>,
        job: SegmentJob,
    ) {
        self.queue.borrow_mut().push_back((writer, job));
        if self.idle.get() > 0 {
            self.idle.update(|count| count - 1);
            host.spawn(Rc::clone(self).work());
        }
    }

    async fn work(self: Rc<Self>) {
        let next = || self.queue.borrow_mut().pop_front();
        while let Some((writer, job)) = next() {
            match (writer.upgrade(), job) {
                (Some(writer), SegmentJob::Write) => writer.write_step().await,
                (Some(writer), SegmentJob::Flush) => writer.flush_step().await,
                (None, _) => {}
            }
        }
        self.idle.update(|count| count + 1);
    }
}

/// Copies a busy log's batches from the journal's memory to its segment, a little at a time.
///
/// Otherwise the next drain would write the backlogs of all logs at once, and the journal's rounds
/// would wait behind them. So would a large append, which is written after its log's backlog.
#[derive(Default)]
pub(crate) struct WriteBehind {
    queue: RefCell<VecDeque<Weak<SegmentWriter>>>,
    queued: Signal,
}

impl WriteBehind {
    pub(super) fn add(&self, writer: Weak<SegmentWriter>) {
        self.queue.borrow_mut().push_back(writer);
        self.queued.raise();
    }

    pub(crate) async fn work(&self) {
        loop {
            self.queued.until(|| !self.queue.borrow().is_empty()).await;
            let next = self.queue.borrow_mut().pop_front();
            if let Some(writer) = next.and_then(|writer| writer.upgrade()) {
                writer.write_behind().await;
            }
        }
    }
}

/// Flushes direct writes to segments early and often, before anybody asks.
///
/// A disk may serve no write while it flushes. With `flush.ms` alone, one flush would find most of
/// a second's writes in the disk's cache, and would delay every append until those are done.
#[derive(Default)]
pub(crate) struct FlushAhead {
    /// Bytes written to segments since the last flush of any segment began.
    pub(super) bytes: Cell<u64>,
    /// The log that wrote last. Flushing one file empties the disk's cache for all.
    last: RefCell<Weak<SegmentWriter>>,
    due: Signal,
}

impl FlushAhead {
    pub(super) fn on_unflushed_write(&self, writer: &Weak<SegmentWriter>, bytes: u64, limit: u64) {
        self.bytes.update(|sum| sum + bytes);
        if self.bytes.get() >= limit {
            self.last.replace(writer.clone());
            self.due.raise();
        }
    }

    pub(crate) async fn work(&self, env: &StoreEnv) {
        let (host, limit) = (&env.host, env.config.flush_ahead_bytes);
        loop {
            self.due.until(|| self.bytes.get() >= limit).await;
            self.bytes.set(0);
            let began = host.now();
            if let Some(writer) = self.last.take().upgrade() {
                writer.flush_stored().await;
            }
            let pause = (host.now() - began) * PAUSE_FACTOR;
            host.sleep(pause.max(MIN_PAUSE)).await;
        }
    }
}

/// The deadlines that `flush.ms` sets.
#[derive(Default)]
pub(crate) struct FlushTimers {
    timers: RefCell<BTreeMap<(Instant, LogId), Weak<SegmentWriter>>>,
    earlier_timer: Signal,
}

impl FlushTimers {
    pub(super) fn set(&self, deadline: Instant, id: LogId, writer: Weak<SegmentWriter>) {
        if deadline < self.next() {
            self.earlier_timer.raise();
        }
        self.timers.borrow_mut().insert((deadline, id), writer);
    }

    pub(super) fn cancel(&self, deadline: Instant, id: LogId) {
        self.timers.borrow_mut().remove(&(deadline, id));
    }

    fn next(&self) -> Instant {
        self.timers.borrow().keys().next().map_or(Instant::NEVER, |&(at, _)| at)
    }

    pub(crate) async fn work(&self, host: &Host) {
        loop {
            let earlier = self.earlier_timer.next();
            host.before(self.next(), earlier).await;
            let now = host.now();
            while self.next() <= now {
                let timer = self.timers.borrow_mut().pop_first();
                if let Some(writer) = timer.and_then(|(_, writer)| writer.upgrade()) {
                    writer.request_flush();
                }
            }
        }
    }
}
