//! All of a node's data directories: which is the main one, which belong to it, and which work.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use futures::future::join_all;
use skidway_host::Host;
use skidway_records::PartitionId;

use crate::data_dir::{DataDir, Locked};
use crate::env::io::Io;
use crate::growing_file::GrowingFile;
use crate::mirror;
use crate::open_error::OpenError;
use crate::recovery::workers::{RecoveryLimits, RecoveryWorkers, Scheduler};
use crate::replica_locations::{
    LocationChange, MainDirRef, REPLICA_LOCATIONS_FORMAT, ReplicaLocations,
};
use crate::timeout_disk::with_disk_timeout;

/// How long a new generation waits for the directories other than the main one.
const GENERATION_TIMEOUT: Duration = Duration::from_secs(2);

/// The directories that a node was given, told apart by what they hold and not by their order.
pub struct DataDirs {
    /// The main one first.
    opened: Vec<DataDir>,
    locations: ReplicaLocations,
    /// The file of the locations as this run has written it. None during a write.
    roster: Mutex<Option<GrowingFile>>,
}

impl DataDirs {
    /// Opens each of `paths` as [`DataDir::open`] does. One whose disk fails or does not answer is
    /// left out, with an error in the log, unless it may be the main one. On a new node, the first
    /// is the main one.
    pub async fn open(host: &Host, paths: &[PathBuf], shards: usize) -> Result<Self, OpenError> {
        Self::open_on(host, paths, shards, host, RecoveryLimits::default()).await
    }

    /// As [`DataDirs::open`], but `workers` read the checkpoints and the journals, and recover the
    /// logs. None of them has a job left when this returns.
    pub async fn open_on(
        host: &Host,
        paths: &[PathBuf],
        shards: usize,
        workers: &dyn RecoveryWorkers,
        limits: RecoveryLimits,
    ) -> Result<Self, OpenError> {
        let scheduler = Scheduler::new(workers, limits);
        // The node needs its main directory, so the recovery of that one has no time limit.
        let (unlimited, limited) = (host, with_disk_timeout(host));
        let host = if paths.len() > 1 { &limited } else { unlimited };
        let (mut others, mut unusable) = (Vec::new(), Vec::new());
        for path in paths {
            match Locked::take(host, path).await {
                Ok(locked) => others.push(locked),
                Err(error @ OpenError::Io { .. }) => unusable.push(error),
                Err(OpenError::Locked(path)) if !others.is_empty() => {
                    return Err(OpenError::LockedOrRepeated(path));
                }
                Err(error) => return Err(error),
            }
        }
        let main = others.remove(find_main(host, &others, &mut unusable).await?);
        let locations = read_replica_locations(host, &main, &others).await?;
        let (has_roster, locations) = (locations.is_some(), locations.unwrap_or_default());
        let leftovers = &locations.leftovers;
        let main = main.recover(unlimited, scheduler.jobs(false), shards, true, leftovers).await?;
        if !has_roster && !others.is_empty() {
            ReplicaLocations::create(&*host.disk, main.layout()).await?;
        }

        // No directory is added until it is known that none belongs to another node.
        let mut admitted = Vec::new();
        for other in others {
            match is_ours_already(host, &main, &other).await {
                Ok(is_ours) => admitted.push((other, is_ours)),
                Err(error @ OpenError::Io { .. }) => unusable.push(error),
                Err(error) => return Err(error),
            }
        }
        let owner = MainDirRef { id: main.id(), path: main.path().into() };
        let recover = async |(other, is_ours): (Locked, bool)| {
            if !is_ours {
                owner.create(&*host.disk, &other.layout).await?;
            }
            other.recover(host, scheduler.jobs(true), shards, false, leftovers).await
        };
        let mut opened = vec![main];
        for outcome in join_all(admitted.into_iter().map(recover)).await {
            match outcome {
                Ok(dir) => {
                    if let Some(same) = opened.iter().find(|it| it.id() == dir.id()) {
                        return Err(OpenError::Copy(same.path().into(), dir.path().into()));
                    }
                    opened.push(dir);
                }
                Err(error @ OpenError::Io { .. }) => unusable.push(error),
                Err(error) => return Err(error),
            }
        }
        for error in unusable {
            tracing::error!("going on without a data directory: {error}");
        }
        Ok(Self { opened, locations, roster: Mutex::default() })
    }

