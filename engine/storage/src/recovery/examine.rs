//! Checking a data directory: the first half of recovery, and then a reading of every batch.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use skidway_host::document::{Format, ReadError};
use skidway_host::{Budget, Disk, Host, OpenMode};
use skidway_records::{Offset, PartitionId};

use super::log::Recovery;
use super::{LastRun, inspect, list, shard_of, status};
use crate::checkpoint::CHECKPOINT_FORMAT;
use crate::contents::{Contents, Damage, Place, Segment};
use crate::layout::{Layout, SegmentFile};
use crate::roster::{OWNER_FORMAT, Owner, ROSTER_FORMAT};
use crate::scan::{Found, Scanner};
use crate::store::if_present;
use crate::{OpenError, mirror};

const WINDOW: usize = 1 << 20;

/// What [`examine`] found.
#[derive(Debug, Default)]
pub struct Examination {
    /// Whether the last run left everything in its segments.
    pub stopped_cleanly: bool,
    /// Copies of the status, a checkpoint or the like that are bad, while the other copy is whole.
    pub spoiled_copies: Vec<PathBuf>,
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
    /// Its topic's name, cut short if that is very long.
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
    /// Whether a start would report that it may lack something, as after cutting a torn tail.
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
    found.check_ties(disk, layout).await?;
    found.check_documents(disk, layout).await?;
    let last = LastRun::read(disk, layout).await?;
    found.stopped_cleanly = last.is_whole && last.shards.values().all(|it| it.preamble.closed);
    if !last.is_whole && found.lost_documents.is_empty() {
        found.lost_documents.push(layout.checkpoints());
    }
    let (logs, _) = inspect(host, layout, last).await?;
    let (mut read, total) = (0, logs.iter().map(|log| log.contents.size()).sum());
    let mut advance = |bytes| {
        read += bytes;
        progress(read, total);
    };
    for log in &logs {
        let examined = examine_log(disk, log, &mut advance).await;
        found
            .logs
            .push(examined.map_err(OpenError::at(log.directory()))?);
    }
    (found.logs).sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
    Ok(found)
}

impl Examination {
    /// The files that only a node with several directories has.
    async fn check_ties(&mut self, disk: &dyn Disk, layout: &Layout) -> Result<(), OpenError> {
        let entries = list(disk, layout.root()).await?;
        let has = |path: &Path| {
            let is_listed = |copy: &PathBuf| entries.iter().any(|it| copy.ends_with(&it.name));
            mirror::copies(path).iter().any(is_listed)
        };
        if has(&layout.roster()) {
            self.check(disk, ROSTER_FORMAT, layout.roster()).await?;
        }
        if has(&layout.owner()) {
            self.check(disk, OWNER_FORMAT, layout.owner()).await?;
            self.main_path = Owner::read(disk, layout).await?.map(|owner| owner.path);
        } else {
            self.metadata_path = Some(layout.metadata());
        }
        Ok(())
    }

    async fn check_documents(&mut self, disk: &dyn Disk, layout: &Layout) -> Result<(), OpenError> {
        self.check(disk, status::FORMAT, layout.status()).await?;
        self.check(disk, CHECKPOINT_FORMAT, layout.base_checkpoint())
            .await?;
        let names = list(disk, &layout.checkpoints()).await?;
        let mut shards = Vec::from_iter(names.iter().filter_map(|entry| shard_of(&entry.name)));
        shards.dedup();
        for shard in shards {
            self.check(disk, CHECKPOINT_FORMAT, layout.shard_checkpoint(shard))
                .await?;
        }
        Ok(())
    }

    async fn check(
        &mut self,
        disk: &dyn Disk,
        format: Format,
        path: PathBuf,
    ) -> Result<(), OpenError> {
        let mut spoiled = Vec::new();
        for copy in mirror::copies(&path) {
            match format.read(disk, &copy).await {
                Ok(Some(_)) => {}
                Ok(None) | Err(ReadError::Damaged(_)) => spoiled.push(copy),
                Err(error) => return Err(error.into()),
            }
        }
        match spoiled.len() {
            2 => self.lost_documents.push(path),
            _ => self.spoiled_copies.extend(spoiled),
        }
        Ok(())
    }
}

async fn examine_log(
    disk: &dyn Disk,
    log: &Recovery,
    advance: &mut impl FnMut(u64),
) -> io::Result<ExaminedLog> {
    let contents = &log.contents;
    let filled = contents.segments.iter().filter(|it| !it.is_empty());
    let mut damage = Vec::new();
    for segment in filled.clone() {
        let file = log.directory().join(SegmentFile::Log.name(segment.base));
        let found = scan(disk, &file, contents, segment, advance)
            .await?
            .into_iter();
        damage.extend(
            found
                .filter(|it| it.to.offset > contents.start)
                .map(|it| DamagedRange {
                    file: file.clone(),
                    position: it.from.position,
                    offsets: it.offsets(),
                }),
        );
    }
    Ok(ExaminedLog {
        topic: contents.name.topic().into(),
        partition: contents.name.partition,
        directory: log.directory().into(),
        offsets: contents.start..contents.end(),
        segments: filled.count(),
        bytes: contents.size(),
        is_suspect: log.lost,
        damage,
    })
}

/// The damage in a segment, whether it was known before or not.
async fn scan(
    disk: &dyn Disk,
    file: &Path,
    contents: &Contents,
    segment: &Segment,
    advance: &mut impl FnMut(u64),
) -> io::Result<Vec<Damage>> {
    let scanner = Scanner {
        file: if_present(disk.open(file, OpenMode::Existing).await)?,
        segment: segment.base,
        limit: segment.size(),
        end: segment.end.offset,
        epochs: Some(contents.epochs.clone()),
        budget: Budget::new(0),
        pace: None,
    };
    let known = Vec::from_iter(segment.damage.iter().map(|it| it.to.position));
    let (mut from, mut damage) = (Place::first(segment.base), Vec::new());
    while from.offset < segment.end.offset {
        let to = match scanner.read(from, WINDOW).await? {
            Found::Batches(run) => run.end,
            Found::Nothing | Found::Garbage => {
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
