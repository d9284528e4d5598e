//! One partition's log.

mod aborted;
mod append;
mod cold;
mod compact;
mod cut;
mod producer_transfer;
mod progress;
mod read;
mod repair;
mod repair_read;
mod route;
mod search;
mod set_aside;
mod spill;
mod tail;
mod transactions;
mod upkeep;
mod write;

use std::cell::RefCell;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::{Rc, Weak};

use futures::lock::Mutex;
use skidway_host::{Instant, Signal};
use skidway_records::{LeaderEpoch, Offset, PartitionId, ProducerId};

pub use self::append::{AppendError, Appended};
pub use self::producer_transfer::{ProducerCursor, ProducerPage, StagedProducers};
pub use self::read::{Read, ReadError};
pub use self::repair::{Lender, Loan, RepairError};
use crate::layout::{LogId, SegmentFile};
use crate::manifest::{LogManifest, Segment};
use crate::store::CheckpointId;
use crate::{LogConfig, Store};

/// Hears what happens to a log. It is called from the store's own tasks with nothing borrowed, so
/// it may use any log, but never from inside one of a log's synchronous methods.
pub trait Observer {
    /// [`Log::written`], [`Log::flushed`] or, by retention, [`Log::start`] has risen.
    fn progressed(&self, partition: PartitionId);

    /// A read found that the batches at `offsets` are damaged. See [`Log::repair`].
    fn damaged(&self, partition: PartitionId, offsets: Range<Offset>);
}

/// A partition's batches, at offsets without a gap.
///
/// `start() <= end()`, and `flushed() <= written() <= end()`. Run each asynchronous method that
/// changes the log to completion: a dropped one leaves it refusing appends.
pub struct Log {
    store: Rc<Store>,
    this: Weak<Self>,
    id: LogId,
    partition: PartitionId,
    directory: PathBuf,
    observer: RefCell<Weak<dyn Observer>>,
    state: RefCell<State>,
    /// Raised when a write or a flush of a segment ends.
    stepped: Signal,
    /// Held while files are cut, replaced or removed.
    files_lock: Mutex<()>,
}

/// Whether a log takes appends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Open,
    /// Being truncated or reset.
    Truncating,
    Closed,
    Deleted,
}

/// Which of the store's lists the log is on, so that it joins each only once.
#[derive(Default)]
struct Listed {
    journal: bool,
    journal_flush: bool,
    mark: bool,
    drain: bool,
    write_behind: bool,
    flush_timer: Option<Instant>,
}

struct State {
    manifest: LogManifest,
    config: LogConfig,
    mode: Mode,
    tail: tail::Tail,
    cold: cold::ColdRanges,
    progress: progress::Progress,
    writer: write::Writer,
    listed: Listed,
    mark_wanted: bool,
    /// Nothing is written before this checkpoint is durable. So recovery knows every log and every
    /// leader epoch that it can meet, and can tell a flipped epoch, which no CRC covers.
    gate: CheckpointId,
    /// Counts the times that the end went back.
    truncations: u64,
    /// Counts the times that its transactions were read again.
    rereads: u64,
    rereading: bool,
    /// Count the times that compaction replaced segments, and that a repair began.
    rewrites: u64,
    repairs: u64,
    /// Counts the snapshots that drains took, and numbers the one that is saved.
    snapshots_taken: u64,
    snapshot_saved: u64,
    spill: spill::SpillWork,
    /// Segments that are out of the log, but whose files remain.
    expired: Vec<Segment>,
}

impl State {
    /// Whether what the log held after so many `truncations` may never reach the disk.
    fn has_lost(&self, truncations: u64) -> bool {
        self.truncations != truncations || self.mode == Mode::Deleted
    }
}

