//! What survives a crash and a loss of power, and what may not.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use skidway_host::{BLOCK, Budget, Chunk, File, Host, OpenMode, WriteMode};
use skidway_sim::{DiskOperation, PowerLoss, Sim, SimMachine};

fn block_of(byte: u8) -> Vec<Bytes> {
    let mut chunk = Chunk::new(BLOCK, &Budget::new(BLOCK));
    chunk.extend_from_slice(&[byte; BLOCK]);
    vec![chunk.bytes()]
}

/// A machine with `/file` open, which durably holds one block of ones.
struct Bench {
    sim: Sim,
    machine: SimMachine,
    host: Host,
    file: Rc<dyn File>,
}

impl Bench {
    fn new(seed: u64) -> Self {
        let sim = Sim::new(seed);
        let machine = sim.machine("node");
        machine.disk().write("/file", &[1; BLOCK]);
        let host = machine.host();
        let file = sim.block_on(host.disk.open(Path::new("/file"), OpenMode::Existing));
        Self { sim, machine, host, file: file.unwrap() }
    }

    fn write(&self, block: usize, byte: u8, mode: WriteMode) -> io::Result<()> {
        let position = (block * BLOCK) as u64;
        self.sim.block_on(self.file.write(position, block_of(byte), mode))
    }

    /// The first byte of each 512-byte sector.
    fn sectors(&self) -> Vec<u8> {
        let contents = self.machine.disk().read("/file").unwrap();
        let sectors = contents.chunks(512);
        assert!(sectors.clone().all(|it| it.iter().all(|&b| b == it[0])));
        sectors.map(|sector| sector[0]).collect()
    }

    fn blocks(&self) -> Vec<u8> {
        self.sectors().into_iter().step_by(8).collect()
    }
}

fn outcomes<T: Ord>(story: impl Fn(Bench) -> T) -> Vec<T> {
    let seen: BTreeSet<_> = (0..300).map(Bench::new).map(story).collect();
    seen.into_iter().collect()
}

#[test]
fn a_crash_keeps_what_was_written_and_perhaps_what_was_submitted() {
    let seen = outcomes(|bench| {
        bench.write(0, 2, WriteMode::Written).unwrap();
        drop(bench.file.write(4096, block_of(3), WriteMode::Written));
        bench.machine.crash();
        assert_eq!(bench.machine.host().system.boot_id(), bench.host.system.boot_id());
        bench.blocks()
    });
    assert_eq!(seen, [vec![2], vec![2, 3]]);
}

#[test]
fn a_flushed_write_survives_power_loss_but_does_not_cover_an_earlier_one() {
    let seen = outcomes(|bench| {
        bench.write(1, 2, WriteMode::Written).unwrap();
        bench.write(2, 3, WriteMode::Flushed).unwrap();
        bench.machine.lose_power();
        assert_ne!(bench.machine.host().system.boot_id(), bench.host.system.boot_id());
        bench.blocks()
    });
    assert_eq!(seen, [[1, 0, 3], [1, 2, 3]]);
}

#[test]
fn an_unflushed_write_tears_by_sector() {
    let seen = outcomes(|bench| {
        bench.write(0, 2, WriteMode::Written).unwrap();
        bench.machine.lose_power_with(PowerLoss::Tear);
        bench.sectors()
    });
    assert!(seen.len() > 30 && seen.contains(&vec![1; 8]) && seen.contains(&vec![2; 8]));
}

#[test]
fn a_flush_covers_only_writes_that_completed_before_it() {
    let seen = outcomes(|bench| {
        bench.write(0, 2, WriteMode::Written).unwrap();
        let flush = bench.file.flush();
        bench.write(1, 3, WriteMode::Written).unwrap();
        bench.sim.block_on(flush).unwrap();
        bench.machine.lose_power_with(PowerLoss::LoseAll);
        bench.blocks()
    });
    assert_eq!(seen, [[2]]);
}

#[test]
fn an_unflushed_cut_may_be_undone() {
    let seen = outcomes(|bench| {
        bench.sim.block_on(bench.file.set_size(512)).unwrap();
        bench.machine.lose_power();
        bench.sectors().len()
    });
    assert_eq!(seen, [1, 8]);
}

