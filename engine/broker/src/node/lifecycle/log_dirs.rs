//! Which data directory holds which replica, and what becomes of those whose directory has failed.
//!
//! Such a replica is *offline*: no shard has it, and the controller is told to stop believing in it.
//! It starts again, empty, in another directory only when that can lose nothing.

use std::collections::BTreeMap;

use skidway_metadata::{Image, Partition, RemainingLog, Resignation};
use skidway_records::{LeaderEpoch, NodeId, PartitionId, TopicId};
use skidway_storage::{DirReplicas, LocationChange, ReplicaLocations};
use uuid::Uuid;

/// The index of the directory that holds the metadata.
const MAIN: usize = 0;

pub(super) struct LogDirAssignment {
    node: NodeId,
    /// Those that were opened.
    directories: Vec<Directory>,
    online: BTreeMap<PartitionId, usize>,
    offline: BTreeMap<PartitionId, Offline>,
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

struct Directory {
    id: Uuid,
    replicas: usize,
    has_failed: bool,
    is_full: bool,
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
    /// `opened` has the ids of the directories, the main one's first, and `in_main` what was found in
    /// that. Whatever `image` does not assign to `node` is left out.
    pub(super) fn new(
        node: NodeId,
        opened: &[Uuid],
        in_main: Vec<PartitionId>,
        locations: &ReplicaLocations,
        image: &Image,
    ) -> Self {
        let directory =
            |&id: &Uuid| Directory { id, replicas: 0, has_failed: false, is_full: false };
        let mut log_dirs = Self {
            node,
            directories: opened.iter().map(directory).collect(),
            online: BTreeMap::new(),
            offline: BTreeMap::new(),
            unsaved: if locations.0.is_empty() {
                Unsaved::Changes(Vec::new())
            } else {
                Unsaved::All
            },
            rebuilds: 0,
        };
        let mut found = BTreeMap::from_iter(in_main.into_iter().map(|id| (id, opened[MAIN])));
        for (&directory, holdings) in &locations.0 {
            found.extend(holdings.partitions.iter().map(|&id| (id, directory)));
        }
        found.retain(|&id, _| image.partition(id).is_some_and(|it| it.replicas.contains(&node)));
        for (id, directory) in found {
            match opened.iter().position(|&it| it == directory) {
                Some(index) => log_dirs.settle(id, index),
                None => log_dirs.take_offline(id, directory, OfflineState::Absent),
            }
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

    pub(super) fn offline_replicas(&self) -> usize {
        self.offline.len()
    }

    pub(super) fn rebuilds(&self) -> u64 {
        self.rebuilds
    }

    pub(super) fn set_full(&mut self, directory: usize, is_full: bool) {
        self.directories[directory].is_full = is_full;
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
        let emptiest = working.min_by_key(|(_, it)| (it.is_full, it.replicas));
        let directory = emptiest.map_or(MAIN, |(index, _)| index);
        self.settle(id, directory);
        Some(directory)
    }

    pub(super) fn forget(&mut self, topic: TopicId) {
        let all = [0, i32::MAX].map(|index| PartitionId { topic, index });
        let online = self.online.range(all[0]..=all[1]).map(|(&id, _)| id);
        let offline = self.offline.range(all[0]..=all[1]).map(|(&id, _)| id);
        for id in Vec::from_iter(online.chain(offline)) {
            self.remove(id);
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
        ReplicaLocations(locations)
    }

    fn note_change(&mut self, partition: PartitionId, directory: Option<Uuid>) {
        if let Unsaved::Changes(changes) = &mut self.unsaved {
            changes.push(LocationChange { partition, directory });
        }
    }

    fn settle(&mut self, id: PartitionId, directory: usize) {
        self.online.insert(id, directory);
        self.directories[directory].replicas += 1;
        if directory != MAIN {
            self.note_change(id, Some(self.directories[directory].id));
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
                self.note_change(id, None);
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
mod tests {
    use super::*;

    const ME: NodeId = NodeId(1);
    const DISKS: [Uuid; 3] = [Uuid::from_u128(1), Uuid::from_u128(2), Uuid::from_u128(3)];

    fn id(index: i32) -> PartitionId {
        let topic = TopicId(Uuid::max());
        PartitionId { topic, index }
    }

    /// On brokers 1 and 2, and led by the first of `isr`.
    fn partition(epoch: i32, isr: &[i32]) -> Partition {
        Partition {
            replicas: [ME, NodeId(2)].into_iter().collect(),
            isr: isr.iter().copied().map(NodeId).collect(),
            leader: isr.first().copied().map(NodeId),
            leader_epoch: LeaderEpoch(epoch),
            ..Partition::default()
        }
    }

    /// As [`partition`], once the controller has heard that our replica is offline.
    fn heard(epoch: i32, isr: &[i32]) -> Partition {
        Partition { offline: [ME].into_iter().collect(), ..partition(epoch, isr) }
    }

    fn log_dirs(disks: usize) -> LogDirAssignment {
        let (locations, image) = (ReplicaLocations::default(), Image::default());
        LogDirAssignment::new(ME, &DISKS[..disks], Vec::new(), &locations, &image)
    }

    /// Partition 1 was on the second of two disks, which failed while the metadata was `then`.
    fn after_a_failure(then: &Partition) -> LogDirAssignment {
        let mut log_dirs = log_dirs(2);
        log_dirs.place(id(0), then);
        assert_eq!(log_dirs.place(id(1), then), Some(1));
        assert_eq!(log_dirs.fail(1), [id(1)]);
        assert_eq!(log_dirs.place(id(1), then), None);
        log_dirs
    }

    #[test]
    fn a_new_replica_goes_to_the_working_directory_with_room_that_has_the_fewest() {
        let (mut log_dirs, state) = (log_dirs(3), partition(0, &[1]));
        let place =
            |log_dirs: &mut LogDirAssignment, index| log_dirs.place(id(index), &state).unwrap();
        assert_eq!([0, 1, 2, 3].map(|it| place(&mut log_dirs, it)), [0, 1, 2, 0]);
        log_dirs.set_full(1, true);
        assert_eq!([1, 4, 5].map(|it| place(&mut log_dirs, it)), [1, 2, 0]);
        log_dirs.fail(2);
        assert_eq!(place(&mut log_dirs, 6), 0);
    }

    #[test]
    fn one_directory_needs_no_location_list() {
        let mut log_dirs = log_dirs(1);
        log_dirs.place(id(0), &partition(0, &[1]));
        log_dirs.forget(id(0).topic);
        assert_eq!((log_dirs.of(id(0)), log_dirs.take_unsaved()), (None, Unsaved::Changes(vec![])));
    }

    #[test]
    fn a_new_or_deleted_replica_is_one_change_to_the_location_list() {
        let mut log_dirs = log_dirs(2);
        let change =
            |directory| Unsaved::Changes(vec![LocationChange { partition: id(1), directory }]);
        for index in 0..2 {
            log_dirs.place(id(index), &partition(0, &[1]));
        }
        assert_eq!(log_dirs.take_unsaved(), change(Some(DISKS[1])));
        log_dirs.forget(id(0).topic);
        assert_eq!(log_dirs.take_unsaved(), change(None));
    }

    #[test]
    fn a_replica_outside_the_isr_is_not_emptied_while_a_proposal_could_admit_it() {
        let mut log_dirs = after_a_failure(&partition(5, &[2]));
        for unsafe_yet in [
            partition(5, &[2]),
            partition(5, &[2, 1]),
            partition(6, &[1]),
            heard(5, &[2]),
            partition(7, &[2]),
        ] {
            assert_eq!(log_dirs.place(id(1), &unsafe_yet), None);
        }
        assert_eq!(log_dirs.place(id(1), &heard(8, &[2])), Some(0));
        assert_eq!(
            (log_dirs.take_unsaved(), log_dirs.locations()),
            (Unsaved::All, ReplicaLocations::default())
        );
    }

    #[test]
    fn a_replica_stays_offline_and_on_the_location_list_until_its_partition_has_a_leader() {
        let mut log_dirs = after_a_failure(&partition(5, &[1]));
        assert_eq!(log_dirs.place(id(1), &heard(6, &[])), None);
        let holdings = DirReplicas { has_failed: true, partitions: vec![id(1)] };
        let locations = ReplicaLocations([(DISKS[1], holdings)].into());
        assert_eq!((log_dirs.take_unsaved(), log_dirs.locations()), (Unsaved::All, locations));
        assert_eq!(log_dirs.place(id(1), &partition(7, &[1])), Some(0));
    }
}
