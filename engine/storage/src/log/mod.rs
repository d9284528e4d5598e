//! One partition's log. [`Log`] is a handle on these parts, each of which uses only those above it:
//!
//! | Part | Owns |
//! |---|---|
//! | `LogState` | The manifest and the tail: which batches the log holds |
//! | `LogFiles` | The directory, and the lock for changing its files |
//! | `SegmentWriter` | How far the log is written and flushed, by journal and by segment |
//! | `LogReader` | The source of segments, and the batches read from it |
//! | `LogTransactions` | The files of aborted transactions |
//! | `ProducerSpill` | The files of idle producers, and the appends that wait for them |
//! | `Retention` | The segments that have expired |
//! | `SegmentRewriter` | Replacing sealed segments |
//!
//! An operation that keeps nothing between calls borrows the parts that it needs: `Appender`,
//! `TimeSearch`, `Compactor`, `Truncation`, `Repair` and `RepairReader`.

mod append;
mod cleaner;
mod cold;
mod files;
mod future;
mod open_logs;
mod producer_transfer;
mod reader;
pub(crate) mod release;
mod repair;
mod search;
mod set_aside;
mod spill;
mod state;
mod tail;
mod transactions;
mod truncate;
pub(crate) mod unlinked_file;
pub(crate) mod writer;

use std::cell::Cell;
use std::ops::Range;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use futures::lock::Mutex;
use skidway_records::{
    Batches, LeaderEpoch, Offset, PartitionId, ProducerId, RecordTime, Timestamp, ValidBatch,
};

use self::append::Appender;
pub(crate) use self::cleaner::retention::Expiry;
use self::cleaner::{compactor::Compactor, retention::Retention, rewriter::SegmentRewriter};
use self::files::LogFiles;
pub use self::future::{CopyError, CopyProgress, FutureLog};
pub(crate) use self::open_logs::OpenLogs;
pub use self::producer_transfer::{ProducerCursor, ProducerPage, StagedProducers};
use self::reader::LogReader;
pub use self::reader::{Read, ReadError};
pub use self::release::{FrozenLog, ReleaseError};
use self::repair::{Repair, read::RepairReader};
pub use self::repair::{RepairBatches, RepairError, RepairSource};
use self::search::TimeSearch;
use self::spill::ProducerSpill;
pub use self::state::Observer;
use self::state::{Mode, SharedState};
use self::transactions::LogTransactions;
use self::truncate::Truncation;
use self::writer::{SegmentWriter, queues::WriteQueues};
use crate::append_result::{AppendError, Appended};
use crate::checkpoint::Record;
use crate::config::LogConfig;
use crate::env::StoreEnv;
use crate::layout::LogKey;
use crate::manifest::{AbortedTxn, OpenTransaction, ProducerState};
use crate::replica_locations::LogRef;
use crate::segment_source::SegmentSource;
use crate::unopened_log::UnopenedLog;

/// A partition's batches, at offsets without a gap.
///
/// `start() <= end()`, and `flushed() <= written() <= end()`. Run each asynchronous method that
/// changes the log to completion: if its future is dropped, the log goes on refusing appends.
pub struct Log {
    key: LogKey,
    /// How often it has moved between shards in this run.
    moves: u64,
    /// The size of its last record in this shard's checkpoint.
    record_len: Cell<usize>,
    env: Rc<StoreEnv>,
    open_logs: Weak<OpenLogs>,
    state: Rc<SharedState>,
    files: Rc<LogFiles>,
    pub(crate) writer: Rc<SegmentWriter>,
    pub(crate) reader: Rc<LogReader>,
    pub(crate) transactions: Rc<LogTransactions>,
    pub(crate) spill: Rc<ProducerSpill>,
    pub(crate) retention: Retention,
    rewriter: SegmentRewriter,
}

