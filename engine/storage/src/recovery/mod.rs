//! Bringing a data directory from wherever the last run left it to one checkpoint and no journal.
//!
//! Every step can be repeated, so a crash during recovery does no harm. The last step writes the
//! new base checkpoint, which retires all journals and shard checkpoints at once.
//!
//! This is also how files migrate: any released version is read, and only the newest is written.
//! The status is written first, so an earlier release refuses the directory before it meets any new
//! file.

pub(crate) mod examine;
mod journal;
mod last_run;
mod log;
mod status;
pub(crate) mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use futures::future::join_all;
use futures::{StreamExt, stream};
use skidway_host::{DirEntry, Disk, Host, OpenMode};
use skidway_records::PartitionId;

use self::journal::Replay;
use self::last_run::{LastRun, shard_of};
use self::log::Recovery;
pub(crate) use self::status::Status;
use self::workers::{JobFailed, Jobs};
use crate::checkpoint::{CHECKPOINT_FORMAT, CheckpointHeader, Record};
use crate::fs::{flush_dir, if_present, remove_tree};
use crate::journal::sizes::kept_at_start;
use crate::layout::{Layout, LogId, LogName};
use crate::manifest::LogManifest;
use crate::mirror;
use crate::open_error::OpenError;
use crate::replica_locations::LogRef;
use crate::unopened_log::UnopenedLog;
use crate::volume::{UNSTATED, Volume};

/// The shards whose own files are made or removed at once.
const CONCURRENCY: usize = 16;

pub(crate) struct Recovered {
    pub(crate) status: Status,
    /// The number of the run that now begins.
    pub(crate) run: u64,
    pub(crate) volume: Volume,
    pub(crate) logs: BTreeMap<PartitionId, UnopenedLog>,
}

/// Moves a log's directory, if it has one, out of `logs/`.
pub(crate) async fn set_aside(disk: &dyn Disk, layout: &Layout, name: &LogName) -> io::Result<()> {
    let target = layout.set_aside().join(name.directory());
    disk.create_dir(&layout.set_aside()).await?;
    flush_dir(disk, layout.root()).await?;
    if if_present(disk.rename(&layout.log(name), &target).await)?.is_some() {
        tracing::warn!(
            "the node no longer has this replica, so its files were set aside in {target:?}"
        );
    }
    flush_dir(disk, &layout.set_aside()).await?;
    flush_dir(disk, &layout.logs()).await
}

pub(crate) async fn recover(
    host: &Host,
    jobs: &Jobs<'_>,
    layout: &Layout,
    shards: usize,
    is_main: bool,
    leftovers: &BTreeSet<LogRef>,
) -> Result<Recovered, OpenError> {
    let (disk, root) = (&*host.disk, layout.root());
    let earlier = Status::read(disk, layout).await?;
    create_directories(disk, layout, is_main).await.map_err(OpenError::at(root))?;
    remove_future_logs(disk, layout).await.map_err(OpenError::at(&layout.logs()))?;
    let mut last = LastRun::read(disk, layout, jobs).await?;
    let mut status = next_status(host, layout, earlier, &last).await?;
    let ours = leftovers.iter().filter(|it| it.directory == status.id);
    last.delete(ours.map(|it| it.key.id));
    let (readable, last_number) = (last.readable.clone(), last.number);

    let (logs, deleted) = inspect(host, jobs, layout, last).await?;
    status.lost.extend(logs.iter().filter(|log| log.lost).map(|log| log.manifest.name.partition));
    let noted = async {
        status.write(disk, layout).await?;
        if_present(disk.remove_file(&layout.failure()).await)?;
        disk.flush_dir(root).await
    };
    noted.await.map_err(OpenError::at(root))?;

    let newest = logs.iter().map(|log| log.manifest.name.id.run()).max();
    let run = last_number.max(newest.unwrap_or(0)) + 1;
    let logs = apply(disk, jobs, layout, logs, &deleted).await?;
    let mut body = CheckpointHeader { run, shards, ..CheckpointHeader::default() }.encode();
    for log in logs.values() {
        Record::Open { manifest: &log.manifest, moves: 0 }.encode(&mut body);
    }
    let committed = commit(disk, layout, &body, shards, &readable);
    committed.await.map_err(OpenError::at(&layout.checkpoints()))?;
    let space = disk.space(root).await.map_err(OpenError::at(root))?;
    let volume = Volume::new(space.unwrap_or(UNSTATED), shards);
    let kept = kept_at_start(volume.idle_share());
    shrink_journals(disk, layout, shards, kept).await.map_err(OpenError::at(&layout.journals()))?;
    Ok(Recovered { status, run, volume, logs })
}

