//! Each target accepts its seeds, and holds up under a few mutations of them.

use std::panic::catch_unwind;

use fastrand::Rng;
use skidway_fuzz::*;

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    let start = rng.usize(..input.len());
    let run = start..input.len().min(start + (1 << rng.u8(..4)));
    match rng.u8(..8) {
        0 => drop(input.drain(run)),
        1 => input.insert(start, rng.u8(..)),
        2 | 3 => input[run].fill([0, 0x7f, 0x80, 0xff][rng.usize(..4)]),
        _ => input[start] ^= 1 << rng.u8(..8),
    }
}

fn exercise(target: &Target, mutations: u64) {
    let seeds = (target.seeds)();
    for (number, seed) in seeds.iter().enumerate() {
        assert!((target.check)(seed), "seed {number} is refused: {}", seed.escape_ascii());
    }
    let mut accepted = 0;
    for number in 0..mutations {
        let rng = &mut Rng::with_seed(number);
        let mut input = rng.choice(&seeds).unwrap().clone();
        mutate(&mut input, rng);
        match catch_unwind(|| (target.check)(&input)) {
            Ok(is_accepted) => accepted += u64::from(is_accepted),
            Err(_) => panic!("mutation {number} is a finding: {}", input.escape_ascii()),
        }
    }
    assert!(accepted * 20 > mutations, "only {accepted} were accepted");
}

macro_rules! tests {
    ($($name:ident: $target:ident, $mutations:literal;)*) => {$(
        #[test]
        fn $name() {
            exercise(&$target, $mutations);
        }
    )*};
}

tests! {
    batches: BATCHES, 500;
    broker: BROKER, 10;
    certificates: CERTIFICATES, 500;
    config: CONFIG, 200;
    coordinator_records: COORDINATOR_RECORDS, 500;
    damage: DAMAGE, 30;
    logins: LOGINS, 500;
    metadata_log: METADATA_LOG, 50;
    peer_frames: PEER_FRAMES, 500;
    recovery: RECOVERY, 30;
    replies: REPLIES, 2000;
    requests: REQUESTS, 2000;
    roster: ROSTER, 30;
    snapshots: SNAPSHOTS, 500;
}