    /// The one that holds the metadata. The node ends if it fails.
    pub fn main(&self) -> &DataDir {
        &self.opened[0]
    }

    /// Those that could be opened, the main one first. Some may have failed since.
    pub fn opened(&self) -> &[DataDir] {
        &self.opened
    }

    /// Which replicas are in which directory, as the last run left it.
    pub fn replica_locations(&self) -> &ReplicaLocations {
        &self.locations
    }

    /// Durably replaces that record. It waits for space on a full disk. Calls must not overlap.
    pub async fn save_replica_locations(&self, host: &Host, locations: &ReplicaLocations) {
        self.write_roster(host, None, || locations.encode()).await;
    }

    /// As [`DataDirs::save_replica_locations`], if no [`DirReplicas::has_failed`](crate::DirReplicas)
    /// has changed. It usually writes only the `changes`. Now and then it asks for `all` the
    /// locations, with the changes made.
    pub async fn update_replica_locations(
        &self,
        host: &Host,
        changes: &[LocationChange],
        all: impl FnOnce() -> ReplicaLocations,
    ) {
        self.write_roster(host, Some(changes), || all().encode()).await;
    }

    async fn write_roster(
        &self,
        host: &Host,
        changes: Option<&[LocationChange]>,
        encode_all: impl FnOnce() -> Vec<u8>,
    ) {
        let (io, disk) = (Io::new(host.clone(), self.main().clone()), &*host.disk);
        let roster = || self.roster.lock().expect("a panic ends the process");
        let path = self.main().layout().replica_locations();
        let written = roster().take();
        let mut file = written.unwrap_or_else(|| GrowingFile::new(REPLICA_LOCATIONS_FORMAT, &path));
        let mut is_appended = false;
        if let Some(changes) = changes.filter(|_| !file.is_due_in_full()) {
            let mut out = Vec::new();
            file.note_obsolete(changes.iter().map(|change| change.encode(&mut out)).sum());
            file.extend(&out);
            is_appended = file.reserve(&io, disk).await;
        }
        if !is_appended {
            file.clear();
            file.extend(&encode_all());
        }
        file.write(&io, disk).await;
        *roster() = Some(file);
    }

    /// Durably gives every directory a higher [`DataDir::generation`]. Calls must not overlap.
    ///
    /// The main one is written last, so another with a lower generation at a start is out of date.
    pub async fn save_generation(&self, host: &Host, generation: u64) {
        let others = self.opened[1..].iter().filter(|dir| !dir.has_failed());
        let saved = join_all(others.map(|dir| dir.save_generation(host, generation)));
        host.within(GENERATION_TIMEOUT, saved).await;
        let (io, main) = (Io::new(host.clone(), self.main().clone()), self.main());
        let save = async || main.save_generation(host, generation).await;
        io.retry("write", &main.layout().status(), save).await;
    }

    /// Whether [`DataDir::stopped_cleanly`] holds for all that are open.
    pub fn stopped_cleanly(&self) -> bool {
        self.opened.iter().all(DataDir::stopped_cleanly)
    }

    /// Whether [`DataDir::is_intact`] holds for all that are open.
    pub fn is_intact(&self) -> bool {
        self.opened.iter().all(DataDir::is_intact)
    }

