//! Kafka's format, byte for byte.

use fastrand::Rng;

use super::*;
use crate::RecordError;

const KEY: &[u8] = b"\0\0\0\x01t";

#[test]
fn a_prepared_commit_is_written_in_version_1() {
    let (mut bench, producer) = Bench::begun();
    bench.pass(SECOND);
    bench.end(producer, Outcome::Commit, Protocol::Bumping).unwrap();
    bench.flush();
    let value = [
        &[0, 1][..],
        &1_i64.to_be_bytes(),
        &[0, 1],
        &10_000_i32.to_be_bytes(),
        &[2],
        &[2, 2, b'a', 2, 0, 0, 0, 0, 0],
        &1000_i64.to_be_bytes(),
        &0_i64.to_be_bytes(),
        &[3, 0, 8],
        &1_i64.to_be_bytes(),
        &[2, 2, 0, 2],
        &[4, 2, 0, 0],
    ];
    assert_eq!(bench.log[2], (KEY.into(), Some(value.concat())));
}

#[test]
fn a_newer_version_is_refused_and_an_unknown_type_is_passed_over() {
    let replay = |key, value| Loader::default().replay(key, Some(value));
    assert_eq!(replay(KEY, &[0, 2]), Err(RecordError::Version(2)));
    assert_eq!(replay(KEY, &[0, 1]), Err(RecordError::Malformed));
    assert_eq!(replay(&[0, 99], &[1]), Ok(()));
}

#[test]
fn damaged_records_are_refused_or_loaded_but_never_panic() {
    let (mut bench, producer) = Bench::begun();
    bench.end(producer, Outcome::Commit, Protocol::Bumping).unwrap();
    bench.flush();
    let (log, mut refused) = (bench.log.clone(), 0);
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let mut value = rng.choice(&log).unwrap().1.clone().unwrap();
        let position = rng.usize(..value.len());
        match rng.u8(..4) {
            0 => value.truncate(position),
            _ => value[position] = rng.u8(..),
        }
        let mut loader = Loader::default();
        refused += usize::from(loader.replay(KEY, Some(&value)).is_err());
        bench.rules = loader.finish(bench.cx(), CONFIG, bench.memory.clone());
        let _ = (bench.add(producer, 1), bench.init(None));
        bench.pass(2 * TIMEOUT);
    }
    assert!((500..1500).contains(&refused), "{refused}");
}