async fn create_directories(disk: &dyn Disk, layout: &Layout, is_main: bool) -> io::Result<()> {
    let common = [layout.checkpoints(), layout.journals(), layout.logs()];
    for path in common.into_iter().chain(is_main.then(|| layout.metadata())) {
        disk.create_dir(&path).await?;
    }
    // Any of its ancestors may be new too. One that this user cannot open is not new.
    for path in layout.root().ancestors() {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        match disk.flush_dir(path).await {
            Err(error) if path == layout.root() => return Err(error),
            Err(_) => break,
            Ok(()) => {}
        }
    }
    Ok(())
}

/// Removes the copies that moves from other directories had not finished.
async fn remove_future_logs(disk: &dyn Disk, layout: &Layout) -> io::Result<()> {
    for entry in disk.list(&layout.logs()).await? {
        if entry.is_dir && Layout::is_future_log(&entry.name) {
            remove_tree(disk, &layout.logs().join(entry.name)).await?;
        }
    }
    Ok(())
}

async fn list(disk: &dyn Disk, path: &Path) -> Result<Vec<DirEntry>, OpenError> {
    disk.list(path).await.map_err(OpenError::at(path))
}

/// The directory's status, given how the last run ended.
async fn next_status(
    host: &Host,
    layout: &Layout,
    earlier: Option<Status>,
    last: &LastRun,
) -> Result<Status, OpenError> {
    let boot_id = host.system.boot_id();
    let mount_id = host.disk.mount_id(layout.root()).await.map_err(OpenError::at(layout.root()))?;
    let Some(earlier) = earlier else {
        let random = || u128::from(host.system.random());
        let id = uuid::Builder::from_random_bytes((random() << 64 | random()).to_le_bytes());
        let intact = last.number == 0;
        return Ok(Status { intact, ..Status::new(id.into_uuid(), boot_id, mount_id) });
    };
    let names = list(&*host.disk, layout.root()).await?;
    let failed = names.iter().any(|entry| layout.failure().ends_with(&entry.name));
    let closed = last.shards.values().all(|shard| shard.header.closed);
    // A failing disk cannot always record its failure. But it then has to be mounted again, which
    // changes the mount id.
    let same_mount =
        mount_id.is_some() && (earlier.boot_id, earlier.mount_id) == (boot_id, mount_id);
    let survived = !failed && last.is_whole && (closed || same_mount);
    Ok(Status {
        boot_id,
        mount_id,
        stopped_cleanly: earlier.stopped_cleanly && closed,
        intact: earlier.intact && survived,
        ..earlier
    })
}

/// Replays the journals and looks at every log. Also gives the deleted logs whose files remain.
async fn inspect(
    host: &Host,
    jobs: &Jobs<'_>,
    layout: &Layout,
    last: LastRun,
) -> Result<(Vec<Recovery>, Vec<LogName>), OpenError> {
    let disk = &*host.disk;
    let (directories, journals) =
        (list(disk, &layout.logs()).await?, list(disk, &layout.journals()).await?);
    let from_files = |name| Recovery::from_files(host, name, layout);
    // A checkpoint that is lost may have had a later record of a log that no shard has open.
    let unopened = |manifest: LogManifest| {
        if last.is_whole { Recovery::new(manifest, layout) } else { from_files(manifest.name) }
    };
    let (mut seen, mut rest, mut groups) = (BTreeSet::new(), Vec::new(), Vec::new());
    for (shard, checkpoint) in last.shards {
        let mut open = Vec::new();
        for log in checkpoint.logs {
            seen.insert(log.manifest.name.id);
            if log.is_released {
                rest.push(unopened(log.manifest));
            } else {
                open.push(Recovery::new(log.manifest, layout));
            }
        }
        groups.push((Some((shard, checkpoint.header)), open));
    }
    let mut is_unseen = |id: LogId| !last.deleted.contains(&id) && seen.insert(id);
    rest.extend(last.base.into_iter().filter(|log| is_unseen(log.name.id)).map(unopened));
    let names = directories.iter().filter(|entry| entry.is_dir);
    let mut names: Vec<_> = names.filter_map(|entry| LogName::parse(&entry.name)).collect();
    rest.extend(names.iter().filter(|name| is_unseen(name.id)).cloned().map(from_files));
    groups.push((None, rest));

    let inspections = groups.into_iter().map(async |(journal, logs)| match journal {
        Some((shard, header)) if !header.closed => {
            replay_journal(jobs, layout, &journals, shard, header, logs).await
        }
        _ => inspect_all(jobs, logs, Replay::default()).await,
    });
    let mut logs = Vec::new();
    for inspected in join_all(inspections).await {
        logs.extend(inspected.map_err(|failed| jobs.explain(failed))?);
    }
    names.retain(|name| last.deleted.contains(&name.id));
    Ok((logs, names))
}

