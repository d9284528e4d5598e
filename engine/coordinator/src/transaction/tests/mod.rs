//! A coordinator with a log and a clock around it, for stories and seeded properties.

mod endings;
mod ownership;
mod properties;
mod records;

use std::time::Duration;

use skidway_host::{Budget, Instant};
use skidway_protocol::ResponseError;
use skidway_records::{
    CheckedBatch, Codecs, Outcome, Producer, ProducerEpoch, ProducerId, Timestamp,
};

use super::*;
use crate::record::fields::Encode;
use crate::record::transaction::TransactionRecord;
use crate::{Context, Topic, Topics};

const ID: &str = "t";
const SECOND: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
const CONFIG: Config = Config {
    max_timeout: Duration::from_secs(900),
    id_expiration: Duration::from_secs(3600),
    expiration_check_interval: Duration::from_secs(60),
};

type Entry = (Vec<u8>, Option<Vec<u8>>);

struct NoTopics;

impl Topics for NoTopics {
    fn named(&self, _: &str) -> Option<Topic> {
        None
    }

    fn names(&self) -> Vec<Text> {
        Vec::new()
    }
}

fn context(now: Instant) -> Context<'static> {
    Context { now, wall: Timestamp((now.as_nanos() / 1_000_000) as i64), topics: &NoTopics }
}

fn producer(id: i64, epoch: i16) -> Producer {
    Producer { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
}

fn refused<T>(error: ResponseError) -> Result<T, TransactionError> {
    Err(error.into())
}

fn entries(batches: &[CheckedBatch]) -> Vec<Entry> {
    let (mut entries, mut codecs) = (Vec::new(), Codecs::default());
    for batch in batches {
        for record in batch.records(&mut codecs).unwrap().map(Result::unwrap) {
            entries.push((record.key.unwrap().into(), record.value.map(Vec::from)));
        }
    }
    entries
}

struct Bench {
    rules: Coordinator,
    memory: Budget,
    now: Instant,
    log: Vec<Entry>,
    /// The producer ids given out so far, which count from 1.
    ids: i64,
}

impl Bench {
    fn new() -> Self {
        Self::with_memory(1 << 30)
    }

    fn with_memory(bytes: usize) -> Self {
        let (memory, now) = (Budget::new(bytes), Instant::default());
        let rules = Loader::default().finish(context(now), CONFIG, memory.clone());
        Self { rules, memory, now, log: Vec::new(), ids: 0 }
    }

    /// One in which a new producer has partition 0 in its transaction.
    fn begun() -> (Self, Producer) {
        let mut bench = Self::new();
        let producer = bench.begin();
        (bench, producer)
    }

    /// One in which producer 1 owns the id at `epoch`.
    fn at_epoch(epoch: i16) -> Self {
        let mut bench = Self::new();
        bench.init(None).unwrap();
        let mut state = bench.state().clone();
        state.producer = producer(1, epoch);
        let (mut key, mut value) = (Vec::new(), Vec::new());
        TransactionRecord(Some(&state)).encode(ID, &mut key, &mut value);
        bench.log.push((key, Some(value)));
        bench.fail_over();
        bench
    }

    fn cx(&self) -> Context<'static> {
        context(self.now)
    }

    fn state(&self) -> &TransactionMetadata {
        self.rules.describe(ID).unwrap()
    }

    /// Runs `request`, again with a new producer id if it needs one.
    fn ask<T>(
        &mut self,
        request: impl Fn(&mut Coordinator, Context, Option<ProducerId>) -> Result<T, TransactionError>,
    ) -> Result<T, TransactionError> {
        let cx = self.cx();
        match request(&mut self.rules, cx, None) {
            Err(TransactionError::NeedsProducerId) => {
                self.ids += 1;
                request(&mut self.rules, cx, Some(ProducerId(self.ids)))
            }
            result => result,
        }
    }

    fn init(&mut self, claimed: Option<Producer>) -> Result<Producer, TransactionError> {
        self.ask(|rules, cx, fresh| rules.init(cx, ID, claimed, TIMEOUT, fresh))
    }

    /// Adds a partition of the topic "a".
    fn add(&mut self, producer: Producer, index: i32) -> Result<(), TransactionError> {
        let partitions = [("a".into(), index)];
        self.ask(|rules, cx, _| rules.add(cx, ID, producer, &partitions, Protocol::Old))
    }

    fn end(
        &mut self,
        producer: Producer,
        outcome: Outcome,
        protocol: Protocol,
    ) -> Result<Producer, TransactionError> {
        self.ask(|rules, cx, fresh| rules.end(cx, ID, producer, outcome, protocol, fresh))
    }

    /// A new producer with partition 0 in its transaction.
    fn begin(&mut self) -> Producer {
        let producer = self.init(None).unwrap();
        self.add(producer, 0).unwrap();
        producer
    }

    /// Commits whatever is due.
    fn flush(&mut self) {
        if self.rules.backlog() > 0 {
            let (round, batches) = self.rules.take_batches();
            self.log.extend(entries(&batches));
            self.rules.on_committed(round);
        }
    }

    /// Commits the one decision that there is, and writes its markers.
    fn complete(&mut self) -> Decision {
        self.flush();
        let decision = self.rules.next_decision().unwrap();
        self.rules.on_markers_written(self.cx(), &decision.id);
        decision
    }

    /// Gives the ids whose transactions timed out meanwhile.
    fn pass(&mut self, time: Duration) -> Vec<Text> {
        let (end, mut timed_out) = (self.now + time, Vec::new());
        while self.rules.next_deadline() <= end {
            self.now = self.now.max(self.rules.next_deadline());
            timed_out.extend(self.rules.on_deadline(self.cx()));
        }
        self.now = end;
        timed_out
    }

    /// Loses all that is not in the log.
    fn fail_over(&mut self) {
        let mut loader = Loader::default();
        for (key, value) in &self.log {
            loader.replay(key, value.as_deref()).unwrap();
        }
        self.rules = loader.finish(self.cx(), CONFIG, self.memory.clone());
    }
}
