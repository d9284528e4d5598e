use bytes::Bytes;
use fastrand::Rng;
use skidway_records::*;

use crate::samples::*;

fn validate(bytes: Bytes, rules: &Rules) -> Result<ValidBatch, InvalidBatch> {
    ValidBatch::validate(bytes, rules, NOW, &mut Codecs::default())
}

fn code(bytes: Bytes, rules: &Rules) -> i16 {
    validate(bytes, rules).map_or_else(|error| error.code(), |_| 0)
}

/// What storage would hold, checked afresh.
fn stored(batch: &ValidBatch, base: Offset) -> CheckedBatch {
    let header = batch.header().stamped(base, LeaderEpoch(1));
    CheckedBatch::parse([header.as_bytes(), &batch.body()[..]].concat().into()).unwrap()
}

#[test]
fn a_good_batch_is_not_copied() {
    for codec in CODECS {
        let sent = compress(at_times(&[3, 1]), codec);
        let valid = validate(sent.bytes().clone(), &Rules::default()).unwrap();
        assert_eq!(valid.body().as_ptr(), sent.bytes()[HEADER_SIZE..].as_ptr());
        assert_eq!(stored(&valid, Offset(8)), sent.stamped(Offset(8), LeaderEpoch(1)));
    }
}

#[test]
fn a_false_max_timestamp_is_corrected() {
    for codec in CODECS {
        let honest = compress(at_times(&[3, 9, 1]), codec);
        let sent = forge(&honest, |bytes| bytes[35..43].fill(0xff));
        assert_eq!(validate(sent, &Rules::default()).unwrap().header(), honest.header());
    }
}

#[test]
fn a_producer_cannot_set_a_delete_horizon() {
    let honest = at_times(&[3]).finish();
    let sent = forge(&honest, |bytes| bytes[22] |= 0x40);
    assert_eq!(validate(sent, &Rules::default()).unwrap().header(), honest.header());
}

#[test]
fn a_producer_cannot_pass_for_the_leaders_clock() {
    let honest = at_times(&[3, 1]).finish();
    let sent = forge(&honest, |bytes| bytes[22] |= 0x08);
    let valid = validate(sent.clone(), &Rules::default()).unwrap();
    assert_eq!(valid.header(), honest.header());
    let rules = Rules { timestamp_type: TimestampType::LogAppendTime, ..Rules::default() };
    assert_eq!(code(sent, &rules), 32);
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let rules = Rules { timestamp_type: TimestampType::LogAppendTime, ..Rules::default() };
    let valid = validate(at_times(&[1, i64::MAX]).finish().into_bytes(), &rules).unwrap();
    let records = read(&stored(&valid, Offset(0)), &mut Codecs::default()).unwrap();
    assert_eq!([records[0].timestamp, records[1].timestamp], [NOW, NOW]);
}

#[test]
fn any_codec_becomes_the_topics() {
    let samples = random_samples(&mut Rng::with_seed(3));
    for (from, to) in CODECS.into_iter().flat_map(|from| CODECS.map(|to| (from, to))) {
        let sent = compress(builder(&samples).producer(PRODUCER, Sequence(1)), from);
        let rules = Rules { compression: Some(to.into()), ..Rules::default() };
        let batch = stored(&validate(sent.into_bytes(), &rules).unwrap(), Offset(0));
        assert_eq!((batch.header().codec(), batch.header().producer()), (to, Some(PRODUCER)));
        assert_eq!(read(&batch, &mut Codecs::default()).unwrap(), samples);
    }
}

#[test]
fn each_forgery_gets_its_error_code() {
    type Edit = fn(&mut Vec<u8>);
    let forgeries: [(&str, Edit, i16); 13] = [
        ("a base offset", |b| b[7] = 1, 87),
        ("an old format", |b| b[16] = 1, 87),
        ("a future format", |b| b[16] = 3, 2),
        ("a control batch", |b| b[22] = 0x20, 87),
        ("a transaction without a producer", |b| b[22] = 0x10, 87),
        ("a producer without a sequence", |b| b[43..53].fill(0), 87),
        ("a count against the offsets", |b| b[60] = 3, 87),
        ("too high a count", |b| (b[26], b[60]) = (2, 3), 87),
        ("too low a count", |b| (b[26], b[60]) = (0, 1), 87),
        ("a wrong offset delta", |b| b[64] = 2, 87),
        ("a key longer than its record", |b| b[65] = 100, 87),
        ("a negative number of headers", |b| *b.last_mut().unwrap() = 1, 87),
        ("a header that is missing", |b| *b.last_mut().unwrap() = 2, 87),
    ];
    let good = at_times(&[1, 2]).finish();
    for (what, edit, expected) in forgeries {
        assert_eq!(code(forge(&good, edit), &Rules::default()), expected, "{what}");
    }
}

