//! The first start on the files of an earlier release.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use skidway_simulator::{Cluster, NodeSpec};
use walkdir::WalkDir;

use crate::{ONE, ORDERS};

/// The files of a killed node, which has two directories.
fn sample(release: &str) -> Vec<(PathBuf, Vec<u8>)> {
    let samples =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../server/tests/black_box/released");
    let unpacked = tempfile::tempdir().unwrap();
    let mut unpack = Command::new("tar");
    unpack.args(["--extract", "--no-same-owner", "--file"]);
    unpack.arg(samples.join(format!("{release}.tar.gz")));
    assert!(unpack.current_dir(&unpacked).status().unwrap().success());
    let entries = WalkDir::new(&unpacked).sort_by_file_name().into_iter();
    let files = entries.map(Result::unwrap).filter(|it| it.file_type().is_file());
    let read = |file: walkdir::DirEntry| {
        let path = Path::new("/").join(file.path().strip_prefix(&unpacked).unwrap());
        (path, fs::read(file.path()).unwrap())
    };
    files.map(read).collect()
}

/// Starts a node on `files`, and runs it until it has begun this many writes and flushes. Gives
/// nothing if it is ready by then.
fn start_until(files: &[(PathBuf, Vec<u8>)], changes: u64) -> Option<Cluster> {
    let mut cluster = Cluster::new(changes);
    cluster.add(NodeSpec::alone(ONE.0).set("log.dirs", "/data,/second"));
    let (node, disk) = (cluster.node(ONE), cluster.machine(ONE).disk());
    files.iter().for_each(|(path, contents)| disk.write(path, contents));
    let is_due = || disk.stats().writes + disk.stats().flushes >= changes;
    let is_over = || is_due() || node.readiness().is_ok();
    assert!(cluster.sim().run_until(Cluster::TIMEOUT, is_over));
    is_due().then_some(cluster)
}

#[test]
fn a_loss_of_power_at_any_point_of_the_migration_loses_nothing() {
    let files = sample("0.1.0");
    let mut orders = Vec::from_iter((0..1000).map(|number| format!("order-{number}")));
    orders.push("only-in-the-journal".into());
    let mut changes = 1;
    while let Some(mut cluster) = start_until(&files, changes) {
        cluster.lose_power(ONE);
        cluster.restart(ONE);
        cluster.settle();
        assert!(cluster.read_all(ORDERS) == orders, "after {changes} changes");
        assert_eq!(cluster.read_all(("large", 0)).len(), 36);
        changes += 1;
    }
    assert!(changes > 20, "the node was ready after {changes} changes");
}