/// Inspects the `logs` of one shard, with its files among the `journals`.
async fn replay_journal(
    jobs: &Jobs<'_>,
    layout: &Layout,
    journals: &[DirEntry],
    shard: usize,
    header: CheckpointHeader,
    logs: Vec<Recovery>,
) -> Result<Vec<Recovery>, JobFailed> {
    let is_ours = |entry: &&DirEntry| {
        Layout::parse_journal(&entry.name).is_some_and(|(owner, _)| owner == shard)
    };
    let files = journals.iter().filter(is_ours);
    let files = Vec::from_iter(files.map(|entry| (layout.journals().join(&entry.name), entry.len)));
    let _memory = jobs.memory_for(files.iter().map(|&(_, len)| len).sum()).await;
    let read = async move |host: &Host| journal::read(&*host.disk, &files, &header).await;
    let replay = jobs.run(read).await?;
    if replay.has_hole {
        tracing::warn!("the journal of shard {shard} has a torn or damaged round");
    }
    inspect_all(jobs, logs, replay).await
}

async fn inspect_all(
    jobs: &Jobs<'_>,
    logs: Vec<Recovery>,
    mut replay: Replay,
) -> Result<Vec<Recovery>, JobFailed> {
    let logs = logs.into_iter().map(|mut log| {
        log.lost |= replay.has_hole;
        (replay.entries.remove(&log.manifest.name.id).unwrap_or_default(), log)
    });
    let inspect = async |host: &Host, (entries, mut log): (_, Recovery)| {
        let result = log.inspect(host, entries).await;
        result.map_err(OpenError::at(log.directory())).map(|()| log)
    };
    jobs.map(logs.collect(), inspect).await
}

/// Truncates, flushes and removes files, and leaves one log for each partition.
async fn apply(
    disk: &dyn Disk,
    jobs: &Jobs<'_>,
    layout: &Layout,
    logs: Vec<Recovery>,
    deleted: &[LogName],
) -> Result<BTreeMap<PartitionId, UnopenedLog>, OpenError> {
    let apply = async |host: &Host, log: Recovery| {
        let result = log.apply(host).await;
        result.map_err(OpenError::at(log.directory())).map(|()| log.manifest)
    };
    let mut logs = jobs.map(logs, apply).await.map_err(|failed| jobs.explain(failed))?;
    logs.sort_unstable_by_key(|log| log.name.id);
    let tidied = async {
        let mut latest = BTreeMap::new();
        for manifest in logs {
            if let Some(older) = latest.insert(manifest.name.partition, UnopenedLog::from(manifest))
            {
                set_aside(disk, layout, &older.manifest.name).await?;
            }
        }
        for name in deleted {
            remove_tree(disk, &layout.log(name)).await?;
        }
        disk.flush_dir(&layout.logs()).await?;
        Ok(latest)
    };
    tidied.await.map_err(OpenError::at(&layout.logs()))
}

/// Writes the base checkpoint for `shards` shards, and removes the checkpoints of any others.
async fn commit(
    disk: &dyn Disk,
    layout: &Layout,
    base: &[u8],
    shards: usize,
    readable: &BTreeSet<usize>,
) -> io::Result<()> {
    // Every shard has a checkpoint from the start, so that a missing one is known to be a loss.
    let blank = CheckpointHeader::default().encode();
    for_all((0..shards).filter(|shard| !readable.contains(shard)), async |shard| {
        mirror::write(disk, CHECKPOINT_FORMAT, &layout.shard_checkpoint(shard), &blank).await
    })
    .await?;
    disk.flush_dir(&layout.checkpoints()).await?;
    mirror::write(disk, CHECKPOINT_FORMAT, &layout.base_checkpoint(), base).await?;
    disk.flush_dir(&layout.checkpoints()).await?;

    for entry in disk.list(&layout.checkpoints()).await? {
        if shard_of(&entry.name).is_some_and(|shard| shard >= shards) {
            disk.remove_file(&layout.checkpoints().join(entry.name)).await?;
        }
    }
    disk.flush_dir(&layout.checkpoints()).await
}

/// Leaves each of `shards` shards at most one file of its retired journal, of up to `kept` bytes.
async fn shrink_journals(
    disk: &dyn Disk,
    layout: &Layout,
    shards: usize,
    kept: u64,
) -> io::Result<()> {
    let shrink = async |entry: DirEntry| {
        let path = layout.journals().join(&entry.name);
        match Layout::parse_journal(&entry.name) {
            Some((shard, number)) if shard >= shards || number > 0 => disk.remove_file(&path).await,
            Some(_) if entry.len > kept => {
                disk.open(&path, OpenMode::Existing).await?.set_size(kept).await
            }
            _ => Ok(()),
        }
    };
    for_all(disk.list(&layout.journals()).await?, shrink).await
}

/// Does `step` to all `items`, a few at a time, and gives the first error.
async fn for_all<T>(
    items: impl IntoIterator<Item = T>,
    step: impl AsyncFn(T) -> io::Result<()>,
) -> io::Result<()> {
    let steps = stream::iter(items).map(|item| step(item)).buffer_unordered(CONCURRENCY);
    steps.fold(Ok(()), async |all, one| all.and(one)).await
}
