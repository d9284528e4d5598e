//! Copying a log to another data directory while it serves.
//!
//! The copy is of files, byte for byte, so one manifest describes both. Each pass brings the copy up
//! to date with the manifest of that moment. Segments only grow until their version changes, so a
//! pass adds to those that it has, and drops what retention, compaction, truncation or a repair has
//! replaced. The last pass is over a frozen log.
//!
//! | Stage | Why a start deletes the copy |
//! |---|---|
//! | Until [`FutureLog::rename`] | Its directory's name ends in `.future` |
//! | From then until the roster gives it the replica | The roster lists it as a leftover |

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;

use skidway_host::{File, OpenMode, WriteMode};
use skidway_records::Offset;

use super::Log;
use super::release::FrozenLog;
use super::state::Mode;
use super::unlinked_file::{remove_directory, remove_gradually};
use crate::blocks::{block_start, gather, read_at};
use crate::checkpoint::Record;
use crate::env::StoreEnv;
use crate::fs::{flush_dir, flush_file, if_present, set_size_and_flush};
use crate::layout::{LogName, SegmentFile, spill_file_names};
use crate::manifest::{LogManifest, SegmentId};
use crate::replica_locations::LogRef;
use crate::unopened_log::{Adoption, Handoff, UnopenedLog};

/// A file is flushed after this many writes, so that no flush blocks the device for long.
const WRITES_PER_FLUSH: u64 = 8;
/// The free space is measured again after this many writes.
const WRITES_PER_MEASUREMENT: u64 = 64;
/// A copy that lacks no more than this many writes is worth a pause of the log.
const LAST_WRITES: u64 = 8;

/// Why a copy cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CopyError {
    /// The caller has stopped it.
    #[error("it was cancelled")]
    Cancelled,
    /// The log was deleted, or its store is closing.
    #[error("the replica was removed, or the node is stopping")]
    Closed,
    /// The rest would not fit on the other disk.
    #[error("the new directory has no room for it")]
    NoRoom,
    /// Either directory has failed.
    #[error("a disk has failed")]
    Failed,
}

/// How far a copy has got.
#[derive(Clone, Copy, Debug, Default)]
pub struct CopyProgress {
    /// The bytes of its segments.
    pub bytes: u64,
    /// About the offset at which they end.
    pub end: Offset,
}

/// One file of a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LogFile {
    /// The first `bytes` of a segment, which end at the offset `end`.
    Segment { id: SegmentId, bytes: u64, end: Offset },
    /// A small file, which is copied whole. It is as it was while these numbers are.
    Document([u64; 3]),
}

impl LogFile {
    fn bytes(self) -> u64 {
        match self {
            Self::Segment { bytes, .. } => bytes,
            Self::Document(_) => 0,
        }
    }

    /// Whether `later` begins with this one's bytes.
    fn grows_into(self, later: Self) -> bool {
        match (self, later) {
            (Self::Segment { id, .. }, Self::Segment { id: later_id, .. }) => {
                id == later_id && self.bytes() <= later.bytes()
            }
            _ => self == later,
        }
    }
}

/// By name, which puts segments in the order of their offsets.
type LogFileSet = BTreeMap<String, LogFile>;

/// The files that `log` needs, as far as they are written.
fn files_of(log: &Log) -> LogFileSet {
    let (manifest, mut files) = (&log.state.borrow().manifest, LogFileSet::new());
    for segment in &manifest.segments {
        let (id, (bytes, end)) = (segment.id(), log.writer.readable(segment));
        if end > id.base && bytes > 0 {
            files.insert(SegmentFile::Log.name(id.base), LogFile::Segment { id, bytes, end });
            let index = LogFile::Document([id.version, bytes, segment.index.unsaved() as u64]);
            files.insert(SegmentFile::Index.name(id.base), index);
        }
    }
    for file in &manifest.aborted.index_files {
        let [end, earliest] = [file.end, file.earliest].map(|it| it.0.cast_unsigned());
        let version = [log.transactions.version(), end, earliest];
        files.insert(SegmentFile::TxnIndex.name(file.base), LogFile::Document(version));
    }
    let producers = manifest.producers.files().iter().flat_map(|it| spill_file_names(it.name));
    files.extend(producers.map(|name| (name, LogFile::Document([0; 3]))));
    files
}