impl Log {
    /// Adds a log to `open_logs`.
    pub(crate) fn open(
        env: &Rc<StoreEnv>,
        queues: &Rc<WriteQueues>,
        open_logs: &Rc<OpenLogs>,
        UnopenedLog { mut manifest, handoff }: UnopenedLog,
        config: LogConfig,
        observer: Weak<dyn Observer>,
    ) -> Rc<Self> {
        // This journal may hold entries from an earlier stay on the shard.
        manifest.journal_floor = queues.journal.next_round();
        let moves = handoff.as_ref().map_or(0, |handoff| handoff.moves);
        let files = Rc::new(LogFiles {
            env: Rc::clone(env),
            directory: env.layout().log(&manifest.name),
            lock: Mutex::new(()),
        });
        let state = Rc::new(SharedState::new(manifest, config, observer));
        let writer = SegmentWriter::new(&state, &files, queues);
        let reader = Rc::new(LogReader::new(&writer));
        let transactions = Rc::new(LogTransactions::new(&reader, moves));
        let log = Rc::new(Self {
            key: writer.key,
            moves,
            record_len: Cell::new(0),
            env: Rc::clone(env),
            open_logs: Rc::downgrade(open_logs),
            spill: Rc::new(ProducerSpill::new(&reader)),
            retention: Retention::new(&writer),
            rewriter: SegmentRewriter::new(&reader, &transactions),
            state,
            files,
            writer,
            reader,
            transactions,
        });
        open_logs.insert(&log);
        if let Some(handoff) = handoff {
            env.checkpointer.confirm(handoff.adoption);
            log.retention.add_expired(handoff.expired_segments);
            // The drain that the old shard owed it saves its indexes and removes those segments.
            log.writer.note_change();
        }
        log
    }

    /// The partition that the log belongs to.
    pub fn partition(&self) -> PartitionId {
        self.key.partition
    }

    /// What the roster calls it.
    pub fn reference(&self) -> LogRef {
        LogRef::new(&self.env.directory, self.key)
    }