#[test]
fn there_must_be_exactly_one_undamaged_batch() {
    let (good, rules) = (at_times(&[1]).finish().into_bytes(), &Rules::default());
    assert_eq!(code(Bytes::new(), rules), 87);
    assert_eq!(code(BatchBuilder::new().finish().into_bytes(), rules), 87);
    assert_eq!(code(good.slice(..good.len() - 1), rules), 87);
    assert_eq!(code(good.repeat(2).into(), rules), 87);
    assert_eq!(code([&good[..good.len() - 1], &[9]].concat().into(), rules), 2);
}

#[test]
fn zstd_needs_a_recent_request() {
    let rules = Rules { allow_zstd: false, ..Rules::default() };
    assert_eq!(code(compress(at_times(&[1]), Codec::Zstd).into_bytes(), &rules), 76);
}

#[test]
fn the_size_limit_applies_as_sent_and_as_stored() {
    let sent = compress(at_times(&[1; 100]), Codec::Gzip).into_bytes();
    let code = |max_size, compression| {
        code(sent.clone(), &Rules { max_size, compression, ..Rules::default() })
    };
    assert_eq!(code(sent.len(), None), 0);
    assert_eq!(code(sent.len() - 1, None), 10);
    assert_eq!(code(sent.len(), Some(Compression::None)), 10);
}

#[test]
fn the_record_limit_applies_only_inside_compression() {
    let code = |codec, max_inflated_record_size| {
        let rules = Rules { max_inflated_record_size, ..Rules::default() };
        code(compress(at_times(&[1]), codec).into_bytes(), &rules)
    };
    assert_eq!([code(Codec::Lz4, 14), code(Codec::Lz4, 13), code(Codec::None, 13)], [0, 87, 0]);
}

#[test]
fn timestamps_out_of_bounds_are_blamed_by_index() {
    let rules = Rules { max_before_ms: 10, max_after_ms: 20, ..Rules::default() };
    let times = [NOW.0 - 11, NOW.0 - 10, -1, NOW.0 + 20, NOW.0 + 21];
    let error = validate(at_times(&times).finish().into_bytes(), &rules).unwrap_err();
    let blamed: Vec<_> = error.record_errors().iter().map(|it| it.index).collect();
    assert_eq!((error.code(), blamed), (32, vec![0, 4]));
}

#[test]
fn a_compacted_topic_needs_keys_and_lists_a_bounded_number_of_errors() {
    let mut batch = at_times(&[1]);
    (0..500).for_each(|_| batch.push(NOW, None, Some(b"value"), &[]));
    let rules = Rules { require_keys: true, ..Rules::default() };
    let error = validate(batch.finish().into_bytes(), &rules).unwrap_err();
    assert_eq!((error.code(), error.record_errors().len()), (87, 100));
    assert_eq!(error.record_errors()[0], RecordError { index: 1, fault: RecordFault::MissingKey });
}

#[test]
fn a_mutated_batch_is_refused_or_is_fully_readable() {
    let codecs = &mut Codecs::default();
    let mut accepted = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let codec = rng.choice(CODECS).unwrap();
        let good = builder(&random_samples(rng)).compress(codec.into(), codecs);
        let sent = forge(&good, |bytes| {
            for _ in 0..rng.u8(1..3) {
                let position = rng.usize(..bytes.len());
                bytes[position] = [rng.u8(..), 0, 0x7f, 0xff][rng.usize(..4)];
            }
        });
        let Ok(valid) = ValidBatch::validate(sent, &Rules::default(), NOW, codecs) else {
            continue;
        };
        accepted += 1;
        let batch = stored(&valid, Offset(0));
        let records = read(&batch, codecs).unwrap();
        let offsets = records.iter().map(|it| it.offset.0);
        assert!(offsets.eq(0..batch.header().end_offset().0), "seed {seed}");
        let newest = records.iter().map(|it| it.timestamp.0).fold(-1, i64::max);
        assert_eq!(batch.header().max_timestamp().0, newest, "seed {seed}");
    }
    assert!((300..2700).contains(&accepted), "{accepted} accepted");
}
