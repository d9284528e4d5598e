//! The APIs of transactions, and transactions for their scripts to work on.
//!
//! Most scripts send one request from every [state](producer_states) that a producer can be in.

pub(super) mod coordinator;
pub(super) mod offsets;
mod producer_states;
pub(super) mod records;
pub(super) mod tools;

use anyhow::{Context, Result, ensure};
use skidway_protocol::messages::describe_transactions_response::TransactionState;
use skidway_protocol::messages::{FindCoordinatorRequest, ProducerId, TransactionalId};

use super::setup::Topic;
use crate::session::Session;

/// Longer than any script runs.
const TIMEOUT_MS: i32 = 600_000;

/// The errors of a coordinator that is not ready: loading, not available, or not yet the leader.
const NOT_READY: [i16; 3] = [14, 15, 16];

/// The generation of the protocol that a producer speaks.
#[derive(Clone, Copy, Debug)]
enum Protocol {
    /// It adds partitions itself, and keeps its epoch.
    Old,
    /// KIP-890: a write adds its partition, and every end bumps the epoch.
    New,
}

const PROTOCOLS: [Protocol; 2] = [Protocol::Old, Protocol::New];

/// What a transactional producer believes of itself.
#[derive(Clone)]
struct Producer {
    name: TransactionalId,
    id: ProducerId,
    epoch: i16,
    /// The next sequence number, in the one partition that it writes to more than once.
    sequence: i32,
}

impl Producer {
    fn at(&self, epoch: i16) -> Self {
        Self { epoch, ..self.clone() }
    }

    fn named(&self, name: TransactionalId) -> Self {
        Self { name, ..self.clone() }
    }
}

impl Session {
    /// A transactional id that is not in use yet. Later requests go to its coordinator.
    fn transactional_id(&mut self, name: &str) -> Result<TransactionalId> {
        let name = TransactionalId(self.name(name).0);
        let find = FindCoordinatorRequest::default().with_key_type(1).with_key(name.0.clone());
        self.wait_until("there is a coordinator", |s| {
            let found = s.call(3, &find)?;
            if found.error_code == 0 {
                s.node = found.node_id.0;
            }
            Ok(found.error_code == 0)
        })?;
        self.settled(&name)?;
        Ok(name)
    }

    /// A new producer at epoch 1, so that there is an older one.
    fn producer(&mut self, name: &str) -> Result<Producer> {
        let id = self.transactional_id(name)?;
        self.init(&id, TIMEOUT_MS)?;
        let producer = self.init(&id, TIMEOUT_MS)?;
        self.alias("producer_id", producer.id, name);
        Ok(producer)
    }

    /// Starts an instance of a producer, which fences any other.
    fn init(&mut self, name: &TransactionalId, timeout_ms: i32) -> Result<Producer> {
        let request = coordinator::init(name).with_transaction_timeout_ms(timeout_ms);
        let mut given = None;
        self.wait_until("the producer has an id", |s| {
            let reply = s.call(4, &request)?;
            let must_wait = reply.error_code == 51 || NOT_READY.contains(&reply.error_code);
            ensure!(reply.error_code == 0 || must_wait, "{reply:?}");
            given = Some((reply.producer_id, reply.producer_epoch));
            Ok(!must_wait)
        })?;
        let (id, epoch) = given.context("no reply")?;
        Ok(Producer { name: name.clone(), id, epoch, sequence: 0 })
    }

    /// Writes a record to partition 0, in the producer's transaction.
    fn write(&mut self, producer: &mut Producer, protocol: Protocol, topic: &Topic) -> Result<()> {
        let version = match protocol {
            Protocol::Old => {
                self.add(producer, topic, &[0])?;
                11
            }
            Protocol::New => 12,
        };
        let reply = self.call(version, &records::produce(producer, topic, &[0]))?;
        let code = reply.responses[0].partition_responses[0].error_code;
        ensure!(code == 0, "{reply:?}");
        producer.sequence += 1;
        Ok(())
    }

    fn add(&mut self, producer: &Producer, topic: &Topic, partitions: &[i32]) -> Result<()> {
        let request = coordinator::add_partitions(3, producer, &[(topic, partitions)]);
        let reply = self.call(3, &request)?;
        let topics = reply.results_by_topic_v3_and_below.iter();
        let mut results = topics.flat_map(|topic| &topic.results_by_partition);
        ensure!(results.all(|it| it.partition_error_code == 0), "{reply:?}");
        Ok(())
    }

    /// Ends the producer's transaction, and waits until its markers are written.
    fn end(&mut self, producer: &mut Producer, protocol: Protocol, commit: bool) -> Result<()> {
        let request = coordinator::end(producer, commit);
        let reply = match protocol {
            Protocol::Old => self.call(4, &request)?,
            Protocol::New => self.call(5, &request)?,
        };
        ensure!(reply.error_code == 0, "{reply:?}");
        if let Protocol::New = protocol {
            (producer.epoch, producer.sequence) = (reply.producer_epoch, 0);
        }
        self.settled(&producer.name).map(drop)
    }

    /// What the coordinator says of `name` once it has nothing left to do for it.
    fn settled(&mut self, name: &TransactionalId) -> Result<TransactionState> {
        let request = tools::describe([name]);
        let mut state = TransactionState::default();
        self.wait_until("the transaction settles", |s| {
            state = s.call(0, &request)?.transaction_states.pop().context("no state")?;
            let is_ending = state.transaction_state.starts_with("Prepare");
            Ok(!is_ending && !NOT_READY.contains(&state.error_code))
        })?;
        tools::sort_partitions(&mut state);
        Ok(state)
    }

    /// Records what the coordinator says of the producer.
    fn note_state(&mut self, step: &str, producer: &Producer) -> Result<()> {
        let state = self.settled(&producer.name)?;
        self.note(step, &state);
        Ok(())
    }
}
