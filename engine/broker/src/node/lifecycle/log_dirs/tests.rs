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
    let opened = DISKS.map(|id| (id, Path::new("/data")));
    LogDirAssignment::new(ME, &opened[..disks], Vec::new(), &locations, &image)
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
    let place = |log_dirs: &mut LogDirAssignment, index| log_dirs.place(id(index), &state).unwrap();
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
    let change = |directory| Unsaved::Changes(vec![LocationChange::Directory(id(1), directory)]);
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
    let directories = [(DISKS[1], holdings)].into();
    let locations = ReplicaLocations { directories, ..ReplicaLocations::default() };
    assert_eq!((log_dirs.take_unsaved(), log_dirs.locations()), (Unsaved::All, locations));
    assert_eq!(log_dirs.place(id(1), &partition(7, &[1])), Some(0));
}