/// A copy of a log in another directory, which is to become the replica.
///
/// [`copy`](Self::copy) until it [is nearly complete](Self::is_nearly_complete), list it in the
/// roster as a leftover, and [`rename`](Self::rename) it. Then [freeze](Log::freeze) the log,
/// [`complete`](Self::complete) the copy, give it the replica in the roster, and have it
/// [`take_over`](Self::take_over). Or else [`discard`](Self::discard) it.
///
/// Run each method to completion: a write that was dropped could land after a later one.
pub struct FutureLog {
    log: Rc<Log>,
    /// The store in the other directory, on the same shard.
    target: Rc<StoreEnv>,
    name: LogName,
    directory: PathBuf,
    /// What it has, all of it flushed.
    files: LogFileSet,
    progress: CopyProgress,
    writes: u64,
    /// Set while the target's checkpoint lists it.
    listing: Option<Adoption>,
}

impl FutureLog {
    pub(crate) fn new(log: &Rc<Log>, target: &Rc<StoreEnv>) -> Self {
        let id = target.directory.new_log_id();
        let name = LogName::new(id, log.partition(), log.state.borrow().manifest.name.topic());
        Self {
            log: Rc::clone(log),
            target: Rc::clone(target),
            directory: target.layout().future_log(&name),
            name,
            files: LogFileSet::new(),
            progress: CopyProgress::default(),
            writes: 0,
            listing: None,
        }
    }

    /// What the roster calls it.
    pub fn reference(&self) -> LogRef {
        LogRef::new(&self.target.directory, self.name.key())
    }

    /// How far it has got.
    pub fn progress(&self) -> CopyProgress {
        self.progress
    }

    /// Copies what the log has now. Before each step, `pace` is given the step's bytes, and may wait
    /// or cancel.
    pub async fn copy(
        &mut self,
        mut pace: impl AsyncFnMut(u64, CopyProgress) -> Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        let target = Rc::clone(&self.target);
        unless_failed(&target, self.pass(true, &mut pace)).await
    }

    /// Whether what it lacks can be copied in a short pause.
    pub fn is_nearly_complete(&self) -> bool {
        self.lacking(&files_of(&self.log)) <= LAST_WRITES * self.write_bytes()
    }

    /// Gives its directory the name of a log, if it has not got that yet.
    pub async fn rename(&mut self) -> Result<(), CopyError> {
        let (target, path) = (Rc::clone(&self.target), self.target.layout().log(&self.name));
        let (disk, logs) = (&*self.target.host.disk, self.target.layout().logs());
        if self.directory != path {
            unless_failed(&target, self.write(disk.rename(&self.directory, &path))).await?;
            self.directory = path;
            let flush = async || flush_dir(disk, &logs).await;
            let flushed = async {
                self.target.io.retry("flush", &logs, flush).await;
                Ok(())
            };
            unless_failed(&target, flushed).await?;
        }
        Ok(())
    }

    /// Copies the rest of a log that is frozen, and has the target's checkpoint list the copy. A start
    /// would then find the same in both directories. If the log thaws meanwhile, that no longer holds.
    pub async fn complete(&mut self) -> Result<(), CopyError> {
        let target = Rc::clone(&self.target);
        let work = async {
            self.pass(false, &mut async |_, _| Ok(())).await?;
            let (adoption, mut record) = (Adoption::default(), Vec::new());
            Record::Released { manifest: &self.manifest(), moves: 0 }.encode(&mut record);
            self.unlist();
            self.listing = Some(adoption.clone());
            self.target.checkpointer.note_released(record, adoption);
            self.target.checkpointer.commit().await;
            Ok(())
        };
        unless_failed(&target, work).await
    }

