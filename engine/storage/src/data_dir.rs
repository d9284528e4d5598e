//! One data directory.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard};

use skidway_host::{DirEntry, Disk, FileLock, Host};
use skidway_records::PartitionId;
use uuid::Uuid;

use crate::fs::if_present;
use crate::layout::{Layout, LogId};
use crate::mirror;
use crate::open_error::OpenError;
use crate::recovery::workers::{Jobs, RecoveryLimits, Scheduler};
use crate::recovery::{self, Status};
use crate::replica_locations::LogRef;
use crate::unopened_log::UnopenedLog;
use crate::volume::Volume;

/// A data directory that is locked and recovered. Clone it for each shard's [`Store`](crate::Store).
///
/// The lock is held until the last clone is dropped.
#[derive(Clone)]
pub struct DataDir(Arc<DataDirInner>);

struct DataDirInner {
    layout: Layout,
    /// As this run found it.
    status: Status,
    /// As it is to be on disk.
    next_status: Mutex<Status>,
    is_main: bool,
    failed: AtomicBool,
    run: u64,
    shards: usize,
    volume: Volume,
    /// The logs that no shard has open.
    unclaimed: Mutex<BTreeMap<PartitionId, UnopenedLog>>,
    logs_made: AtomicU32,
    _lock: FileLock,
}

/// A directory that is locked, and not read yet.
pub(crate) struct Locked {
    pub(crate) layout: Layout,
    entries: Vec<DirEntry>,
    lock: FileLock,
}

/// Keeps other users out of a directory that an earlier release, or a restore, left open to them.
///
/// The directory itself may be a mount point that another user owns, so its entries are made
/// private too. That protects everything below them, however many partitions there are.
async fn make_private(disk: &dyn Disk, layout: &Layout, entries: &[DirEntry]) {
    let paths = entries.iter().map(|entry| layout.root().join(&entry.name));
    let mut paths = Vec::from_iter(paths.filter(|path| layout.is_own(path)));
    let secrets = disk.list(&layout.metadata()).await.unwrap_or_default();
    paths.extend(secrets.iter().map(|entry| layout.metadata().join(&entry.name)));
    paths.push(layout.root().into());
    for path in paths {
        if let Err(error) = if_present(disk.make_private(&path).await) {
            tracing::warn!("cannot keep other users out of {path:?}: {error}");
        }
    }
}

impl Locked {
    /// Creates the directory if it is missing.
    pub(crate) async fn take(host: &Host, path: &Path) -> Result<Self, OpenError> {
        let (disk, layout) = (&*host.disk, Layout(path.into()));
        let entries = if_present(disk.list(path).await).map_err(OpenError::at(path))?;
        let entries = entries.unwrap_or_default();
        if entries.iter().any(|entry| entry.name == "meta.properties") {
            return Err(OpenError::Kafka(path.into()));
        }
        disk.create_dir(path).await.map_err(OpenError::at(path))?;
        let lock = match disk.lock(&layout.lock()).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(OpenError::Locked(path.into()));
            }
            result => result.map_err(OpenError::at(path))?,
        };
        make_private(disk, &layout, &entries).await;
        Ok(Self { layout, entries, lock })
    }

    pub(crate) fn path(&self) -> &Path {
        self.layout.root()
    }

    /// Whether it has `path`, which lies directly in it.
    pub(crate) fn has(&self, path: &Path) -> bool {
        self.entries.iter().any(|entry| path.ends_with(&entry.name))
    }

    /// Whether it has either copy of the document at `path`.
    pub(crate) fn has_any_copy(&self, path: &Path) -> bool {
        mirror::copies(path).iter().any(|copy| self.has(copy))
    }

    /// Whether a node has begun to keep data in it.
    pub(crate) fn is_used(&self) -> bool {
        let layout = &self.layout;
        self.has_any_copy(&layout.status())
            || self.has(&layout.checkpoints())
            || self.has(&layout.metadata())
    }

    /// Whether it has been added to a node that has another directory as its main one.
    pub(crate) fn has_owner(&self) -> bool {
        self.has_any_copy(&self.layout.owner())
    }

    pub(crate) async fn recover(
        self,
        host: &Host,
        jobs: Jobs<'_>,
        shards: usize,
        is_main: bool,
        leftovers: &BTreeSet<LogRef>,
    ) -> Result<DataDir, OpenError> {
        let path = self.path();
        // The last run reserved this space for recovery, in case the disk is full.
        for spare in self.entries.iter().filter(|it| Layout::is_spare(&it.name)) {
            let removed = host.disk.remove_file(&path.join(&spare.name)).await;
            if_present(removed).map_err(OpenError::at(path))?;
        }
        let recovered =
            recovery::recover(host, &jobs, &self.layout, shards, is_main, leftovers).await?;
        Ok(DataDir(Arc::new(DataDirInner {
            layout: self.layout,
            next_status: Mutex::new(recovered.status.clone()),
            status: recovered.status,
            is_main,
            failed: AtomicBool::new(false),
            run: recovered.run,
            shards,
            volume: recovered.volume,
            unclaimed: Mutex::new(recovered.logs),
            logs_made: AtomicU32::new(0),
            _lock: self.lock,
        })))
    }
}

