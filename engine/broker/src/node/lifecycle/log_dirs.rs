//! Which data directory holds which replica, and what becomes of those whose directory has failed.
//!
//! Such a replica is *offline*: no shard has it, and the controller is told to stop believing in it.
//! It starts again, empty, in another directory only when that can lose nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skidway_metadata::{Image, Partition, RemainingLog, Resignation};
use skidway_records::{LeaderEpoch, NodeId, PartitionId, TopicId};
use skidway_settings::CordonedDirs;
use skidway_storage::{CopyError, DirReplicas, LocationChange, LogRef, ReplicaLocations};
use uuid::Uuid;

use super::preferred_dirs::PreferredDirs;

/// The index of the directory that holds the metadata.
const MAIN: usize = 0;

pub(super) struct LogDirAssignment {
    node: NodeId,
    /// Those that were opened.
    directories: Vec<Directory>,
    online: BTreeMap<PartitionId, usize>,
    offline: BTreeMap<PartitionId, Offline>,
    /// The directories that operators chose, by id. The balancer leaves these replicas alone.
    pins: BTreeMap<PartitionId, Uuid>,
    pub(super) preferred: PreferredDirs,
    leftovers: BTreeSet<LogRef>,
    unsaved: Unsaved,
    rebuilds: u64,
}

/// What the list of replica locations on disk lacks.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unsaved {
    Changes(Vec<LocationChange>),
    /// It must be replaced, because it also says which directories have failed.
    All,
}

#[derive(Default)]
struct Directory {
    id: Uuid,
    path: PathBuf,
    replicas: usize,
    has_failed: bool,
    is_full: bool,
    is_filling: bool,
    is_cordoned: bool,
}

struct Offline {
    directory: Uuid,
    state: OfflineState,
}

/// What the controller makes of an offline replica.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OfflineState {
    /// It was offline at the start, and no metadata has been seen yet.
    Absent,
    /// No metadata has been seen since it went offline.
    Unknown,
    /// It may be taken for complete. Even outside the ISR: the leader of this epoch may have seen
    /// it catch up, and have a proposal on its way.
    MayCountAsComplete(LeaderEpoch),
    /// It was listed as offline in a later epoch, in which it has spoken to no leader and reported
    /// no log. So only an operator can make it lead.
    Acknowledged,
}

impl LogDirAssignment {
    /// `opened` has the directories' ids and paths, the main one first, and `in_main` what was found in
    /// that. Whatever `image` does not assign to `node` is left out.
    pub(super) fn new(
        node: NodeId,
        opened: &[(Uuid, &Path)],
        in_main: Vec<PartitionId>,
        locations: &ReplicaLocations,
        image: &Image,
    ) -> Self {
        let directory = |&(id, path): &(Uuid, &Path)| Directory {
            id,
            path: path.into(),
            ..Directory::default()
        };
        // Recovery has deleted those in the directories that were opened.
        let remains = |log: &&LogRef| opened.iter().all(|&(id, _)| id != log.directory);
        let mut log_dirs = Self {
            node,
            directories: opened.iter().map(directory).collect(),
            online: BTreeMap::new(),
            offline: BTreeMap::new(),
            pins: BTreeMap::new(),
            preferred: PreferredDirs::default(),
            leftovers: locations.leftovers.iter().filter(remains).copied().collect(),
            unsaved: if *locations == ReplicaLocations::default() {
                Unsaved::Changes(Vec::new())
            } else {
                Unsaved::All
            },
            rebuilds: 0,
        };
        let mut found = BTreeMap::from_iter(in_main.into_iter().map(|id| (id, opened[MAIN].0)));
        for (&directory, holdings) in &locations.directories {
            found.extend(holdings.partitions.iter().map(|&id| (id, directory)));
        }
        found.retain(|&id, _| image.partition(id).is_some_and(|it| it.replicas.contains(&node)));
        for (id, directory) in found {
            match log_dirs.index_of(directory) {
                Some(index) => log_dirs.settle(id, index),
                None => log_dirs.take_offline(id, directory, OfflineState::Absent),
            }
            // A move to a directory that is gone is given up.
            let may_hold = |pin: &&Uuid| **pin == directory || log_dirs.index_of(**pin).is_some();
            let pin = locations.pins.get(&id).filter(may_hold);
            log_dirs.pins.extend(pin.map(|&pin| (id, pin)));
        }
        log_dirs
    }

    /// The directory whose log of the partition is the replica. Any other's is stale.
    pub(super) fn of(&self, id: PartitionId) -> Option<usize> {
        self.online.get(&id).copied()
    }

