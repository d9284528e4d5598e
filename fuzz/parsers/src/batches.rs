//! An input is a byte of topic configs, a byte that says where the batch is split, and the batch.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use skidway_records::{
    BatchBuilder, Batches, CheckedBatch, Codec, Codecs, HEADER_SIZE, Header, Marker, Offset,
    Outcome, Producer, ProducerEpoch, ProducerId, Record, Rules, Sequence, Timestamp,
    TimestampType, ValidBatch, check_split,
};

use crate::seal;

const NOW: Timestamp = Timestamp(1000);
const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

pub(crate) const PRODUCER: Producer = Producer { id: ProducerId(7), epoch: ProducerEpoch(1) };

/// Adds a plain record, one with headers, and a tombstone.
pub(crate) fn fill(mut batch: BatchBuilder) -> BatchBuilder {
    let headers = [Some(&b"v"[..]), None].map(|value| Header { key: b"h", value });
    batch.push(NOW, Some(b"a"), Some(&b"echo".repeat(8)), &[]);
    batch.push(Timestamp(1200), Some(b"b"), Some(b""), &headers);
    batch.push(Timestamp(900), Some(b"a"), None, &[]);
    batch
}

pub(crate) fn marker(outcome: Outcome) -> CheckedBatch {
    Marker { outcome, coordinator_epoch: 2 }.to_batch(PRODUCER, NOW)
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let idempotent = BatchBuilder::new().producer(PRODUCER, Sequence(3));
    let mut batches = vec![marker(Outcome::Abort)];
    for builder in [BatchBuilder::new(), idempotent.transactional()].map(fill) {
        let compress =
            |codec: Codec| builder.clone().compress(codec.into(), &mut Codecs::default());
        batches.extend(CODECS.map(compress));
    }
    let seed = |(batch, configs): (CheckedBatch, u8)| [&[configs, 30], &batch.bytes()[..]].concat();
    batches.into_iter().zip(0..).map(seed).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let [configs, cut, bytes @ ..] = input else {
        return false;
    };
    let (head, tail) = bytes.split_at(bytes.len().min((*cut).into()));
    let first = Batches::new(Bytes::copy_from_slice(bytes)).next();
    let first = first.and_then(Result::ok).map(|batch| *batch.header());
    assert_eq!(check_split([head, tail]).ok(), first);

    let mut bytes = bytes.to_vec();
    seal::batch(&mut bytes);
    let (bytes, rules, codecs) = (Bytes::from(bytes), rules(*configs), &mut Codecs::default());
    let valid = ValidBatch::validate(bytes.clone(), &rules, NOW, codecs);
    let readable = CheckedBatch::parse(bytes).ok();
    let Some(sent) = readable.filter(|batch| digest(batch, codecs, |_| Some(())).is_some()) else {
        assert!(!valid.expect_err("it cannot be read").to_string().is_empty());
        return false;
    };
    Marker::in_batch(sent.header(), &sent.bytes()[HEADER_SIZE..]);
    check_compaction(&sent, codecs);
    if let Ok(valid) = valid {
        check_stored(&sent, &valid, &rules, codecs);
    }
    true
}

fn rules(configs: u8) -> Rules {
    let codec = CODECS.get(usize::from(configs & 7));
    Rules {
        compression: codec.map(|&codec| codec.into()),
        require_keys: configs & 8 != 0,
        timestamp_type: match configs & 16 {
            0 => TimestampType::CreateTime,
            _ => TimestampType::LogAppendTime,
        },
        max_inflated_record_size: if configs & 32 == 0 { usize::MAX } else { 64 },
        ..Rules::default()
    }
}

/// Sums up the records that `pick` gives something for, with that, unless any is unreadable.
fn digest<T: Hash>(
    batch: &CheckedBatch,
    codecs: &mut Codecs,
    pick: impl Fn(&Record) -> Option<T>,
) -> Option<u64> {
    let mut hasher = DefaultHasher::new();
    for record in batch.records(codecs).ok()? {
        let record = record.ok()?;
        if let Some(more) = pick(&record) {
            (record.offset, record.key, record.value, more).hash(&mut hasher);
            record.headers.for_each(|it| (it.key, it.value).hash(&mut hasher));
        }
    }
    Some(hasher.finish())
}

fn check_compaction(batch: &CheckedBatch, codecs: &mut Codecs) {
    let keep = |record: &Record| record.offset.0 % 2 == 0;
    let kept = batch.retain(Some(NOW), codecs, keep).unwrap();
    let kept = CheckedBatch::parse(kept.into_bytes()).unwrap();
    assert_eq!(kept.header().end_offset(), batch.header().end_offset());
    assert_eq!(
        digest(&kept, codecs, |it| Some(it.timestamp)),
        digest(batch, codecs, |it| keep(it).then_some(it.timestamp)),
    );
}

fn check_stored(sent: &CheckedBatch, valid: &ValidBatch, rules: &Rules, codecs: &mut Codecs) {
    let header = valid.header();
    let stored = [header.as_bytes(), &valid.body()[..]].concat();
    assert!(stored.len() <= rules.max_size);
    let stored = CheckedBatch::parse(stored.into()).unwrap();
    let time = |record: &Record| match rules.timestamp_type {
        TimestampType::CreateTime => Some(record.timestamp),
        TimestampType::LogAppendTime => Some(NOW),
    };
    if sent.header().timestamp_type() == TimestampType::CreateTime {
        let expected = digest(sent, codecs, time);
        assert_eq!(digest(&stored, codecs, |it| Some(it.timestamp)), expected);
    }
    let (mut end, mut latest) = (Offset(0), Timestamp(-1));
    for record in stored.records(codecs).unwrap().map(Result::unwrap) {
        assert!(record.offset == end && (record.key.is_some() || !rules.require_keys));
        (end, latest) = (end + 1, latest.max(record.timestamp));
    }
    assert_eq!((header.end_offset(), header.max_timestamp()), (end, latest));
    assert!(!header.is_control() && header.delete_horizon().is_none());
}
