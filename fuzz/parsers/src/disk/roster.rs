//! An input is [edits](super::files) to the files that tie two data directories together.

use std::path::PathBuf;
use std::sync::LazyLock;

use skidway_sim::{Sim, SimMachine};
use skidway_storage::{DataDirs, DirReplicas, OpenError, ReplicaLocations};

use super::files::Files;
use super::storage::PARTITIONS;

static FILES: LazyLock<Files> = LazyLock::new(|| {
    let sim = Sim::new(1);
    let machine = sim.machine("node");
    let dirs = open(&sim, &machine).unwrap();
    let replicas = DirReplicas { has_failed: false, partitions: PARTITIONS.into() };
    let directories = [(dirs.opened()[1].id(), replicas)].into();
    let locations = ReplicaLocations { directories, ..ReplicaLocations::default() };
    sim.block_on(dirs.save_replica_locations(&machine.host(), &locations));
    Files::of(&machine)
});

fn open(sim: &Sim, machine: &SimMachine) -> Result<DataDirs, OpenError> {
    let paths = ["/main", "/other"].map(PathBuf::from);
    sim.block_on(DataDirs::open(&machine.host(), &paths, 1))
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    FILES.idle_edits()
}

pub(crate) fn check(edits: &[u8]) -> bool {
    let (sim, machine) = FILES.edited(edits).on_new_machine();
    let Ok(dirs) = open(&sim, &machine) else {
        return false;
    };
    let (locations, lost) = (dirs.replica_locations().clone(), dirs.lost());
    assert!(dirs.offline().iter().all(|it| lost.contains(it)));
    sim.block_on(dirs.save_replica_locations(&machine.host(), &locations));
    drop(dirs);
    assert_eq!(open(&sim, &machine).unwrap().replica_locations(), &locations);
    true
}