    /// How many of the offline replicas count in the `out_of_sync` of this node's load.
    pub(super) fn offline_out_of_sync(&self, image: &Image) -> usize {
        let partitions = self.offline.keys().filter_map(|&id| image.partition(id));
        let is_owed =
            |it: &Partition| it.replicas.contains(&self.node) && !it.adding.contains(&self.node);
        partitions.filter(|it| is_owed(it) && !it.isr.contains(&self.node)).count()
    }

    pub(super) fn is_offline(&self, id: PartitionId) -> bool {
        self.offline.contains_key(&id)
    }

    pub(super) fn offline_replicas(&self) -> usize {
        self.offline.len()
    }

    pub(super) fn rebuilds(&self) -> u64 {
        self.rebuilds
    }

    pub(super) fn set_full(&mut self, directory: usize, is_full: bool) {
        self.directories[directory].is_full = is_full;
    }

    pub(super) fn set_filling(&mut self, filling: &BTreeSet<usize>) {
        for (index, directory) in self.directories.iter_mut().enumerate() {
            directory.is_filling = filling.contains(&index);
        }
    }

    pub(super) fn cordon(&mut self, cordoned: &CordonedDirs) {
        self.directories.iter_mut().for_each(|it| it.is_cordoned = cordoned.contains(&it.path));
    }

    pub(super) fn is_cordoned(&self, directory: usize) -> bool {
        self.directories[directory].is_cordoned
    }

    pub(super) fn is_pinned(&self, id: PartitionId) -> bool {
        self.pins.contains_key(&id)
    }

    pub(super) fn pinned(&self) -> BTreeSet<PartitionId> {
        self.pins.keys().copied().collect()
    }

    /// Notes an operator's choice of directory. With only one there is no choice, and no roster.
    pub(super) fn set_pin(&mut self, id: PartitionId, directory: Option<usize>) {
        let pin =
            directory.filter(|_| self.directories.len() > 1).map(|it| self.directories[it].id);
        let earlier = match pin {
            Some(pin) => self.pins.insert(id, pin),
            None => self.pins.remove(&id),
        };
        if earlier != pin {
            self.note_change(LocationChange::Pin(id, pin));
        }
    }

    /// For a replica that is about to be placed.
    pub(super) fn pin_if_preferred(&mut self, id: PartitionId, topic: &Arc<str>) {
        if let Some(directory) = self.preferred.take(topic, id.index)
            && self.of(id).is_none()
        {
            self.set_pin(id, Some(directory));
        }
    }

    /// The replicas that are not where an operator wants them, and where that is.
    pub(super) fn unfinished_moves(&self) -> Vec<(PartitionId, usize)> {
        let pins = self.pins.iter().filter_map(|(&id, &pin)| Some((id, self.index_of(pin)?)));
        pins.filter(|&(id, to)| self.of(id).is_some_and(|present| present != to)).collect()
    }

    pub(super) fn set_leftover(&mut self, log: LogRef, is_leftover: bool) {
        if is_leftover {
            self.leftovers.insert(log);
        } else {
            self.leftovers.remove(&log);
        }
        self.note_change(LocationChange::Leftover(log, is_leftover));
    }

    /// Makes the complete copy `new` the replica, and `old` a leftover.
    pub(super) fn switch(
        &mut self,
        id: PartitionId,
        old: LogRef,
        new: LogRef,
    ) -> Result<(), CopyError> {
        let working = |log: LogRef| {
            let index = self.index_of(log.directory);
            index.filter(|&it| !self.directories[it].has_failed).ok_or(CopyError::Failed)
        };
        let (from, to) = (working(old)?, working(new)?);
        if self.of(id) != Some(from) {
            return Err(CopyError::Closed);
        }
        self.remove(id);
        self.settle(id, to);
        self.set_leftover(new, false);
        self.set_leftover(old, true);
        Ok(())
    }

    /// Takes a directory's replicas offline, and gives them. They must be placed again.
    pub(super) fn fail(&mut self, directory: usize) -> Vec<PartitionId> {
        if std::mem::replace(&mut self.directories[directory].has_failed, true) {
            return Vec::new();
        }
        let held = self.online.iter().filter(|&(_, &home)| home == directory);
        let held: Vec<_> = held.map(|(&id, _)| id).collect();
        for &id in &held {
            self.remove(id);
            self.take_offline(id, self.directories[directory].id, OfflineState::Unknown);
        }
        held
    }

