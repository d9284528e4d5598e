//! Producers that commit small transactions, one after another, in the protocol of KIP-890.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, ProduceRequest, TransactionalId,
};
use mio::{Poll, Token};
use skidway_records::{
    CheckedBatch, Codecs, Marker, Producer, ProducerEpoch, ProducerId, Sequence,
};
use skidway_test_kit::client::{
    Connection, Topic, batch_of, check, decode_response, retry, whole_batches,
};

use super::Outcome;
use super::closed_loop::{self, Client};
use super::pipe::Pipe;

const PRODUCE_VERSION: i16 = 12;
const END_VERSION: i16 = 5;
const RECORD_SIZE: usize = 200;

/// Transactional producers on one node. Each transaction is one record in each of two partitions.
pub struct Transactors {
    poll: Poll,
    node: SocketAddr,
    topic: Topic,
    writers: Vec<Writer>,
}

struct Writer {
    pipe: Pipe,
    index: u32,
    name: TransactionalId,
    producer: Producer,
    topic: Topic,
    partitions: [i32; 2],
    committed: u64,
    /// The partitions that are yet to take this transaction's record.
    unwritten: Vec<i32>,
}

impl Transactors {
    /// Gives each producer its id. The topic must exist, with two partitions or more.
    pub fn new(node: SocketAddr, topic: &Topic, producers: u32) -> Result<Self> {
        let poll = Poll::new()?;
        let start = |index: u32| {
            let name = TransactionalId(format!("{}-{index}", topic.name).into());
            Ok(Writer {
                producer: retry(|| init(node, &name))?,
                pipe: Pipe::new(Connection::open(node)?, poll.registry(), Token(index as usize))?,
                index,
                name,
                topic: topic.clone(),
                partitions: [0, 1].map(|step| (index as i32 + step) % topic.partitions),
                committed: 0,
                unwritten: Vec::new(),
            })
        };
        let writers = (0..producers).map(start).collect::<Result<_>>()?;
        Ok(Self { poll, node, topic: topic.clone(), writers })
    }

    /// Commits for `duration`. The outcome counts a transaction as one request.
    pub fn run_for(&mut self, duration: Duration) -> Result<Outcome> {
        closed_loop::run(&mut self.poll, &mut self.writers, duration)
    }

    /// Fails unless a reader of committed data finds every transaction once, whole and in order.
    pub fn verify(&self) -> Result<()> {
        let mut expected = BTreeMap::<i32, BTreeMap<u32, u64>>::new();
        for writer in self.writers.iter().filter(|writer| writer.committed > 0) {
            for partition in writer.partitions {
                expected.entry(partition).or_default().insert(writer.index, writer.committed);
            }
        }
        for (partition, expected) in expected {
            let found = self.read(partition);
            let found = found.with_context(|| format!("partition {partition}"))?;
            ensure!(
                found == expected,
                "partition {partition} holds {found:?} by producer, but {expected:?} committed"
            );
        }
        Ok(())
    }

    fn read(&self, partition: i32) -> Result<BTreeMap<u32, u64>> {
        let (mut connection, mut audit) =
            (Connection::open(self.node)?, TransactionAudit::default());
        loop {
            let request = self.topic.fetch_request([(partition, audit.next)]);
            let request = request.with_isolation_level(1);
            // A commit is answered before its markers are written.
            let data = retry(|| {
                let topics = connection.call(12, &request)?.responses.into_iter();
                let data = topics.flat_map(|it| it.partitions).next();
                let data = data.context("an empty response")?;
                check(data.error_code)?;
                let is_stable = data.last_stable_offset == data.high_watermark;
                ensure!(is_stable, "a transaction stays open");
                Ok(data)
            })?;
            let aborted = data.aborted_transactions.unwrap_or_default();
            ensure!(aborted.is_empty(), "{aborted:?} were aborted");
            let before = audit.next;
            for batch in whole_batches(data.records.unwrap_or_default()) {
                audit.add(&batch?)?;
            }
            if audit.next >= data.high_watermark {
                return Ok(audit.committed);
            }
            ensure!(audit.next > before, "offset {before} gives nothing");
        }
    }
}

fn init(node: SocketAddr, name: &TransactionalId) -> Result<Producer> {
    let mut connection = Connection::open(node)?;
    let find = FindCoordinatorRequest::default().with_key_type(1).with_key(name.0.clone());
    check(connection.call(3, &find)?.error_code)?;
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(name.clone()))
        .with_transaction_timeout_ms(60_000);
    let response = connection.call(4, &request)?;
    check(response.error_code)?;
    Ok(Producer {
        id: ProducerId(response.producer_id.0),
        epoch: ProducerEpoch(response.producer_epoch),
    })
}

/// The value of a writer's record in the transaction that follows `committed` others.
fn value(writer: u32, committed: u64) -> [u8; RECORD_SIZE] {
    let mut value = [0; RECORD_SIZE];
    fastrand::Rng::with_seed(committed << 32 | u64::from(writer)).fill(&mut value);
    value[..4].copy_from_slice(&writer.to_be_bytes());
    value
}

/// Every end bumps the epoch, so each transaction's sequence starts at 0.
fn batch(producer: Producer, value: &[u8]) -> CheckedBatch {
    let builder = batch_of(value).producer(producer, Sequence(0));
    builder.transactional().finish()
}

