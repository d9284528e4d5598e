//! Checking a data directory: the first half of recovery, and then a reading of every batch.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use skidway_host::document::{Format, ReadError};
use skidway_host::{Budget, Disk, Host};
use skidway_records::{Offset, PartitionId};

use super::last_run::{LastRun, shard_of};
use super::log::Recovery;
use super::workers::{RecoveryLimits, Scheduler};
use super::{inspect, list, status};
use crate::checkpoint::CHECKPOINT_FORMAT;
use crate::layout::{Layout, SegmentFile};
use crate::manifest::{BatchBoundary, Damage, LogManifest, Segment};
use crate::mirror;
use crate::open_error::OpenError;
use crate::replica_locations::{MainDirRef, OWNER_FORMAT, REPLICA_LOCATIONS_FORMAT};
use crate::scan::{ScanResult, Scanner, open_segment};

const WINDOW: usize = 1 << 20;

/// What [`examine`] found.
#[derive(Debug, Default)]
pub struct Examination {
    /// Whether the last run left everything in its segments.
    pub stopped_cleanly: bool,
    /// Copies of the status, a checkpoint or the like that are bad, while the other copy is whole.
    pub damaged_copies: Vec<PathBuf>,
    /// Those of which no copy is whole.
    pub lost_documents: Vec<PathBuf>,
    /// In order of topic and partition.
    pub logs: Vec<ExaminedLog>,
    /// Where the controller's files are, unless they are in another of the node's directories.
    pub metadata_path: Option<PathBuf>,
    /// Where that other directory was when this one was added to the node.
    pub main_path: Option<PathBuf>,
}

/// One partition, as a start would leave it.
#[derive(Debug)]
pub struct ExaminedLog {
    /// Its topic's name, shortened if that is very long.
    pub topic: String,
    /// Which partition it is.
    pub partition: PartitionId,
    /// Where its files are.
    pub directory: PathBuf,
    /// From its start to its end.
    pub offsets: Range<Offset>,
    /// How many segments hold anything.
    pub segments: usize,
    /// Their size.
    pub bytes: u64,
    /// Whether a start would report that it may lack records, as after truncating a torn tail.
    pub is_suspect: bool,
    /// What was flushed and cannot be read.
    pub damage: Vec<DamagedRange>,
}

/// Batches that cannot be read.
#[derive(Debug)]
pub struct DamagedRange {
    /// Their segment.
    pub file: PathBuf,
    /// The byte at which they start.
    pub position: u64,
    /// Their offsets.
    pub offsets: Range<Offset>,
}

/// Checks the directory at `path`, telling `progress` the bytes read and the bytes in all.
///
/// Like any recovery it replays the journal, so give it a disk that discards what is written.
pub async fn examine(
    host: &Host,
    path: &Path,
    progress: impl Fn(u64, u64),
) -> Result<Examination, OpenError> {
    let (disk, layout) = (&*host.disk, &Layout(path.into()));
    let mut found = Examination::default();
    found.check_multi_dir_files(disk, layout).await?;
    found.check_documents(disk, layout).await?;
    let scheduler = Scheduler::new(host, RecoveryLimits::default());
    let jobs = scheduler.jobs(false);
    let last = LastRun::read(disk, layout, &jobs).await?;
    found.stopped_cleanly = last.is_whole && last.shards.values().all(|it| it.header.closed);
    if !last.is_whole && found.lost_documents.is_empty() {
        found.lost_documents.push(layout.checkpoints());
    }
    let (logs, _) = inspect(host, &jobs, layout, last).await?;
    let (mut read, total) = (0, logs.iter().map(|log| log.manifest.size()).sum());
    let mut advance = |bytes| {
        read += bytes;
        progress(read, total);
    };
    for log in &logs {
        let examined = examine_log(disk, log, &mut advance).await;
        found.logs.push(examined.map_err(OpenError::at(log.directory()))?);
    }
    found.logs.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    Ok(found)
}