#[test]
fn a_name_is_never_reused_durably_before_it_is_freed() {
    let seen = outcomes(|bench| {
        let (disk, file) = (&bench.host.disk, Path::new("/file"));
        bench.sim.block_on(disk.rename(file, Path::new("/old"))).unwrap();
        bench.sim.block_on(disk.open(file, OpenMode::Create)).unwrap();
        bench.machine.lose_power();
        format!("{:?}", bench.machine.disk().files())
    });
    let expected =
        [r#"[("/file", 0), ("/old", 4096)]"#, r#"[("/file", 4096)]"#, r#"[("/old", 4096)]"#];
    assert_eq!(seen, expected);
}

#[test]
fn a_new_directory_needs_its_parent_flushed() {
    for (flushed, survives) in [(&["/dir"][..], false), (&["/dir", "/"], true)] {
        let Bench { sim, machine, host, .. } = Bench::new(0);
        let (dir, file) = (Path::new("/dir"), Path::new("/dir/new"));
        sim.block_on(host.disk.create_dir(dir)).unwrap();
        sim.block_on(host.disk.open(file, OpenMode::Create)).unwrap();
        for dir in flushed {
            sim.block_on(host.disk.flush_dir(Path::new(dir))).unwrap();
        }
        machine.lose_power_with(PowerLoss::LoseAll);
        assert_eq!(machine.disk().read(file).is_some(), survives);
    }
}

#[test]
fn a_flush_that_succeeds_after_a_failed_one_brings_nothing_back() {
    let seen = outcomes(|bench| {
        bench.write(0, 2, WriteMode::Written).unwrap();
        bench.machine.disk().fail_next(DiskOperation::Flush);
        bench.sim.block_on(bench.file.flush()).unwrap_err();
        bench.sim.block_on(bench.file.flush()).unwrap();
        bench.blocks()
    });
    assert_eq!(seen, [[1], [2]]);
}

#[test]
fn a_full_disk_takes_overwrites_and_nothing_new() {
    let bench = Bench::new(0);
    let disk = bench.machine.disk();
    disk.set_capacity(Some(disk.used()));
    bench.write(0, 2, WriteMode::Written).unwrap();
    let refused = bench.write(1, 3, WriteMode::Written).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::StorageFull);
    disk.mend();
    bench.write(1, 4, WriteMode::Written).unwrap();
    assert_eq!(bench.blocks(), [2, 4]);
}

#[test]
fn an_unaligned_write_is_refused() {
    let bench = Bench::new(0);
    let short = vec![block_of(2)[0].slice(..512)];
    for (position, buffers) in [(512, block_of(2)), (0, short)] {
        let write = bench.file.write(position, buffers, WriteMode::Written);
        let refused = bench.sim.block_on(write).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_halted_process_changes_nothing_more() {
    let bench = Bench::new(0);
    bench.host.system.halt("no reason");
    drop(bench.file.write(0, block_of(2), WriteMode::Flushed));
    while bench.sim.step() {}
    assert_eq!(bench.machine.halted().as_deref(), Some("no reason"));
    assert_eq!(bench.blocks(), [1]);
}

#[test]
fn the_space_in_use_is_always_that_of_the_files() {
    for seed in 0..50 {
        let sim = Sim::new(seed);
        let (machine, mut rng) = (sim.machine("node"), sim.rng());
        let (disk, mut host) = (machine.disk(), machine.host());
        disk.write("/a/x", &[1; 5000]);
        let snapshot = disk.snapshot();
        for _ in 0..60 {
            let dirs = ["/a", "/b"].map(Path::new);
            let (dir, other) = (dirs[rng.usize(..2)], dirs[rng.usize(..2)]);
            let [path, to] = [dir, other].map(|it| it.join(["x", "y"][rng.usize(..2)]));
            let size = rng.u64(..20_000);
            let resize = async |mode| host.disk.open(&path, mode).await?.set_size(size).await;
            // An operation may find its path missing, which must change nothing.
            match rng.u32(..10) {
                0 | 1 => drop(sim.block_on(resize(OpenMode::Create))),
                2 => drop(sim.block_on(resize(OpenMode::Replace))),
                3 => drop(sim.block_on(host.disk.rename(&path, &to))),
                4 => drop(sim.block_on(host.disk.rename(dir, other))),
                5 => drop(sim.block_on(host.disk.remove_file(&path))),
                6 => drop(sim.block_on(host.disk.flush_dir(dir))),
                7 => drop(sim.block_on(host.disk.create_dir(dir))),
                8 => disk.restore(&snapshot, "/a"),
                _ => {
                    machine.lose_power();
                    host = machine.host();
                }
            }
            let sizes = disk.files().into_iter().map(|it| it.1.next_multiple_of(BLOCK as u64));
            assert_eq!(disk.used(), sizes.sum::<u64>(), "seed {seed}");
        }
    }
}