impl Writer {
    /// Writes what is unwritten, or else commits.
    fn proceed(&mut self) -> Result<()> {
        if self.unwritten.is_empty() {
            let request = EndTxnRequest::default()
                .with_transactional_id(self.name.clone())
                .with_producer_id(self.producer.id.0.into())
                .with_producer_epoch(self.producer.epoch.0)
                .with_committed(true);
            return self.pipe.send(END_VERSION, 0, &request);
        }
        let records = batch(self.producer, &value(self.index, self.committed)).into_bytes();
        let batches = self.unwritten.iter().map(|&index| (index, records.clone()));
        let request = self.topic.produce_request(batches);
        let request = request.with_transactional_id(Some(self.name.clone()));
        self.pipe.send(PRODUCE_VERSION, 0, &request)
    }
}

/// Whether a request succeeded, or must be repeated because the last transaction is still ending.
fn has_succeeded(error_code: i16) -> Result<bool> {
    if error_code == ResponseError::ConcurrentTransactions.code() {
        return Ok(false);
    }
    check(error_code).map(|()| true)
}

impl Client for Writer {
    fn begin(&mut self) -> Result<()> {
        self.unwritten.extend(self.partitions);
        self.proceed()
    }

    fn receive(&mut self) -> Result<bool> {
        self.pipe.fill().context("waiting for a transaction")?;
        let Some(frame) = self.pipe.next_frame()? else {
            return Ok(false);
        };
        if self.unwritten.is_empty() {
            let response = decode_response::<EndTxnRequest>(END_VERSION, 0, frame)?;
            if has_succeeded(response.error_code).context("committing")? {
                self.producer.id = ProducerId(response.producer_id.0);
                self.producer.epoch = ProducerEpoch(response.producer_epoch);
                self.committed += 1;
                return Ok(true);
            }
        } else {
            let topics = decode_response::<ProduceRequest>(PRODUCE_VERSION, 0, frame)?.responses;
            for result in topics.iter().flat_map(|it| &it.partition_responses) {
                if has_succeeded(result.error_code).context("writing in a transaction")? {
                    self.unwritten.retain(|&index| index != result.index);
                }
            }
        }
        self.proceed().map(|()| false)
    }
}

/// Follows one partition, batch by batch.
#[derive(Default)]
struct TransactionAudit {
    next: i64,
    /// The writer of each producer id whose record awaits its marker.
    open: BTreeMap<ProducerId, u32>,
    /// Transactions, by writer.
    committed: BTreeMap<u32, u64>,
}

impl TransactionAudit {
    fn add(&mut self, batch: &CheckedBatch) -> Result<()> {
        let (header, at, mut codecs) = (batch.header(), self.next, Codecs::default());
        let is_next = header.base_offset().0 == at && header.count() == 1;
        ensure!(is_next, "offset {at} is not a batch of one record");
        let producer = header.producer().context("a batch has no producer")?.id;
        let mut records = batch.records(&mut codecs)?;
        let record = records.next().context("a batch is empty")??;
        self.next += 1;
        if header.is_control() {
            let outcome = Marker::parse(&record).map(|marker| marker.outcome);
            let (Some(skidway_records::Outcome::Commit), Some(writer)) =
                (outcome, self.open.remove(&producer))
            else {
                bail!("the marker at offset {at} commits nothing");
            };
            *self.committed.entry(writer).or_default() += 1;
            return Ok(());
        }
        let found = record.value.unwrap_or_default();
        let writer = u32::from_be_bytes(*found.first_chunk().context("a value is short")?);
        let expected = value(writer, self.committed.get(&writer).copied().unwrap_or(0));
        ensure!(
            found == expected && self.open.insert(producer, writer).is_none(),
            "the record at offset {at} is not its producer's next"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use skidway_records::Outcome::{self, Abort, Commit};
    use skidway_records::{LeaderEpoch, Offset, Timestamp};

    use super::*;
    use crate::load::payload::tests::PRODUCER;

    fn record(number: u64) -> CheckedBatch {
        batch(PRODUCER, &value(7, number))
    }

    fn marker(outcome: Outcome) -> CheckedBatch {
        let marker = Marker { outcome, coordinator_epoch: 0 };
        marker.to_batch(PRODUCER, Timestamp(0))
    }

    fn count<const N: usize>(log: [CheckedBatch; N]) -> Option<u64> {
        let mut audit = TransactionAudit::default();
        for (offset, batch) in (0..).zip(log) {
            let batch = batch.stamped(Offset(offset), LeaderEpoch(0));
            audit.add(&batch).ok()?;
        }
        Some(audit.committed.get(&7).copied().unwrap_or(0))
    }

    #[test]
    fn only_whole_transactions_in_order_count() {
        let commit = || marker(Commit);
        assert_eq!(count([record(0), commit(), record(1), commit()]), Some(2));
        assert_eq!(count([record(0), commit(), record(1)]), Some(1));
        assert_eq!(count([record(0), record(0), commit()]), None);
        assert_eq!(count([record(0), commit(), record(2), commit()]), None);
        assert_eq!(count([record(0), marker(Abort)]), None);
        assert_eq!(count([commit()]), None);
    }
}