    /// The partitions of each [`DataDir::lost`], and those whose recorded directory is absent, has
    /// failed, is an old copy or lacks them. Call this before any log is opened.
    pub fn lost(&self) -> Vec<PartitionId> {
        let mut lost: BTreeSet<_> = self.opened.iter().flat_map(DataDir::lost).collect();
        for (&id, replicas) in &self.locations.directories {
            let dir = self.opened.iter().find(|dir| dir.id() == id);
            let is_latest = |dir: &DataDir| dir.generation() >= self.main().generation();
            let usable = dir.filter(|dir| !replicas.has_failed && is_latest(dir));
            let found = usable.map(DataDir::partitions).unwrap_or_default();
            let is_lost = |partition: &&PartitionId| found.binary_search(partition).is_err();
            lost.extend(replicas.partitions.iter().filter(is_lost));
        }
        lost.into_iter().collect()
    }

    /// The partitions whose recorded directory is absent.
    pub fn offline(&self) -> Vec<PartitionId> {
        let absent = self
            .locations
            .directories
            .iter()
            .filter(|&(&id, _)| self.opened.iter().all(|it| it.id() != id));
        absent.flat_map(|(_, it)| it.partitions.clone()).collect()
    }

    /// [`DataDir::acknowledge`] for each. It gives the first failure.
    pub async fn acknowledge(&self, host: &Host) -> io::Result<()> {
        join_all(self.opened.iter().map(|dir| dir.acknowledge(host))).await.into_iter().collect()
    }
}

/// Which of `locked` is the main directory, or is to become it.
async fn find_main(
    host: &Host,
    locked: &[Locked],
    unusable: &mut Vec<OpenError>,
) -> Result<usize, OpenError> {
    let is_main = |(_, it): &(usize, &Locked)| it.is_used() && !it.has_owner();
    let mut mains = locked.iter().enumerate().filter(is_main);
    match (mains.next(), mains.next()) {
        (Some((_, one)), Some((_, other))) => {
            return Err(OpenError::TwoNodes(one.path().into(), other.path().into()));
        }
        (Some((index, _)), None) => return Ok(index),
        (None, _) => {}
    }
    // The metadata may be in the one that can't be read, so another must not take its place.
    if !unusable.is_empty() {
        return Err(unusable.remove(0));
    }
    match locked.iter().find(|it| it.has_owner()) {
        None => Ok(0),
        Some(orphan) => Err(match MainDirRef::read(&*host.disk, &orphan.layout).await? {
            Some(owner) => OpenError::NoMain(orphan.path().into(), owner.path),
            None => OpenError::damaged(&orphan.layout.owner()),
        }),
    }
}

/// None if the node has never had a second directory.
async fn read_replica_locations(
    host: &Host,
    main: &Locked,
    others: &[Locked],
) -> Result<Option<ReplicaLocations>, OpenError> {
    let path = main.layout.replica_locations();
    if main.has_any_copy(&path)
        && let Some(locations) = ReplicaLocations::read(&*host.disk, &main.layout).await?
    {
        return Ok(Some(locations));
    }
    let [_, second] = mirror::copies(&path);
    if main.has(&second) {
        return Err(OpenError::ReplicaLocationsLost(path));
    }
    // The file is created before any other directory gets its `owner` file.
    let Some(other) = others.iter().find(|it| it.has_owner()) else {
        return Ok(None);
    };
    let owner = MainDirRef::read(&*host.disk, &other.layout).await?;
    let id = crate::recovery::Status::read(&*host.disk, &main.layout).await?;
    match owner.zip(id) {
        Some((owner, status)) if owner.id == status.id => {
            Err(OpenError::ReplicaLocationsLost(path))
        }
        _ => Ok(None),
    }
}

/// False if `other` is new, and an error if it is another node's.
async fn is_ours_already(host: &Host, main: &DataDir, other: &Locked) -> Result<bool, OpenError> {
    match MainDirRef::read(&*host.disk, &other.layout).await? {
        Some(owner) if owner.id == main.id() => Ok(true),
        Some(_) => Err(OpenError::Foreign(other.path().into(), main.path().into())),
        None if other.is_used() => Err(OpenError::damaged(&other.layout.owner())),
        None => Ok(false),
    }
}