impl Log {
    pub(crate) fn new(
        store: &Rc<Store>,
        manifest: LogManifest,
        config: LogConfig,
        observer: Weak<dyn Observer>,
    ) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            store: Rc::clone(store),
            this: this.clone(),
            id: manifest.name.id,
            partition: manifest.name.partition,
            directory: store.layout().log(&manifest.name),
            observer: RefCell::new(observer),
            stepped: Signal::default(),
            files_lock: Mutex::new(()),
            state: RefCell::new(State {
                config,
                mode: Mode::Open,
                tail: tail::Tail::default(),
                cold: cold::ColdRanges::default(),
                progress: progress::Progress::at(manifest.end()),
                writer: write::Writer::at(manifest.active()),
                listed: Listed::default(),
                mark_wanted: false,
                gate: store.checkpointer.request_for(this.clone()),
                truncations: 0,
                rereads: 0,
                rereading: false,
                rewrites: 0,
                repairs: 0,
                snapshots_taken: 0,
                snapshot_saved: 0,
                spill: spill::SpillWork::default(),
                expired: Vec::new(),
                manifest,
            }),
        })
    }

    /// Whose log it is.
    pub fn partition(&self) -> PartitionId {
        self.partition
    }

    /// The first offset that may be read. It can lie inside a batch.
    #[inline]
    pub fn start(&self) -> Offset {
        self.state.borrow().manifest.start
    }

    /// The offset that the next record gets.
    #[inline]
    pub fn end(&self) -> Offset {
        self.state.borrow().manifest.end()
    }

    /// The end of what outlives the process. A transaction's batches count only once flushed.
    #[inline]
    pub fn written(&self) -> Offset {
        self.state.borrow().progress.counts_as_written()
    }

    /// The end of what outlives a loss of power.
    #[inline]
    pub fn flushed(&self) -> Offset {
        self.state.borrow().progress.flushed
    }

    /// The last high watermark that was set. After a restart it may be an earlier one.
    pub fn high_watermark(&self) -> Offset {
        self.state.borrow().manifest.committed()
    }

    /// Lets retention and compaction work up to `offset`. Only a truncation lowers it.
    #[inline]
    pub fn set_high_watermark(&self, offset: Offset) {
        let state = &mut *self.state.borrow_mut();
        let offset = offset.min(state.manifest.end());
        if state.manifest.high_watermark < offset {
            state.manifest.high_watermark = offset;
            state.manifest.transactions.decide(offset);
            self.note_change(state);
        }
    }

    /// The offset before which compaction, here or on a leader, may have removed tombstones or
    /// markers.
    pub fn purged_below(&self) -> Offset {
        self.state.borrow().manifest.cleaned.purged_below
    }

    /// Raises [`Log::purged_below`] to the leader's. It is durable before any later append is.
    pub fn set_purged_below(&self, offset: Offset) {
        let (is_empty, end) = (self.start() == self.end(), self.end());
        let state = &mut *self.state.borrow_mut();
        if state.manifest.cleaned.purged_below < offset {
            state.manifest.cleaned.purged_below = offset;
            // Only an empty log may follow on from below it. What was open there has since been
            // decided, and its marker may be gone.
            if is_empty && end < offset {
                state.manifest.transactions.replace(Default::default());
            }
            self.wait_for_checkpoint(state);
        }
    }

    /// Keeps compaction from removing the tombstones and markers at `offset` and later, for a follower
    /// that has yet to copy them. What a running pass has already sifted may still go.
    pub fn keep_tombstones_from(&self, offset: Option<Offset>) {
        self.state.borrow_mut().manifest.cleaned.held_from = offset;
    }

    /// Replaces the settings. They apply from the next append or retention check.
    pub fn set_config(&self, config: LogConfig) {
        self.state.borrow_mut().config = config;
    }

    /// The bytes of its segments.
    pub fn size(&self) -> u64 {
        self.state.borrow().manifest.size()
    }

    /// Whether the log knows which sequence this producer must send next.
    pub fn knows_producer(&self, id: ProducerId) -> bool {
        self.state.borrow().manifest.producers.knows(id)
    }

    /// Starts `epoch` at the end, so that it exists without a write. An older one is ignored.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) {
        let state = &mut *self.state.borrow_mut();
        if state.manifest.epochs.last() < Some(epoch) {
            self.enter_epoch(state, epoch);
        }
    }

    /// Each leader epoch with its first offset, in order. The first may begin before the start.
    pub fn epochs(&self) -> impl Iterator<Item = (LeaderEpoch, Offset)> + use<> {
        Vec::from(self.state.borrow().manifest.epochs.entries()).into_iter()
    }

    /// The latest leader epoch, even if it has no records.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().manifest.epochs.last()
    }

    /// The answer to OffsetForLeaderEpoch: the latest epoch up to `epoch`, and its end. If all
    /// known epochs are later, it is `epoch` and the start. None if all are earlier.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let manifest = &self.state.borrow().manifest;
        let (epoch, end) = manifest.epochs.end_of(epoch, manifest.end())?;
        Some((epoch, end.max(manifest.start)))
    }

    /// The epoch of the record at `offset`, or from the end on, the last epoch.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().manifest.epochs.at(offset)
    }

    /// The ranges known to be damaged, in order. They are remembered across restarts.
    pub fn damage(&self) -> Vec<Range<Offset>> {
        let manifest = &self.state.borrow().manifest;
        let ranges = manifest.damage().map(|damage| damage.offsets());
        ranges.collect()
    }

    pub(crate) fn set_observer(&self, observer: Weak<dyn Observer>) {
        self.observer.replace(observer);
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        self.state.borrow().manifest.encode(out);
    }

    fn path(&self, base: Offset, kind: SegmentFile) -> PathBuf {
        self.directory.join(kind.name(base))
    }

    fn observer(&self) -> Option<Rc<dyn Observer>> {
        self.observer.borrow().upgrade()
    }

    fn report_progress(&self) {
        if let Some(observer) = self.observer() {
            observer.progressed(self.partition);
        }
    }

    fn new_version(&self) -> u64 {
        self.store.host.system.random()
    }

    /// Has the next drain take a snapshot of the log.
    #[inline]
    fn note_change(&self, state: &mut State) {
        if !std::mem::replace(&mut state.listed.drain, true) {
            self.store.drain.add(self.this.clone());
        }
    }

    #[inline]
    fn enter_epoch(&self, state: &mut State, epoch: LeaderEpoch) {
        let end = state.manifest.end();
        if state.manifest.epochs.begin(epoch, end) {
            self.wait_for_checkpoint(state);
        }
    }

    fn wait_for_checkpoint(&self, state: &mut State) {
        state.gate = self.store.checkpointer.request_for(self.this.clone());
    }
}