    /// Makes it the log that the target [opens](crate::Store::open) for the partition. The log must
    /// have stayed frozen since before [`Self::complete`]. [Delete](Log::delete) it before yielding.
    pub fn take_over(self, _frozen: FrozenLog<'_>) {
        let manifest = self.manifest();
        let adoption = self.listing.expect("the copy is complete");
        let handoff = Box::new(Handoff { moves: 1, adoption, ..Handoff::default() });
        self.target.directory.give_back(UnopenedLog { manifest, handoff: Some(handoff) });
    }

    /// Deletes it, so that no start takes it for a log, unless its directory has failed.
    pub async fn discard(mut self) {
        self.unlist();
        let target = &self.target;
        let discard = async {
            if self.directory == target.layout().log(&self.name) {
                target.commit_deletion(self.name.clone()).await;
            } else {
                remove_directory(target, &self.directory).await;
            }
        };
        target.unless_failed(pin!(discard)).await;
    }

    fn unlist(&mut self) {
        self.listing.take().inspect(Adoption::set_durable);
    }

    fn manifest(&self) -> LogManifest {
        let mut manifest = self.log.state.borrow().manifest.clone();
        (manifest.name, manifest.saved) = (self.name.clone(), manifest.snapshot());
        manifest
    }

    fn write_bytes(&self) -> u64 {
        self.log.env.config.read_ahead_bytes as u64 / 2
    }

    /// The bytes of the `wanted` segments that it does not have.
    fn lacking(&self, wanted: &LogFileSet) -> u64 {
        let lacking = |(name, &file): (&String, &LogFile)| {
            let held = self.files.get(name).filter(|held| held.grows_into(file));
            file.bytes() - held.map_or(0, |held| held.bytes())
        };
        wanted.iter().map(lacking).sum()
    }

    fn check_log(&self) -> Result<(), CopyError> {
        if self.log.env.directory.has_failed() || self.target.directory.has_failed() {
            return Err(CopyError::Failed);
        }
        match self.log.state.borrow().mode {
            Mode::Closed | Mode::Deleted => Err(CopyError::Closed),
            Mode::Open | Mode::Truncating | Mode::Releasing => Ok(()),
        }
    }

    async fn check_room(&self, bytes: u64) -> Result<(), CopyError> {
        if self.target.room().await < bytes.max(1) { Err(CopyError::NoRoom) } else { Ok(()) }
    }

    /// Changes the target. A full disk ends the copy, and refuses no producer.
    async fn write<T>(&self, write: impl Future<Output = io::Result<T>>) -> Result<T, CopyError> {
        self.target.io.unless_full(&self.directory, write).await.ok_or(CopyError::NoRoom)
    }

    async fn pass(
        &mut self,
        has_time: bool,
        pace: &mut impl AsyncFnMut(u64, CopyProgress) -> Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        let (target, wanted) = (Rc::clone(&self.target), files_of(&self.log));
        self.check_log()?;
        self.drop_outdated(&wanted, has_time).await;
        let total = wanted.values().map(|file| file.bytes()).sum();
        if has_time {
            self.check_room(self.lacking(&wanted)).await?;
            self.write(target.host.disk.create_dir(&self.directory)).await?;
        }
        for (name, file) in wanted {
            self.check_log()?;
            let held = self.files.get(&name).copied();
            match file {
                _ if held == Some(file) => {}
                LogFile::Document(_) => {
                    self.copy_document(&name, pace).await?;
                    self.files.insert(name, file);
                }
                LogFile::Segment { .. } => self.copy_segment(name, file, total, pace).await?,
            }
        }
        let flush = async || flush_dir(&*target.host.disk, &self.directory).await;
        target.io.retry("flush", &self.directory, flush).await;
        self.check_log()
    }

    async fn drop_outdated(&mut self, wanted: &LogFileSet, has_time: bool) {
        let is_outdated = |name: &String, held: &mut LogFile| {
            !wanted.get(name).is_some_and(|&file| held.grows_into(file))
        };
        for (name, file) in Vec::from_iter(self.files.extract_if(.., is_outdated)) {
            let path = self.directory.join(name);
            remove_gradually(&self.target, &path, if has_time { file.bytes() } else { 0 }).await;
            self.progress.bytes -= file.bytes();
        }
    }