impl Examination {
    /// The files that only a node with several directories has.
    async fn check_multi_dir_files(
        &mut self,
        disk: &dyn Disk,
        layout: &Layout,
    ) -> Result<(), OpenError> {
        let entries = list(disk, layout.root()).await?;
        let has = |path: &Path| {
            let is_listed = |copy: &PathBuf| entries.iter().any(|it| copy.ends_with(&it.name));
            mirror::copies(path).iter().any(is_listed)
        };
        if has(&layout.replica_locations()) {
            self.check(disk, REPLICA_LOCATIONS_FORMAT, layout.replica_locations()).await?;
        }
        if has(&layout.owner()) {
            self.check(disk, OWNER_FORMAT, layout.owner()).await?;
            self.main_path = MainDirRef::read(disk, layout).await?.map(|owner| owner.path);
        } else {
            self.metadata_path = Some(layout.metadata());
        }
        Ok(())
    }

    async fn check_documents(&mut self, disk: &dyn Disk, layout: &Layout) -> Result<(), OpenError> {
        self.check(disk, status::FORMAT, layout.status()).await?;
        self.check(disk, CHECKPOINT_FORMAT, layout.base_checkpoint()).await?;
        let names = list(disk, &layout.checkpoints()).await?;
        let mut shards = Vec::from_iter(names.iter().filter_map(|entry| shard_of(&entry.name)));
        shards.dedup();
        for shard in shards {
            self.check(disk, CHECKPOINT_FORMAT, layout.shard_checkpoint(shard)).await?;
        }
        Ok(())
    }

    async fn check(
        &mut self,
        disk: &dyn Disk,
        format: Format,
        path: PathBuf,
    ) -> Result<(), OpenError> {
        let mut damaged = Vec::new();
        for copy in mirror::copies(&path) {
            match format.read(disk, &copy).await {
                Ok(Some(_)) => {}
                Ok(None) | Err(ReadError::Damaged(_)) => damaged.push(copy),
                Err(error) => return Err(error.into()),
            }
        }
        match damaged.len() {
            2 => self.lost_documents.push(path),
            _ => self.damaged_copies.extend(damaged),
        }
        Ok(())
    }
}

async fn examine_log(
    disk: &dyn Disk,
    log: &Recovery,
    advance: &mut impl FnMut(u64),
) -> io::Result<ExaminedLog> {
    let manifest = &log.manifest;
    let filled = manifest.segments.iter().filter(|it| !it.is_empty());
    let mut damage = Vec::new();
    for segment in filled.clone() {
        let file = log.directory().join(SegmentFile::Log.name(segment.base));
        let found = scan(disk, &file, manifest, segment, advance).await?.into_iter();
        damage.extend(found.filter(|it| it.to.offset > manifest.start).map(|it| DamagedRange {
            file: file.clone(),
            position: it.from.position,
            offsets: it.offsets(),
        }));
    }
    Ok(ExaminedLog {
        topic: manifest.name.topic().into(),
        partition: manifest.name.partition,
        directory: log.directory().into(),
        offsets: manifest.start..manifest.end(),
        segments: filled.count(),
        bytes: manifest.size(),
        is_suspect: log.lost,
        damage,
    })
}

/// The damage in a segment, whether it was known before or not.
async fn scan(
    disk: &dyn Disk,
    file: &Path,
    manifest: &LogManifest,
    segment: &Segment,
    advance: &mut impl FnMut(u64),
) -> io::Result<Vec<Damage>> {
    let scanner = Scanner {
        data: open_segment(disk, file).await?,
        segment: segment.base,
        limit: segment.size(),
        end: segment.end.offset,
        epochs: Some(manifest.epochs.clone()),
        budget: Budget::new(0),
    };
    let known = Vec::from_iter(segment.damage.iter().map(|it| it.to.position));
    let (mut from, mut damage) = (BatchBoundary::first(segment.base), Vec::new());
    while from.offset < segment.end.offset {
        let to = match scanner.read(from, WINDOW).await? {
            ScanResult::Batches(range) => range.end,
            ScanResult::Nothing | ScanResult::Garbage => {
                let resumed = scanner.resume(from, segment.end.offset, &known).await?;
                let to = resumed.unwrap_or(segment.end);
                damage.push(Damage { from, to });
                to
            }
        };
        advance(to.position.saturating_sub(from.position));
        from = to;
    }
    Ok(damage)
}