    /// The directory for this node's replica of a partition, unless it has none or that is offline.
    pub(super) fn place(&mut self, id: PartitionId, partition: &Partition) -> Option<usize> {
        if !partition.replicas.contains(&self.node) {
            self.remove(id);
            self.set_pin(id, None);
            return None;
        }
        if let Some(directory) = self.of(id) {
            return Some(directory);
        }
        if let Some(offline) = self.offline.get_mut(&id) {
            if !offline.may_start_again(self.node, partition) {
                return None;
            }
            self.remove(id);
            self.rebuilds += 1;
        }
        let working = self.directories.iter().enumerate();
        let working = working.filter(|(_, it)| !it.has_failed);
        let pin = self.pins.get(&id).copied();
        let rank = |it: &Directory| {
            (it.is_cordoned, it.is_full, Some(it.id) != pin, it.is_filling, it.replicas)
        };
        let directory = working.min_by_key(|(_, it)| rank(it)).map_or(MAIN, |(index, _)| index);
        if Some(self.directories[directory].id) != pin {
            self.set_pin(id, None);
        }
        self.settle(id, directory);
        Some(directory)
    }

    pub(super) fn forget(&mut self, topic: TopicId) {
        let all = [0, i32::MAX].map(|index| PartitionId { topic, index });
        let online = self.online.range(all[0]..=all[1]).map(|(&id, _)| id);
        let offline = self.offline.range(all[0]..=all[1]).map(|(&id, _)| id);
        for id in Vec::from_iter(online.chain(offline)) {
            self.remove(id);
            self.set_pin(id, None);
        }
    }

    /// What the controller has yet to hear, as far as `image` shows.
    pub(super) fn resignations(&self, image: &Image) -> Vec<Resignation> {
        let believed = self.offline.iter();
        let believed = believed.filter(|(_, it)| it.state != OfflineState::Acknowledged);
        let resign = |(&partition, _)| {
            Some(Resignation {
                partition,
                leader_epoch: image.partition(partition)?.leader_epoch,
                remains: RemainingLog::Offline,
            })
        };
        believed.filter_map(resign).collect()
    }

    /// It must be durable before a shard acts on what was placed.
    pub(super) fn take_unsaved(&mut self) -> Unsaved {
        std::mem::replace(&mut self.unsaved, Unsaved::Changes(Vec::new()))
    }

    /// The whole list of replica locations.
    pub(super) fn locations(&self) -> ReplicaLocations {
        let mut locations = BTreeMap::<Uuid, DirReplicas>::new();
        for (&id, &directory) in self.online.iter().filter(|&(_, &home)| home != MAIN) {
            let holdings = locations.entry(self.directories[directory].id).or_default();
            holdings.partitions.push(id);
        }
        for (&id, offline) in &self.offline {
            let holdings = locations.entry(offline.directory).or_default();
            holdings.has_failed = true;
            holdings.partitions.push(id);
        }
        let (pins, leftovers) = (self.pins.clone(), self.leftovers.clone());
        ReplicaLocations { directories: locations, pins, leftovers }
    }

    fn index_of(&self, directory: Uuid) -> Option<usize> {
        self.directories.iter().position(|it| it.id == directory)
    }

    fn note_change(&mut self, change: LocationChange) {
        if let Unsaved::Changes(changes) = &mut self.unsaved {
            changes.push(change);
        }
    }

    fn settle(&mut self, id: PartitionId, directory: usize) {
        self.online.insert(id, directory);
        self.directories[directory].replicas += 1;
        if directory != MAIN {
            self.note_change(LocationChange::Directory(id, Some(self.directories[directory].id)));
        }
    }

    fn take_offline(&mut self, id: PartitionId, directory: Uuid, state: OfflineState) {
        self.offline.insert(id, Offline { directory, state });
        self.unsaved = Unsaved::All;
    }

    fn remove(&mut self, id: PartitionId) {
        if let Some(directory) = self.online.remove(&id) {
            self.directories[directory].replicas -= 1;
            if directory != MAIN {
                self.note_change(LocationChange::Directory(id, None));
            }
        }
        if self.offline.remove(&id).is_some() {
            self.unsaved = Unsaved::All;
        }
    }
}

impl Offline {
    /// Takes in the latest metadata, and says whether an empty log may replace the replica.
    fn may_start_again(&mut self, node: NodeId, partition: &Partition) -> bool {
        let is_listed = partition.offline.contains(&node);
        match self.state {
            // It has spoken to no leader in this run, and the registration named it.
            OfflineState::Absent if is_listed => self.state = OfflineState::Acknowledged,
            OfflineState::Absent | OfflineState::Unknown => {
                self.state = OfflineState::MayCountAsComplete(partition.leader_epoch)
            }
            OfflineState::MayCountAsComplete(epoch)
                if partition.leader_epoch > epoch && is_listed =>
            {
                self.state = OfflineState::Acknowledged;
            }
            OfflineState::MayCountAsComplete(_) | OfflineState::Acknowledged => {}
        }
        // Without a leader, the failed disk may hold the only copy of acknowledged records. So long
        // as the replica reports no log, the controller waits for it.
        self.state == OfflineState::Acknowledged && partition.leader.is_some()
    }
}

#[cfg(test)]
mod tests;
