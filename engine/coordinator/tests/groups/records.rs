//! Kafka's formats, byte for byte.

use fastrand::Rng;
use skidway_coordinator::{Loader, MemberRef, RecordError, partition_for};
use skidway_records::Timestamp;

use crate::bench::*;

const KEY: &[u8] = b"\0\x01\0\x01g\0\x01a\0\0\0\x02";

#[test]
fn a_group_goes_to_the_partition_of_javas_hash() {
    // Java gives 99162322, the lowest integer, and 1772899 for the two halves of the emoji.
    let partitions = ["hello", "polygenelubricants", "😀"].map(|group| partition_for(group, 50));
    assert_eq!(partitions, [22, 0, 49]);
}

#[test]
fn an_offset_is_written_in_version_4() {
    let mut bench = Bench::new();
    bench.pass(SECOND);
    bench.commit(MemberRef::NON_MEMBER, "a", 2, 7).unwrap();
    let value = [
        &[0, 4][..],
        &7_i64.to_be_bytes(),
        &[0xff; 4],
        &[1],
        &1000_i64.to_be_bytes(),
        &[1, 0, 16],
        &1_u128.to_be_bytes(),
    ];
    assert_eq!(bench.log(), [(KEY.into(), Some(value.concat()), Timestamp(1000), Kind::Plain)]);
}

#[test]
fn a_newer_version_is_refused_and_an_unknown_type_is_passed_over() {
    let replay = |key, value| Loader::default().replay(key, Some(value), Timestamp(0));
    assert_eq!(replay(KEY, &[0, 5]), Err(RecordError::Version(5)));
    assert_eq!(replay(KEY, &[0, 4]), Err(RecordError::Malformed));
    assert_eq!(replay(&[0, 99], &[1]), Ok(()));
}

#[test]
fn damaged_records_are_refused_or_loaded_but_never_panic() {
    let mut bench = Bench::new();
    let [leader, _] = bench.pair([Some("one"), None]);
    bench.commit(sender(&leader), "a", 0, 5).unwrap();
    bench.pass(2 * SESSION);
    bench.beat(enter("x")).unwrap();
    bench.beat(enter("y")).unwrap();
    let (log, mut refused) = (bench.log().to_vec(), 0);
    for seed in 0..500 {
        let (mut rng, mut loader) = (Rng::with_seed(seed), Loader::default());
        for (mut key, mut value, time, _) in log.clone() {
            let bytes = value.as_mut().filter(|_| rng.bool()).unwrap_or(&mut key);
            let place = rng.usize(..bytes.len());
            match rng.u8(..8) {
                0 => bytes.truncate(place),
                1 | 2 => bytes[place] = rng.u8(..),
                _ => {}
            }
            refused += usize::from(loader.replay(&key, value.as_deref(), time).is_err());
        }
        bench.rules =
            loader.finish(bench.world.cx(), bench.config.clone(), bench.memory.clone(), seed);
        let _ = (bench.beat(enter("x")), bench.join(join("")));
        bench.pass(2 * REBALANCE);
    }
    assert!(refused > 500);
}
