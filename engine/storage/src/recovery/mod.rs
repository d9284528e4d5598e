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
mod log;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use futures::{StreamExt, TryStreamExt, stream};
use skidway_host::{DirEntry, Disk, Host};
use skidway_records::PartitionId;

use self::log::Recovery;
pub(crate) use self::status::Status;
use crate::checkpoint::{CHECKPOINT_FORMAT, Checkpoint, CheckpointHeader};
use crate::fs::{flush_dir, if_present, remove_tree};
use crate::layout::{Layout, LogId, LogName};
use crate::manifest::LogManifest;
use crate::mirror;
use crate::open_error::OpenError;

/// Logs recovered at once.
const CONCURRENCY: usize = 16;
/// A shard keeps this many journal files over a restart, and makes more when it is busy.
const JOURNALS_KEPT: usize = 2;

pub(crate) struct Recovered {
    pub(crate) status: Status,
    /// The number of the run that now begins.
    pub(crate) run: u64,
    pub(crate) logs: BTreeMap<PartitionId, LogManifest>,
}

/// The checkpoints of the last run.
struct LastRun {
    /// 0 if there was none.
    number: u64,
    base: Vec<LogManifest>,
    shards: BTreeMap<usize, Checkpoint>,
    /// The shards that have a readable checkpoint of any run.
    readable: BTreeSet<usize>,
    /// Whether none is missing, so that the base is right about logs that no shard lists.
    is_whole: bool,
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
    layout: &Layout,
    shards: usize,
    is_main: bool,
) -> Result<Recovered, OpenError> {
    let (disk, root) = (&*host.disk, layout.root());
    let earlier = Status::read(disk, layout).await?;
    create_directories(disk, layout, is_main).await.map_err(OpenError::at(root))?;
    let last = LastRun::read(disk, layout).await?;
    let mut status = next_status(host, layout, earlier, &last).await?;
    let (readable, last_number) = (last.readable.clone(), last.number);

    let (logs, deleted) = inspect(host, layout, last).await?;
    status.lost.extend(logs.iter().filter(|log| log.lost).map(|log| log.manifest.name.partition));
    let noted = async {
        status.write(disk, layout).await?;
        if_present(disk.remove_file(&layout.failure()).await)?;
        disk.flush_dir(root).await
    };
    noted.await.map_err(OpenError::at(root))?;

    let newest = logs.iter().map(|log| log.manifest.name.id.run()).max();
    let run = last_number.max(newest.unwrap_or(0)) + 1;
    let logs = apply(host, layout, logs, &deleted).await?;
    let mut body = CheckpointHeader { run, shards, ..CheckpointHeader::default() }.encode();
    logs.values().for_each(|log| log.encode(&mut body));
    let committed = commit(disk, layout, &body, shards, &readable);
    committed.await.map_err(OpenError::at(&layout.checkpoints()))?;
    Ok(Recovered { status, run, logs })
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

async fn list(disk: &dyn Disk, path: &Path) -> Result<Vec<DirEntry>, OpenError> {
    disk.list(path).await.map_err(OpenError::at(path))
}

impl LastRun {
    async fn read(disk: &dyn Disk, layout: &Layout) -> Result<Self, OpenError> {
        let read = async |path: PathBuf| -> Result<_, OpenError> {
            let document = mirror::restore(disk, CHECKPOINT_FORMAT, &path).await?;
            Ok(document.and_then(|document| Checkpoint::decode(document).ok()))
        };
        let base = read(layout.base_checkpoint()).await?;
        let names = list(disk, &layout.checkpoints()).await?;
        let numbers: BTreeSet<_> = names.iter().filter_map(|entry| shard_of(&entry.name)).collect();
        let mut shards = BTreeMap::new();
        for shard in numbers {
            shards.extend(read(layout.shard_checkpoint(shard)).await?.map(|found| (shard, found)));
        }
        let readable: BTreeSet<_> = shards.keys().copied().collect();
        let all = base.iter().chain(shards.values());
        let number = all.map(|found| found.header.run).max().unwrap_or(0);
        shards.retain(|_, found| number > 0 && found.header.run == number);
        let base = base.filter(|base| base.header.run == number);
        let has_all =
            |base: &Checkpoint| (0..base.header.shards).all(|shard| readable.contains(&shard));
        Ok(Self {
            is_whole: base.as_ref().map_or(number == 0, has_all),
            base: base.map(|base| base.logs).unwrap_or_default(),
            number,
            shards,
            readable,
        })
    }
}

/// The shard whose checkpoint has this file name.
fn shard_of(name: &str) -> Option<usize> {
    name.split_once('.')?.0.parse().ok()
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
    layout: &Layout,
    last: LastRun,
) -> Result<(Vec<Recovery>, Vec<LogName>), OpenError> {
    let disk = &*host.disk;
    let (directories, journals) =
        (list(disk, &layout.logs()).await?, list(disk, &layout.journals()).await?);
    let begin = |manifest| Recovery::new(manifest, layout);
    let (mut logs, mut deleted) = (Vec::new(), BTreeSet::new());
    for (shard, Checkpoint { header, logs: listed }) in last.shards {
        let is_ours = |entry: &&DirEntry| {
            Layout::parse_journal(&entry.name).is_some_and(|(owner, _)| owner == shard)
        };
        let files = journals.iter().filter(is_ours).filter(|_| !header.closed);
        let files: Vec<_> =
            files.map(|entry| (layout.journals().join(&entry.name), entry.len)).collect();
        let replay = journal::read(disk, &files, &header).await?;
        if replay.has_hole {
            tracing::warn!("the journal of shard {shard} has a torn or damaged round");
        }
        logs.extend(inspect_all(host, listed.into_iter().map(begin).collect(), replay).await?);
        deleted.extend(header.deleted);
    }

    let mut seen: BTreeSet<LogId> = logs.iter().map(|log| log.manifest.name.id).collect();
    let mut is_unseen = |id: LogId| !deleted.contains(&id) && seen.insert(id);
    let mut rest = Vec::new();
    let from_files = |name| Recovery::from_files(host, name, layout);
    for manifest in last.base.into_iter().filter(|log| is_unseen(log.name.id)) {
        rest.push(if last.is_whole { begin(manifest) } else { from_files(manifest.name) });
    }
    let names = directories.iter().filter(|entry| entry.is_dir);
    let mut names: Vec<_> = names.filter_map(|entry| LogName::parse(&entry.name)).collect();
    rest.extend(names.iter().filter(|name| is_unseen(name.id)).cloned().map(from_files));
    logs.extend(inspect_all(host, rest, journal::Replay::default()).await?);
    names.retain(|name| deleted.contains(&name.id));
    Ok((logs, names))
}

async fn inspect_all(
    host: &Host,
    mut logs: Vec<Recovery>,
    mut replay: journal::Replay,
) -> Result<Vec<Recovery>, OpenError> {
    let inspections = logs.iter_mut().map(|log| {
        let entries = replay.entries.remove(&log.manifest.name.id);
        log.lost |= replay.has_hole;
        async move {
            let result = log.inspect(host, entries.unwrap_or_default()).await;
            result.map_err(OpenError::at(log.directory()))
        }
    });
    stream::iter(inspections).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
    Ok(logs)
}

/// Truncates, flushes and removes files, and leaves one log for each partition.
async fn apply(
    host: &Host,
    layout: &Layout,
    mut logs: Vec<Recovery>,
    deleted: &[LogName],
) -> Result<BTreeMap<PartitionId, LogManifest>, OpenError> {
    let disk = &*host.disk;
    let applied =
        logs.iter().map(async |log| log.apply(host).await.map_err(OpenError::at(log.directory())));
    stream::iter(applied).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
    logs.sort_by_key(|log| log.manifest.name.id);
    let tidied = async {
        let mut latest = BTreeMap::new();
        for Recovery { manifest, .. } in logs {
            if let Some(LogManifest { name, .. }) = latest.insert(manifest.name.partition, manifest)
            {
                set_aside(disk, layout, &name).await?;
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

/// Writes the base checkpoint for `shards` shards, and removes the files that it retires.
async fn commit(
    disk: &dyn Disk,
    layout: &Layout,
    base: &[u8],
    shards: usize,
    readable: &BTreeSet<usize>,
) -> io::Result<()> {
    // Every shard has a checkpoint from the start, so that a missing one is known to be a loss.
    for shard in (0..shards).filter(|shard| !readable.contains(shard)) {
        let (path, blank) = (layout.shard_checkpoint(shard), CheckpointHeader::default().encode());
        mirror::write(disk, CHECKPOINT_FORMAT, &path, &blank).await?;
    }
    disk.flush_dir(&layout.checkpoints()).await?;
    mirror::write(disk, CHECKPOINT_FORMAT, &layout.base_checkpoint(), base).await?;
    disk.flush_dir(&layout.checkpoints()).await?;

    for entry in disk.list(&layout.checkpoints()).await? {
        if shard_of(&entry.name).is_some_and(|shard| shard >= shards) {
            disk.remove_file(&layout.checkpoints().join(entry.name)).await?;
        }
    }
    for entry in disk.list(&layout.journals()).await? {
        let is_spare = |(shard, number)| shard >= shards || number >= JOURNALS_KEPT;
        if Layout::parse_journal(&entry.name).is_some_and(is_spare) {
            disk.remove_file(&layout.journals().join(entry.name)).await?;
        }
    }
    disk.flush_dir(&layout.checkpoints()).await
}
