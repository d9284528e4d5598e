//! Producers that behave like stock clients, to measure how long a fault delays them.
//!
//! Each starts with its partition's leader, and asks one node for metadata for as long as that node
//! answers, even wrongly. It waits 30 seconds for a reply, and backs off for up to a second.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use skidway_host::{Host, Instant};
use skidway_records::NodeId;

use crate::{Acks, Client, ClientError, Cluster, Metadata, PartitionState};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_secs(1);
const SEND_INTERVAL: Duration = Duration::from_millis(200);

/// One `acks=all` producer for each partition of a topic. They stop when it is dropped.
pub struct Probe {
    host: Host,
    partitions: Vec<Rc<Progress>>,
}

#[derive(Default)]
struct Progress {
    /// When the latest record to be acknowledged was sent, and when it was acknowledged.
    sent_at: Cell<Instant>,
    acknowledged_at: Cell<Instant>,
    longest_wait: Cell<Duration>,
    last_error: Cell<Option<(NodeId, ClientError)>>,
    is_stopped: Cell<bool>,
}

impl Probe {
    /// Starts producing to `topic`, using `metadata`, from a machine that has no faults.
    pub fn start(cluster: &Cluster, metadata: &Metadata, topic: &str) -> Self {
        let (host, mut rng) = (cluster.sim().machine("probe").host(), cluster.sim().rng());
        let start = |(index, state): (i32, &PartitionState)| {
            let progress = Rc::<Progress>::default();
            progress.acknowledged_at.set(host.now());
            let producer = Producer {
                client: Client::new(host.clone(), REQUEST_TIMEOUT),
                partition: (topic.into(), index),
                source: state.leader.unwrap_or(metadata.brokers[0]),
                brokers: metadata.brokers.clone(),
                drops_unlisted_brokers: rng.bool(),
                state: state.clone(),
                progress: Rc::clone(&progress),
                rng: rng.fork(),
            };
            host.spawn(producer.run());
            progress
        };
        let partitions = (0..).zip(&metadata.topics[topic].partitions).map(start);
        Self { partitions: partitions.collect(), host }
    }

    /// The time on its clock.
    pub fn now(&self) -> Instant {
        self.host.now()
    }

    /// Whether every partition has acknowledged a record that was sent at `time` or later.
    pub fn has_got_through_since(&self, time: Instant) -> bool {
        self.partitions.iter().all(|it| it.sent_at.get() >= time)
    }

    /// Fails, saying where, if any partition has gone longer than `limit` without acknowledging.
    pub fn check(&self, limit: Duration) -> Result<(), String> {
        for (index, progress) in self.partitions.iter().enumerate() {
            let wait = self.now() - progress.acknowledged_at.get();
            let wait = wait.max(progress.longest_wait.get());
            if wait > limit {
                let error = progress.last_error.take();
                return Err(format!(
                    "partition {index} took no record for {wait:?}; the last error was {error:?}"
                ));
            }
        }
        Ok(())
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.partitions.iter().for_each(|it| it.is_stopped.set(true));
    }
}

struct Producer {
    client: Client,
    partition: (String, i32),
    /// The node that it asks for metadata.
    source: NodeId,
    brokers: Vec<NodeId>,
    /// True of Java's client. Older releases of librdkafka keep using a broker that they once knew.
    drops_unlisted_brokers: bool,
    state: PartitionState,
    progress: Rc<Progress>,
    rng: Rng,
}

impl Producer {
    async fn run(mut self) {
        let (host, mut backoff) = (self.client.host().clone(), FIRST_BACKOFF);
        while !self.progress.is_stopped.get() {
            if self.send().await {
                backoff = FIRST_BACKOFF;
                host.sleep(SEND_INTERVAL).await;
            } else {
                host.sleep(backoff).await;
                backoff = LAST_BACKOFF.min(2 * backoff);
                self.refresh().await;
            }
        }
    }

    async fn send(&self) -> bool {
        let (host, progress) = (self.client.host(), &self.progress);
        let Some(leader) = self.state.leader else {
            return false;
        };
        let (partition, sent_at) = ((&*self.partition.0, self.partition.1), host.now());
        let sent = self.client.produce_value(leader, partition, "probe", Acks::All);
        if let Err(error) = sent.await {
            tracing::debug!("{partition:?} at node {leader}: {error}");
            progress.last_error.set(Some((leader, error)));
            return false;
        }
        let wait = host.now() - progress.acknowledged_at.replace(host.now());
        progress.longest_wait.update(|longest| longest.max(wait));
        progress.sent_at.set(sent_at);
        true
    }

    async fn refresh(&mut self) {
        let mut answer = self.client.metadata(self.source).await;
        if answer.is_err() {
            // A stock client notices a closed connection, and has opened another before it asks.
            self.change_source();
            answer = self.client.metadata(self.source).await;
        }
        let Ok(metadata) = answer else {
            return self.change_source();
        };
        let topic = metadata.topics.get(&self.partition.0);
        let state = topic.and_then(|topic| topic.partitions.get(self.partition.1 as usize));
        if let Some(state) = state.filter(|state| state.epoch >= self.state.epoch) {
            self.state = state.clone();
        }
        if self.drops_unlisted_brokers && !metadata.brokers.contains(&self.source) {
            self.change_source();
        }
    }

    fn change_source(&mut self) {
        let others = Vec::from_iter(self.brokers.iter().filter(|&&node| node != self.source));
        self.source = self.rng.choice(others).copied().unwrap_or(self.source);
    }
}
