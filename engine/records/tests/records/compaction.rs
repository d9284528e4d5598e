use fastrand::Rng;
use skidway_records::*;

use crate::samples::*;

#[test]
fn kept_records_and_the_batchs_identity_are_unchanged() {
    let codecs = &mut Codecs::default();
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let built = builder(&random_samples(rng)).producer(PRODUCER, Sequence(5)).transactional();
        let codec = rng.choice(CODECS).unwrap();
        let batch = built.compress(codec.into(), codecs).stamped(Offset(90), LeaderEpoch(2));
        let mut expected = read(&batch, codecs).unwrap();
        expected.retain(|_| rng.bool());
        let horizon = rng.bool().then_some(Timestamp(NOW.0 + 86_400_000));

        let keep = |record: &Record<'_>| expected.iter().any(|it| it.offset == record.offset);
        let kept = batch.retain(horizon, codecs, keep).unwrap();
        let kept = CheckedBatch::parse(kept.into_bytes()).unwrap();

        assert_eq!(read(&kept, codecs).unwrap(), expected, "seed {seed}");
        let identity = |it: &BatchHeader| {
            let offsets = (it.base_offset(), it.end_offset(), it.leader_epoch());
            (offsets, it.producer(), it.last_sequence(), it.is_transactional())
        };
        assert_eq!(identity(kept.header()), identity(batch.header()));
        assert_eq!(kept.header().delete_horizon(), horizon);
        let newest = expected.iter().map(|it| it.timestamp).max();
        assert_eq!(kept.header().max_timestamp(), newest.unwrap_or(batch.header().max_timestamp()));
    }
}

#[test]
fn an_emptied_batch_is_a_bare_header() {
    let batch = compress(at_times(&[1, 2]), Codec::Zstd);
    let empty = batch.retain(None, &mut Codecs::default(), |_| false).unwrap();
    assert_eq!((empty.bytes().len(), empty.header().count()), (HEADER_SIZE, 0));
}

#[test]
fn a_horizon_is_set_once_and_an_unchanged_batch_is_shared() {
    let codecs = &mut Codecs::default();
    let first = at_times(&[1, 2]).finish().retain(Some(Timestamp(50)), codecs, |_| true).unwrap();
    let second = first.retain(Some(Timestamp(99)), codecs, |_| true).unwrap();
    assert_eq!(second.header().delete_horizon(), Some(Timestamp(50)));
    assert_eq!(second.bytes().as_ptr(), first.bytes().as_ptr());
}