impl DataDir {
    /// Creates or opens the directory at `path` as the only one of a node that now has `shards`
    /// shards.
    ///
    /// It replays and retires every journal, truncates torn tails and flushes what is left, however
    /// many shards the last run had.
    pub async fn open(host: &Host, path: &Path, shards: usize) -> Result<Self, OpenError> {
        let scheduler = Scheduler::new(host, RecoveryLimits::default());
        let locked = Locked::take(host, path).await?;
        locked.recover(host, scheduler.jobs(false), shards, true, &BTreeSet::new()).await
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.layout.root()
    }

    /// Whether it holds the metadata, so that the node can't go on without it.
    pub fn is_main(&self) -> bool {
        self.0.is_main
    }

    /// Whether it has failed in any shard's store. That lasts until the next start.
    pub fn has_failed(&self) -> bool {
        self.0.failed.load(SeqCst)
    }

    /// Marks it as failed, and says whether this is the first time.
    pub(crate) fn fail(&self) -> bool {
        !self.0.failed.swap(true, SeqCst)
    }

    /// Its random id. A wiped disk gets another.
    pub fn id(&self) -> Uuid {
        self.0.status.id
    }

    /// Whether this is its first use.
    pub fn is_new(&self) -> bool {
        self.0.run == 1
    }

    /// Whether all that earlier runs had *written* is still here, apart from [`DataDir::lost`].
    /// That is so if each run stopped cleanly, or if no I/O failed and the disk has stayed mounted.
    /// What they had *flushed* is here either way.
    ///
    /// Once false, it is false at every start until [`DataDir::acknowledge`].
    pub fn is_intact(&self) -> bool {
        self.0.status.intact
    }

    /// The partitions that may lack even flushed records: a tail was truncated, or a file is
    /// missing or damaged. They are repeated at every start until [`DataDir::acknowledge`].
    pub fn lost(&self) -> Vec<PartitionId> {
        self.0.status.lost.iter().copied().collect()
    }

    /// Whether every earlier run closed its logs. Once false, it is false at every start until
    /// [`DataDir::acknowledge`].
    pub fn stopped_cleanly(&self) -> bool {
        self.0.status.stopped_cleanly
    }

    /// Notes that the controller has durably recorded the losses and unclean stops. If this fails,
    /// the next start only reports them again.
    pub async fn acknowledge(&self, host: &Host) -> io::Result<()> {
        if !self.0.status.has_unreported_problems() {
            return Ok(());
        }
        let status = self.change_status(|status| *status = status.acknowledged());
        status.write(&*host.disk, self.layout()).await
    }

    /// The generation that this run found. An older copy of the directory has a lower one.
    pub fn generation(&self) -> u64 {
        self.0.status.generation
    }

    pub(crate) async fn save_generation(&self, host: &Host, generation: u64) -> io::Result<()> {
        let status = self.change_status(|status| status.generation = generation);
        status.write(&*host.disk, self.layout()).await
    }

    fn change_status(&self, change: impl FnOnce(&mut Status)) -> Status {
        let mut status = self.0.next_status.lock().expect("a panic ends the process");
        change(&mut status);
        status.clone()
    }

    /// The partitions that earlier runs left and that no shard has opened, deleted or set aside,
    /// in order.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.unclaimed()
            .iter()
            .filter(|(_, log)| log.handoff.is_none())
            .map(|(&id, _)| id)
            .collect()
    }

    /// The subdirectory for the controller's files. The main directory has it.
    pub fn metadata_path(&self) -> PathBuf {
        self.0.layout.metadata()
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub(crate) fn run(&self) -> u64 {
        self.0.run
    }

    pub(crate) fn shards(&self) -> usize {
        self.0.shards
    }

    pub(crate) fn volume(&self) -> &Volume {
        &self.0.volume
    }

    pub(crate) fn claim(&self, partition: PartitionId) -> Option<UnopenedLog> {
        self.unclaimed().remove(&partition)
    }

    pub(crate) fn give_back(&self, log: UnopenedLog) {
        self.unclaimed().insert(log.manifest.name.partition, log);
    }

    pub(crate) fn new_log_id(&self) -> LogId {
        LogId::new(self.0.run, self.0.logs_made.fetch_add(1, Relaxed))
    }

    fn unclaimed(&self) -> MutexGuard<'_, BTreeMap<PartitionId, UnopenedLog>> {
        self.0.unclaimed.lock().expect("a panic ends the process")
    }
}
