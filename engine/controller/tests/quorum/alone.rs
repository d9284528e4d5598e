//! A quorum of one, and its disk.

use std::cell::Cell;
use std::rc::Rc;

use skidway_controller::{Config, ControllerHandle, StartError};
use skidway_host::BLOCK;
use skidway_host::document::Format;
use skidway_sim::DiskOperation;

use crate::cluster::{Broker, Cluster, DIR, OFTEN, SECOND, config};

fn with_words(seed: u64, count: u32) -> Cluster {
    let mut cluster = Cluster::new(seed, &[]);
    cluster.settings.push(OFTEN);
    cluster.start(1);
    cluster.fill(1, count);
    cluster
}

#[test]
fn a_lone_node_serves_at_once_and_then_leaves_its_disk_alone() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.start(1);
    cluster.settle();
    assert!(cluster.sim.elapsed() < SECOND / 4);
    assert_eq!(cluster.node(1).control.bound_address(), None);

    let (index, stats) = (cluster.node(1).control.index(), cluster.machine(1).disk().stats());
    cluster.sim.run_for(600 * SECOND);
    assert_eq!(cluster.node(1).control.index(), index);
    assert_eq!(cluster.machine(1).disk().stats(), stats);
}

#[test]
fn every_answer_survives_losing_power_at_any_step() {
    for seed in 0..100 {
        let mut cluster = with_words(seed, seed as u32 % 20);
        let id = cluster.node(1).control.image().cluster_id();
        let (node, answered) = (cluster.node(1).clone(), Rc::new(Cell::new(0)));
        let count = answered.clone();
        node.host.clone().spawn(async move {
            while let Ok(position) = node.note(&format!("more-{}", count.get())).await {
                count.set(position + 1);
            }
        });
        (0..cluster.sim.rng().usize(..300)).for_each(|_| _ = cluster.sim.step());
        cluster.lose_power(1);
        cluster.start(1);
        let kept = cluster.note(1, "").unwrap();
        assert!(kept >= answered.get().max(seed as u32 % 20), "seed {seed}");
        assert_eq!(cluster.node(1).control.image().cluster_id(), id);
    }
}

#[test]
fn snapshots_keep_the_files_from_growing() {
    let cluster = with_words(2, 20);
    let files = cluster.machine(1).disk().files();
    cluster.fill(1, 200);
    assert!(cluster.node(1).control.counters().snapshots >= 10);
    assert_eq!(cluster.machine(1).disk().files(), files);
}

#[test]
fn a_full_disk_stops_neither_the_log_nor_snapshots_nor_a_restart() {
    let mut cluster = with_words(3, 1);
    let machine = cluster.machine(1);
    machine.disk().set_capacity(Some(machine.disk().used()));
    cluster.fill(1, 100);
    cluster.crash(1);
    cluster.start(1);
    assert_eq!(cluster.note(1, "last"), Ok(101));
}

#[test]
fn metadata_that_outgrows_its_reserve_waits_for_room() {
    let cluster = with_words(4, 1);
    let (machine, word) = (cluster.machine(1), "x".repeat(1 << 20));
    machine.disk().set_capacity(Some(machine.disk().used()));
    assert!(cluster.note(1, &word).is_err());
    machine.disk().set_capacity(None);
    assert_eq!(cluster.note(1, "next"), Ok(2));
}

#[test]
fn a_failed_write_halts_the_node() {
    let cluster = with_words(5, 1);
    let (machine, node) = (cluster.machine(1), cluster.node(1).clone());
    machine.disk().fail_next(DiskOperation::Write);
    node.host.clone().spawn(async move { panic!("answered: {:?}", node.note("lost").await) });
    cluster.wait(SECOND, || machine.halted().is_some());
    assert!(machine.halted().unwrap().contains(DIR));
}

#[test]
fn damage_is_either_harmless_or_refused_with_the_name_of_the_file() {
    let mut refused = 0;
    for seed in 0..150 {
        let mut cluster = with_words(seed, 25);
        cluster.sim.run_for(SECOND / 4);
        cluster.crash(1);
        let (machine, mut random) = (cluster.machine(1), cluster.sim.rng());
        let name = ["head", "log-0", "log-1"][random.usize(..3)];
        let (disk, path) = (machine.disk(), format!("{DIR}/{name}"));
        let blocks = (disk.read(&path).unwrap().len() / BLOCK).min(12) as u64;
        let position = random.u64(..blocks) * BLOCK as u64 + random.u64(..100);
        match random.usize(..6) {
            0 => disk.remove(&path),
            1 => disk.shorten(&path, position),
            _ => disk.flip_bit(&path, position * 8 + random.u64(..8)),
        }
        match cluster.try_start(1, &[]) {
            Ok(()) => assert_eq!(cluster.note(1, ""), Ok(25), "seed {seed}"),
            Err(error) => {
                assert!(error.to_string().contains(&path), "seed {seed}: {error}");
                assert!(cluster.try_start(1, &[]).is_err(), "seed {seed}");
                refused += 1;
            }
        }
    }
    assert!(refused > 15, "only {refused} hit anything");
}

#[test]
fn missing_metadata_beside_partitions_is_no_new_cluster() {
    let cluster = Cluster::new(6, &[]);
    let config = Config { holds_partitions: true, ..config(Default::default()) };
    let start = ControllerHandle::start(cluster.machine(1).host(), config, Rc::<Broker>::default());
    assert!(matches!(cluster.sim.block_on(start), Err(StartError::Damaged(_))));
}

#[test]
fn a_newer_format_and_another_node_id_are_refused() {
    let mut cluster = with_words(7, 1);
    cluster.crash(1);
    let error = cluster.try_start(1, &[("node.id", "2")]).unwrap_err();
    assert!(error.to_string().contains("belongs to node 1, not node 2"), "{error}");

    let newer = Format { magic: *b"SKIDMHED", version: 2 };
    cluster.machine(1).disk().write(format!("{DIR}/head"), &newer.encode(&[]));
    let error = cluster.try_start(1, &[]).unwrap_err();
    assert!(error.to_string().contains("format version 2"), "{error}");
}
