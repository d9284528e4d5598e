use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::records::RecordBatchDecoder;
use skidway_records::*;

use crate::samples::*;

#[test]
fn records_come_back_as_they_were_pushed() {
    let codecs = &mut Codecs::default();
    for seed in 0..100 {
        let samples = random_samples(&mut Rng::with_seed(seed));
        for codec in CODECS {
            let built = builder(&samples).compress(codec.into(), codecs);
            let batch = CheckedBatch::parse(built.into_bytes()).unwrap();
            assert_eq!(batch.header().codec(), codec);
            assert_eq!(read(&batch, codecs).unwrap(), samples, "seed {seed}, {codec:?}");
        }
    }
}

#[test]
fn another_implementation_reads_our_batches() {
    for seed in 0..50 {
        let samples = random_samples(&mut Rng::with_seed(seed));
        let batch = builder(&samples).producer(PRODUCER, Sequence(40)).transactional().finish();
        let mut bytes = batch.stamped(Offset(500), LeaderEpoch(9)).into_bytes();
        let theirs = RecordBatchDecoder::decode(&mut bytes).unwrap().records;
        assert_eq!(theirs.len(), samples.len());
        for (record, sample) in theirs.iter().zip(&samples) {
            assert_eq!(record.offset, 500 + sample.offset.0);
            assert_eq!(i64::from(record.sequence), 40 + sample.offset.0);
            assert_eq!(record.timestamp, sample.timestamp.0);
            assert_eq!(record.key.as_deref(), sample.key.as_deref());
            assert_eq!(record.value.as_deref(), sample.value.as_deref());
            assert_eq!(record.headers.len(), sample.headers.len());
            assert_eq!((record.producer_id, record.producer_epoch), (7, 3));
            assert_eq!(record.partition_leader_epoch, 9);
            assert!(record.transactional && !record.control);
        }
    }
}

#[test]
fn a_header_is_readable_without_its_records() {
    let batch = at_times(&[5, 9, 7]).producer(PRODUCER, Sequence(10)).finish();
    let batch = batch.stamped(Offset(100), LeaderEpoch(4));
    let header = BatchHeader::parse(&batch.bytes()[..HEADER_SIZE]).unwrap();
    assert_eq!(header.size(), batch.bytes().len());
    assert_eq!(header.base_offset()..header.end_offset(), Offset(100)..Offset(103));
    assert_eq!(header.leader_epoch(), LeaderEpoch(4));
    assert_eq!(header.max_timestamp(), Timestamp(9));
    assert_eq!(header.producer(), Some(PRODUCER));
    assert_eq!(header.last_sequence(), Some(Sequence(12)));
    assert_eq!(header.delete_horizon(), None);
}

#[test]
fn sequences_wrap_to_zero() {
    let batch = at_times(&[1, 1, 1]).producer(PRODUCER, Sequence(i32::MAX - 1));
    assert_eq!(batch.finish().header().last_sequence(), Some(Sequence(0)));
}

#[test]
fn any_flipped_bit_is_caught_outside_the_offset_and_epoch() {
    let good = at_times(&[1, 2]).finish().into_bytes();
    for position in (8..12).chain(16..good.len()) {
        for bit in 0..8 {
            let mut bytes = good.to_vec();
            bytes[position] ^= 1 << bit;
            assert!(check_split([&bytes[..]]).is_err(), "{position}.{bit}");
            assert!(CheckedBatch::parse(bytes.into()).is_err(), "{position}.{bit}");
        }
    }
}

#[test]
fn a_split_batch_checks_wherever_it_is_cut() {
    let batch = at_times(&[1, 2]).finish();
    let size = batch.bytes().len();
    let bytes = [batch.bytes(), &b"next"[..]].concat();
    for first in 0..size {
        for second in first..=size {
            let slices = [&bytes[..first], &bytes[first..second], &bytes[second..]];
            assert_eq!(check_split(slices).as_ref(), Ok(batch.header()));
        }
        let cut = check_split(bytes[..first].chunks(7));
        assert!(matches!(cut, Err(BatchError::Truncated { found, .. }) if found == first));
    }
}

#[test]
fn batches_stop_at_a_torn_tail() {
    let (first, second) = (at_times(&[1]).finish(), at_times(&[2, 3]).finish());
    let torn = &first.bytes()[..HEADER_SIZE + 1];
    let mut batches = Batches::new(Bytes::from([first.bytes(), second.bytes(), torn].concat()));
    assert_eq!(batches.next(), Some(Ok(first.clone())));
    assert_eq!(batches.next(), Some(Ok(second)));
    assert!(matches!(batches.next(), Some(Err(BatchError::Truncated { .. }))));
    assert_eq!(batches.next(), None);
    assert_eq!(batches.rest(), torn);
}

#[test]
fn a_search_by_time_finds_the_first_match_among_unordered_records() {
    let codecs = &mut Codecs::default();
    for codec in CODECS {
        let batch =
            compress(at_times(&[20, 10, 50, 30, 50]), codec).stamped(Offset(100), LeaderEpoch(0));
        let mut find = |time, start| {
            let found = batch.first_at_or_after(Timestamp(time), Offset(start), codecs);
            found.unwrap().map(|it| (it.offset.0, it.timestamp.0))
        };
        assert_eq!(find(10, 0), Some((100, 20)));
        assert_eq!(find(30, 0), Some((102, 50)));
        assert_eq!(find(30, 103), Some((103, 30)));
        assert_eq!(find(51, 0), None);
        assert_eq!(batch.latest_record(codecs).unwrap().unwrap().offset, Offset(102));
    }
}

#[test]
fn a_marker_is_a_control_batch_without_a_sequence() {
    for (outcome, key) in [(Outcome::Abort, [0, 0, 0, 0]), (Outcome::Commit, [0, 0, 0, 1])] {
        let marker = Marker { outcome, coordinator_epoch: 258 };
        let batch = CheckedBatch::parse(marker.to_batch(PRODUCER, NOW).into_bytes()).unwrap();
        let header = batch.header();
        assert!(header.is_control() && header.is_transactional());
        assert_eq!((header.producer(), header.base_sequence()), (Some(PRODUCER), None));
        let codecs = &mut Codecs::default();
        let record = batch.records(codecs).unwrap().next().unwrap().unwrap();
        assert_eq!(record.key.unwrap(), key);
        assert_eq!(record.value.unwrap(), [0, 0, 0, 0, 1, 2]);
        assert_eq!(Marker::parse(&record), Some(marker));
    }
}

#[test]
fn an_outgoing_batch_can_be_stamped_again_and_its_memory_reused() {
    let (codecs, scratch) = (&mut Codecs::default(), &mut Vec::new());
    for seed in 0..30 {
        let samples = random_samples(&mut Rng::with_seed(seed));
        for codec in CODECS {
            let mut outgoing = builder(&samples).close(codec.into(), codecs, scratch);
            assert!(outgoing.bytes().len() <= builder(&samples).size());
            for (sequence, transactional) in [(Sequence(40), true), (Sequence(0), false)] {
                outgoing.stamp(Some((PRODUCER, sequence)), transactional);
                let batch = CheckedBatch::parse(outgoing.bytes().to_vec().into()).unwrap();
                assert_eq!(batch.header().base_sequence(), Some(sequence));
                assert_eq!(batch.header().is_transactional(), transactional);
                assert_eq!(read(&batch, codecs).unwrap(), samples, "seed {seed}");
            }
            let reused = BatchBuilder::reusing(outgoing.into_buffer());
            assert_eq!(reused.finish(), BatchBuilder::new().finish());
        }
    }
}
