use fastrand::Rng;
use skidway_records::{
    BatchBuilder, Header, LeaderEpoch, Offset, Producer, ProducerEpoch, ProducerId, Sequence,
    Timestamp,
};

use super::*;

/// A record's offset and value.
type Read = (i64, Vec<u8>);

/// A partition's batches, and the offsets that a reader of committed data should get.
#[derive(Default)]
struct Log {
    batches: Vec<CheckedBatch>,
    aborted: Vec<Aborted>,
    visible: Vec<i64>,
    end: i64,
}

impl Log {
    /// Plain, compressed, compacted and transactional batches. Each value is its record's offset.
    fn draw(rng: &mut Rng) -> Self {
        let (mut log, mut codecs) = (Self::default(), Codecs::default());
        let mut open: [Option<Outcome>; 3] = [None; 3];
        for _ in 0..rng.usize(1..20) {
            let id = rng.usize(..open.len());
            let producer = Producer { id: ProducerId(id as i64), epoch: ProducerEpoch(0) };
            if let Some(outcome) = open[id].take_if(|_| rng.bool()) {
                let marker = Marker { outcome, coordinator_epoch: 0 };
                log.append(&marker.to_batch(producer, Timestamp(0)));
                continue;
            }
            let mut builder = BatchBuilder::new();
            if id > 0 {
                builder = builder.producer(producer, Sequence(0)).transactional();
                open[id].get_or_insert_with(|| log.begin(producer, rng.bool()));
            }
            let header = Header { key: b"h", value: None };
            for offset in log.end..log.end + rng.i64(1..12) {
                builder.push(Timestamp(0), None, Some(&offset.to_be_bytes()), &[header]);
            }
            let compresses = cfg!(feature = "lz4") && rng.bool();
            let codec = if compresses { Codec::Lz4 } else { Codec::None };
            let batch = builder.compress(codec.into(), &mut codecs);
            let (base, odds) = (log.end, rng.u8(1..8));
            let compacted = batch.retain(None, &mut codecs, |record| {
                let stays = rng.u8(..odds) > 0;
                if stays && open[id] != Some(Outcome::Abort) {
                    log.visible.push(base + record.offset.0);
                }
                stays
            });
            log.append(&compacted.unwrap());
        }
        log
    }

    fn begin(&mut self, producer: Producer, commits: bool) -> Outcome {
        if commits {
            return Outcome::Commit;
        }
        self.aborted.push(Aborted { first_offset: self.end, producer_id: producer.id.0 });
        Outcome::Abort
    }

    fn append(&mut self, batch: &CheckedBatch) {
        let batch = batch.stamped(Offset(self.end), LeaderEpoch(4));
        self.end = batch.header().end_offset().0;
        self.batches.push(batch);
    }

    fn bytes(&self) -> Vec<u8> {
        self.batches.iter().flat_map(|batch| batch.bytes()).copied().collect()
    }

    /// Polls `bytes` to their end, and gives their records and the last position.
    fn read(&self, bytes: Vec<u8>, from: i64, limit: usize) -> Result<(Vec<Read>, i64)> {
        let (partition, guard) = (TopicPartition::new("t", 0), ReplyGuard(Waker::noop().clone()));
        let mut backlog = Backlog::default();
        let aborted = self.aborted.clone();
        backlog.push(CompletedFetch::new(bytes.into(), from, aborted, &guard.into())?);
        let (mut position, mut builder) = (Position::at(from), PollBuilder::default());
        let mut read = Vec::new();
        while !backlog.is_empty() {
            builder.begin(limit);
            backlog.give(&partition, &mut position, &mut builder)?;
            let records = builder.finish();
            assert!(records.len() <= limit);
            assert_eq!(records.iter().count(), records.len());
            for record in &records {
                assert!(record.offset() < position.offset || record.offset() == i64::MAX);
                record.headers().for_each(drop);
                let value = record.value().unwrap_or_default();
                read.push((record.offset(), value.to_vec()));
            }
        }
        Ok((read, position.offset))
    }
}

#[test]
fn polls_of_any_size_give_each_committed_record_once() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let log = Log::draw(&mut rng);
        let mut bytes = log.bytes();
        let cut_off = log.batches[0].bytes();
        bytes.extend(&cut_off[..rng.usize(..cut_off.len())]);
        let from = rng.i64(0..log.end);
        let expected = log.visible.iter().filter(|&&offset| offset >= from);
        let expected = expected.map(|offset| (*offset, offset.to_be_bytes().to_vec()));
        let read = log.read(bytes, from, rng.usize(1..30)).unwrap();
        assert_eq!(read, (expected.collect(), log.end), "seed {seed}");
    }
}

#[test]
fn a_flipped_bit_in_the_records_is_an_error_that_says_how_to_go_on() {
    let log = Log::draw(&mut Rng::with_seed(1));
    let (mut bytes, first) = (log.bytes(), log.batches[0].header());
    bytes[first.size() - 1] ^= 1;
    let error = log.read(bytes, 0, 500).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    let advice = format!("seek to {}", first.end_offset());
    assert!(error.to_string().ends_with(&advice), "{error}");
}

#[test]
fn damaged_batches_never_panic_even_if_their_crc_holds() {
    const CRC: std::ops::Range<usize> = 17..21;
    let (mut errors, mut successes) = (0, 0);
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let log = Log::draw(&mut rng);
        let mut bytes = Vec::new();
        for batch in &log.batches {
            let mut batch = batch.bytes().to_vec();
            if rng.u8(..5) == 0 {
                let (start, byte) = (rng.usize(..batch.len()), rng.u8(..));
                let fill = [0, 0x7f, 0xff, byte][rng.usize(..4)];
                let run = batch[start..].iter_mut().take(rng.usize(1..9));
                run.for_each(|byte| *byte = fill);
            }
            let checked = CheckedBatch::parse(batch.clone().into());
            if let Err(BatchError::Crc { computed, .. }) = checked {
                batch[CRC].copy_from_slice(&computed.to_be_bytes());
            }
            bytes.extend(batch);
        }
        match log.read(bytes, 0, rng.usize(1..30)) {
            Ok((read, _)) => {
                assert!(read.is_sorted_by_key(|it| it.0), "seed {seed}");
                successes += 1;
            }
            Err(_) => errors += 1,
        }
    }
    assert!(errors > 300 && successes > 300, "{errors} {successes}");
}
