//! An input is a byte that picks a data directory, and faults of five bytes each: a file, a kind,
//! a position and an amount.

use std::path::Path;

use skidway_records::{BatchBuilder, CheckedBatch, LeaderEpoch};
use skidway_sim::{PowerLoss, Sim, SimMachine};

use super::files::trimmed;
use super::storage::{FIXTURES, Node, PARTITIONS};
use crate::batches::fill;

const FLIP: u8 = 0;
const ZERO: u8 = 1;
const SHORTEN: u8 = 2;
const REMOVE: u8 = 3;

const MAX_FAULTS: usize = 8;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let seeds = FIXTURES.iter().zip(0..).flat_map(|(fixture, number)| {
        (0..fixture.files.0.len() as u8).map(move |file| vec![number, file, file % 4, 30, 0, 9])
    });
    seeds.collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let Some((fixture, faults)) = input.split_first() else {
        return false;
    };
    let (fixture, faults) = (&FIXTURES[usize::from(fixture % 2)], faults.as_chunks().0);
    let (mut files, mut hits) = (fixture.files.clone(), Vec::new());
    for &[file, kind, low, high, amount] in faults.iter().take(MAX_FAULTS) {
        let (number, kind) = (usize::from(file) % files.0.len(), kind % 4);
        let (path, bytes) = &mut files.0[number];
        hits.push((path.clone(), kind));
        let at = usize::from(u16::from_le_bytes([low, high])) % (trimmed(bytes).len() + 1);
        match kind {
            FLIP => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1 << (amount % 8)),
            ZERO => bytes[at..].iter_mut().take(2 * usize::from(amount)).for_each(|it| *it = 0),
            SHORTEN => bytes.truncate(at),
            _ => drop(files.0.remove(number)),
        }
        if files.0.is_empty() {
            break;
        }
    }
    let is_under = |path: &Path, directory| path.starts_with(Path::new("/data").join(directory));
    // A journal's last round can vanish without a trace, and so can both copies of a checkpoint.
    let leaves_evidence = match &hits[..] {
        [(path, ZERO | SHORTEN | REMOVE)] => !is_under(path, "journal"),
        [_] => true,
        hits => hits.iter().all(|(path, _)| is_under(path, "logs")),
    };

    let (sim, machine) = files.on_new_machine();
    let node = Node::start(&sim, &machine).unwrap();
    for (partition, written) in PARTITIONS.into_iter().zip(&fixture.batches) {
        let log = node.log(partition);
        let served = node.read_all(&log);
        for batch in &served {
            let base = batch.header().base_offset();
            // No CRC covers a leader epoch, so without a checkpoint its damage goes unnoticed.
            let plain = |it: &CheckedBatch| {
                if leaves_evidence { it.clone() } else { it.stamped(base, LeaderEpoch(0)) }
            };
            let original = written.iter().find(|it| it.header().base_offset() == base);
            assert_eq!(Some(plain(batch)), original.map(plain));
        }
        let is_reported = node.directory.lost().contains(&partition) || !log.damage().is_empty();
        assert!(served.len() == written.len() || is_reported || !leaves_evidence);
        node.search(&log);
    }
    check_next_start(&sim, &machine, node);
    true
}

/// Whatever the damage, a batch that is flushed after it outlives a loss of power.
fn check_next_start(sim: &Sim, machine: &SimMachine, node: Node) {
    let log = node.log(PARTITIONS[0]);
    let epoch = log.last_epoch().unwrap_or_default().max(LeaderEpoch(0));
    let batch = node.append(&log, fill(BatchBuilder::new()).finish(), epoch);
    machine.lose_power_with(PowerLoss::LoseAll);
    drop((log, node));
    let node = Node::start(sim, machine).unwrap();
    assert_eq!(node.read_all(&node.log(PARTITIONS[0])).pop(), Some(batch));
}