    /// Puts all of it into flushed segments. Until the result is dropped, it refuses appends and its
    /// files do not change. Reads go on.
    pub async fn freeze(&self) -> Result<FrozenLog<'_>, ReleaseError> {
        release::freeze(self).await
    }

    /// The first offset that may be read. It can lie inside a batch.
    #[inline]
    pub fn start(&self) -> Offset {
        self.state.start()
    }

    /// The offset that the next record gets.
    #[inline]
    pub fn end(&self) -> Offset {
        self.state.end()
    }

    /// The end of what survives a crash of the process. A transaction's batches count only once flushed.
    #[inline]
    pub fn written(&self) -> Offset {
        self.writer.written()
    }

    /// The end of what survives a loss of power.
    #[inline]
    pub fn flushed(&self) -> Offset {
        self.writer.flushed()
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
            self.writer.note_change();
        }
    }

    /// The offset before which compaction, here or on a leader, may have removed tombstones or
    /// markers.
    pub fn purged_below(&self) -> Offset {
        self.state.purged_below()
    }

    /// Raises [`Log::purged_below`] to the leader's. It is durable before any later append is.
    pub fn set_purged_below(&self, offset: Offset) {
        let (is_empty, end) = (self.start() == self.end(), self.end());
        let state = &mut *self.state.borrow_mut();
        if state.manifest.cleaned.purged_below < offset {
            state.manifest.cleaned.purged_below = offset;
            // Only an empty log may go on from below that offset. Its open transactions have been
            // decided since, and their markers may be gone.
            if is_empty && end < offset {
                state.manifest.transactions.replace(Default::default());
            }
            self.writer.wait_for_checkpoint();
        }
    }

    /// Keeps compaction from removing the tombstones and markers at `offset` and later, for a follower
    /// that has yet to copy them. A pass under way may still remove those it has already filtered.
    pub fn keep_tombstones_from(&self, offset: Option<Offset>) {
        self.state.borrow_mut().manifest.cleaned.held_from = offset;
    }

    /// Replaces the settings. They apply from the next append or retention check.
    pub fn set_config(&self, config: LogConfig) {
        self.state.borrow_mut().set_config(config);
        let is_open = self.state.borrow().mode != Mode::Deleted;
        if let Some(logs) = self.open_logs.upgrade().filter(|_| is_open) {
            logs.note_config(self);
        }
    }

    /// The total size of its segments.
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
            self.writer.enter_epoch(&mut state.manifest, epoch);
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
        self.state.borrow().manifest.damage().map(|damage| damage.offsets()).collect()
    }

    /// The offset before which every transaction is decided. It lies between the start and the
    /// high watermark.
    pub fn last_stable_offset(&self) -> Offset {
        self.state.last_stable_offset()
    }

    /// The transaction of `producer` that has records here and no marker.
    pub fn open_transaction(&self, producer: ProducerId) -> Option<OpenTransaction> {
        self.state.borrow().manifest.transactions.open(producer)
    }

    /// Whether damage keeps the log from knowing which transactions are open.
    pub fn has_uncertain_transactions(&self) -> bool {
        self.state.borrow().manifest.transactions.uncertainty().is_some()
    }

    /// The state of one producer.
    pub fn producer(&self, id: ProducerId) -> Option<ProducerState> {
        self.state.borrow().manifest.producers.state(id)
    }

    /// The state of each producer in memory, in the order of their ids.
    pub fn producers(&self) -> Vec<ProducerState> {
        self.state.borrow().manifest.producers.states().collect()
    }

    /// Gives a producer's batch its offsets and `epoch`, and queues it for writing. It is flushed
    /// at once if `flush` is set or it is transactional, and otherwise as the topic's settings say.
    pub fn append(
        &self,
        batch: &ValidBatch,
        epoch: LeaderEpoch,
        now: Timestamp,
        flush: bool,
    ) -> Result<Appended, AppendError> {
        self.appender().append(&self.spill, batch, epoch, now, flush)
    }

    /// Appends whole `batches` from the leader as they are: all of them, or none.
    ///
    /// They start at the log's end. The first may start earlier if it is empty, or if the log is.
    pub fn append_replicated(
        &self,
        batches: Bytes,
        now: Timestamp,
        flush: bool,
    ) -> Result<(), AppendError> {
        self.appender().append_replicated(batches, now, flush)
    }

    /// Asks for everything up to the end to be flushed now.
    pub fn request_flush(&self) {
        self.writer.request_flush();
    }

    /// Completes once all that is in the log now is flushed, or has been truncated or deleted.
    pub fn flush(&self) -> impl Future<Output = ()> {
        self.writer.flush()
    }

    /// The batches from the one that holds `from` that end by `below` and fit in `max_bytes`, as far
    /// as they are in memory, written or not. With `at_least_one` the first may be larger.
    ///
    /// The slices share the log's own memory. `None` means that the caller needs [`Log::read`].
    pub fn read_cached(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<Read>, ReadError> {
        self.reader.read_cached(from, below, max_bytes, at_least_one)
    }

    /// As [`Log::read_cached`], but from disk if necessary. It may give less than would fit, and it
    /// stops before damage.
    pub fn read(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> impl Future<Output = Result<Read, ReadError>> {
        self.reader.read(from, below, max_bytes, at_least_one)
    }

    /// As [`Log::read`] up to the last stable offset. Also gives the aborted transactions that
    /// overlap what was read, in the order of their markers.
    pub fn read_committed(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> impl Future<Output = Result<(Read, Vec<AbortedTxn>), ReadError>> {
        self.transactions.read_committed(from, max_bytes, at_least_one)
    }

    /// Reads the segments that are not in memory from `source` from now on. Gives the previous
    /// source, which at first is the log's own files.
    pub fn replace_segment_source(&self, source: Rc<dyn SegmentSource>) -> Rc<dyn SegmentSource> {
        self.reader.replace_source(source)
    }

    /// About how many bytes the batches from `from` up to `to` have. It is exact in the tail.
    pub fn bytes_between(&self, from: Offset, to: Offset) -> u64 {
        self.reader.bytes_between(from, to)
    }

    /// The first record before `below` whose timestamp is `time` or later.
    pub async fn offset_at_time(
        &self,
        time: Timestamp,
        below: Offset,
    ) -> Result<Option<RecordTime>, ReadError> {
        self.time_search().first_at(time, below).await
    }

    /// Of the records before `below`, the first with the largest timestamp.
    pub async fn latest_record(&self, below: Offset) -> Result<Option<RecordTime>, ReadError> {
        self.time_search().latest(below).await
    }

    /// Whether this producer's state must be read from disk before its batches can be checked.
    pub fn needs_lookup(&self, id: ProducerId) -> bool {
        self.spill.needs_lookup(id)
    }

    /// Looks a producer up, and runs `job` before any later batch of it can be appended. The `bytes`
    /// that the job holds count as unwritten meanwhile.
    ///
    /// If the lookup fails, the job finds that the log still [needs one](Self::needs_lookup).
    pub fn after_lookup(&self, id: ProducerId, bytes: usize, job: impl FnOnce() + 'static) {
        self.spill.after_lookup(id, bytes, job);
    }

    /// Looks a producer up if necessary. Another lookup may be needed once the caller has yielded.
    pub async fn look_up(&self, id: ProducerId) {
        self.spill.look_up(id).await;
    }

    /// The first page of producers for a replica that is to begin where this log does.
    pub fn first_producer_page(&self) -> ProducerCursor {
        ProducerCursor { start: self.start(), first_id: ProducerId(i64::MIN) }
    }

    /// Reads a page of producers. It reads no further file once it has `most` of them. The default
    /// is a number that is cheap to hold and to send.
    pub async fn producer_page(
        &self,
        cursor: ProducerCursor,
        most: Option<usize>,
    ) -> Result<ProducerPage, ReadError> {
        let most = most.unwrap_or(self.env.config.producers_per_page());
        ProducerPage::read(&self.spill, cursor, most).await
    }

    /// Adds a page to `staged`, for a reset to `start`. It fails if the page is malformed or out
    /// of order, or if it cannot be written.
    pub async fn stage_producers(
        &self,
        staged: StagedProducers,
        start: Offset,
        page: Bytes,
    ) -> Option<StagedProducers> {
        staged.add(&self.spill, start, page).await
    }

    /// Durably removes the records from `to` on, and the leader epochs that begin there or later.
    ///
    /// Gives the new end, which is lower than `to` if that lies inside a batch or inside damage.
    /// Below the start, it is a [`Log::reset`]. Appends are refused meanwhile.
    pub async fn truncate(&self, to: Offset) -> Offset {
        self.truncation().truncate(to).await
    }

    /// Durably removes everything, epochs too. The log then starts and ends at `start`, and knows
    /// only the producers of the leader's pages: those `staged`, and the `last` unless it is
    /// malformed.
    pub async fn reset(&self, start: Offset, staged: StagedProducers, last: Bytes) {
        self.truncation().reset(start, staged, last).await;
    }

    /// Durably raises the start to `offset`, but not past the end. [`Log::start`] changes at once.
    /// If the future is not awaited, the change becomes durable with a later checkpoint.
    pub fn advance_start(&self, offset: Offset) -> impl Future<Output = ()> + '_ {
        self.retention.advance_start(offset)
    }

    /// Durably copies the batches from the one that holds `from` to a Kafka segment file under
    /// `set-aside/`, and gives its path. Damaged batches are left out. Append nothing meanwhile.
    ///
    /// It waits for space on a full disk, and gives `None` if the log is deleted meanwhile.
    pub async fn set_aside_from(&self, from: Offset) -> Option<PathBuf> {
        set_aside::copy_from(&self.reader, from).await
    }

    /// Deletes the log, durably. Its files are removed in the background, and the partition can be
    /// opened again. If its store has failed, the files stay as they are.
    pub async fn delete(&self) {
        let delete = async {
            if std::mem::replace(&mut self.state.borrow_mut().mode, Mode::Deleted) == Mode::Deleted
            {
                return;
            }
            let name = self.state.borrow().manifest.name.clone();
            self.leave_store();
            self.env.checkpointer.note_deleted(name.id);
            self.writer.wake_waiters();
            let _files_lock = self.files.lock.lock().await;
            self.writer.until_idle().await;
            self.truncation().free_memory();
            self.env.commit_deletion(name).await;
        };
        self.env.unless_failed(pin!(delete)).await;
    }

    /// Committed batches from `from` on, for the repair of a replica that may have dropped the
    /// tombstones and markers before `purged_below`.
    ///
    /// On a compacted topic they lack aborted records, and values that were replaced or deleted
    /// before that offset or before [`Log::purged_below`]. A log that cannot tell which those are
    /// gives no batches.
    pub async fn read_for_repair(
        &self,
        from: Offset,
        purged_below: Offset,
        max_bytes: usize,
    ) -> Result<Vec<Bytes>, ReadError> {
        let reader = RepairReader {
            env: &self.env,
            state: &self.state,
            reader: &self.reader,
            transactions: &self.transactions,
            rewriter: &self.rewriter,
        };
        reader.read(from, purged_below, max_bytes).await
    }

    /// Durably repairs the range in [`Log::damage`] that starts at `from`, as far as one fetch from
    /// `source` reaches. Call it again while some of the range is left.
    ///
    /// No deleted key comes back, whichever of the two replicas has dropped its tombstone.
    pub async fn repair_from(
        &self,
        from: Offset,
        source: &mut RepairSource<impl AsyncFn(Offset, Offset) -> Option<RepairBatches>>,
    ) -> Result<(), RepairError> {
        self.begin_repair().repair_from(from, source).await
    }

    /// As [`Log::repair_from`], with `batches` from which no tombstone has been dropped, and that hold
    /// no record whose tombstone this log has dropped.
    ///
    /// They begin at the range's start, or at the log's if that is later. Any after the range are ignored.
    pub async fn repair(&self, batches: Bytes) -> Result<(), RepairError> {
        let batches = Batches::new(batches).collect::<Result<Vec<_>, _>>()?;
        self.begin_repair().put_back(&batches, self.purged_below(), Offset(0)).await
    }

    pub(crate) fn set_observer(&self, observer: Weak<dyn Observer>) {
        self.state.borrow_mut().observer = observer;
    }

    /// Adds the log to a checkpoint. Gives the size of the record that this one replaces.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        Record::Open { manifest: &self.state.borrow().manifest, moves: self.moves }.encode(out);
        self.record_len.replace(out.len() - start)
    }

    /// The log's part in a drain: it puts everything into flushed segments, and saves a snapshot.
    pub(crate) async fn save(&self) {
        self.writer.on_drain();
        self.spill.around_snapshot(self.writer.save_snapshot()).await;
    }

    /// The periodic check of retention and of the expiry of producers.
    pub(crate) fn sweep(&self, forget_producers_until: Timestamp) -> Option<Expiry> {
        if self.state.borrow().mode != Mode::Open {
            return None;
        }
        let expiry = self.retention.apply();
        self.spill.expire(forget_producers_until);
        self.retention.delete_expired_if_due();
        self.transactions.reread_if_due();
        if expiry.is_some() {
            self.state.notify(|observer, id| observer.progressed(id));
        }
        expiry
    }

    fn leave_store(&self) {
        self.env.checkpointer.note_obsolete(self.record_len.take());
        if let Some(logs) = self.open_logs.upgrade() {
            logs.remove(self.partition());
        }
    }

    #[inline]
    fn appender(&self) -> Appender<'_> {
        Appender { env: &self.env, state: &self.state, writer: &self.writer }
    }

    fn time_search(&self) -> TimeSearch<'_> {
        TimeSearch { env: &self.env, state: &self.state, reader: &self.reader }
    }

    pub(crate) fn compactor(&self) -> Compactor<'_> {
        Compactor {
            env: &self.env,
            state: &self.state,
            writer: &self.writer,
            reader: &self.reader,
            rewriter: &self.rewriter,
        }
    }

    fn truncation(&self) -> Truncation<'_> {
        Truncation {
            env: &self.env,
            state: &self.state,
            files: &self.files,
            writer: &self.writer,
            reader: &self.reader,
            transactions: &self.transactions,
            spill: &self.spill,
            retention: &self.retention,
        }
    }

    fn begin_repair(&self) -> Repair<'_> {
        Repair {
            env: &self.env,
            state: &self.state,
            files: &self.files,
            writer: &self.writer,
            reader: &self.reader,
            transactions: &self.transactions,
            spill: &self.spill,
            rewriter: &self.rewriter,
        }
    }
}