    /// One that is missing stays so. The log copes with that as it would have where it was.
    async fn copy_document(
        &self,
        name: &str,
        pace: &mut impl AsyncFnMut(u64, CopyProgress) -> Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        let (source, path) = (&self.log.files, self.log.files.directory.join(name));
        let read = async || if_present(source.read_all(&path).await);
        let read = async { Ok(source.env.io.retry("read", &path, read).await) };
        let Some(contents) = unless_failed(&source.env, read).await? else {
            return Ok(());
        };
        pace(contents.len() as u64, self.progress).await?;
        let write = async {
            let (path, size) = (self.directory.join(name), contents.len() as u64);
            let file = self.target.host.disk.open(&path, OpenMode::Replace).await?;
            if size > 0 {
                let blocks = gather([contents], &self.target.cache.memory);
                file.write(0, blocks, WriteMode::Written).await?;
            }
            set_size_and_flush(&*file, size).await
        };
        self.write(write).await
    }

    /// It stops early if the segment is replaced. `total` has the bytes of all the wanted segments.
    async fn copy_segment(
        &mut self,
        name: String,
        wanted: LogFile,
        total: u64,
        pace: &mut impl AsyncFnMut(u64, CopyProgress) -> Result<(), CopyError>,
    ) -> Result<(), CopyError> {
        let LogFile::Segment { id, bytes: size, end } = wanted else {
            unreachable!("the caller has matched it");
        };
        let path = self.directory.join(&name);
        let file = self.write(self.target.host.disk.open(&path, OpenMode::Create)).await?;
        let mut copied = self.files.get(&name).map_or(0, |held| held.bytes());
        while copied < size {
            let from = block_start(copied);
            let until = size.min(from + self.write_bytes());
            pace(until - copied, self.progress).await?;
            if !self.copy_range(id, from, (until - from) as usize, &*file).await? {
                break;
            }
            self.progress.bytes += until - copied;
            copied = until;
            let offsets = (end - id.base) as f64 * (copied as f64 / size as f64);
            self.progress.end = id.base + offsets as i64;
            self.writes += 1;
            if self.writes.is_multiple_of(WRITES_PER_FLUSH) {
                self.write(flush_file(&*file)).await?;
            }
            if self.writes.is_multiple_of(WRITES_PER_MEASUREMENT) {
                self.check_room(total.saturating_sub(self.progress.bytes)).await?;
            }
        }
        self.write(set_size_and_flush(&*file, copied)).await?;
        self.files.insert(name, LogFile::Segment { id, bytes: copied, end });
        Ok(())
    }

    /// Says whether the segment was still the same. Bytes that its file has lost become zeros, and so
    /// stay damage.
    async fn copy_range(
        &self,
        id: SegmentId,
        position: u64,
        len: usize,
        to: &dyn File,
    ) -> Result<bool, CopyError> {
        let (log, memory) = (&self.log, &self.target.cache.memory);
        let is_live = || log.state.borrow_mut().live_segment(id).is_some();
        let read = async {
            // A replaced segment has its new version before it has its new file.
            let _read_lock = log.reader.lock().await;
            if !is_live() {
                return Ok(None);
            }
            let read = async || match log.files.existing(id).await? {
                Some(file) => read_at(&file, position, len, memory).await.map(Some),
                None => Ok(None),
            };
            Ok(log.env.io.retry("read", &log.files.path(id.base, SegmentFile::Log), read).await)
        };
        let bytes = unless_failed(&log.env, read).await?;
        if !is_live() {
            return Ok(false);
        }
        if let Some(bytes) = bytes {
            self.write(to.write(position, gather([bytes], memory), WriteMode::Written)).await?;
        }
        Ok(true)
    }
}

/// Runs `work`, which would wait for ever once the store has failed. It is dropped then, so it must
/// change no other store's files.
async fn unless_failed<T>(
    store: &StoreEnv,
    work: impl Future<Output = Result<T, CopyError>>,
) -> Result<T, CopyError> {
    store.io.failure.unless(pin!(work)).await.unwrap_or(Err(CopyError::Failed))
}
