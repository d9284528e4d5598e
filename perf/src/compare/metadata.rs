//! What one small change to the metadata costs a cluster, with few partitions and with many.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, CreatePartitionsRequest, CreateTopicsRequest,
    ListPartitionReassignmentsRequest,
};
use skidway_test_kit::client::{Connection, Topic, check, retry};
use skidway_test_kit::system::interrupt;

use super::trial::Trial;
use crate::report::Metric;
use crate::report::Target::AtMost;
use crate::system::usage::{self, CpuMeter};

const FEW: i32 = 1000;
/// The changes of each kind in a run. It is even, so that a run leaves the replicas as they were.
const CHANGES: i32 = 20;
/// A quarter of what one request may create, since the three nodes may have to share two CPUs.
const PER_REQUEST: i32 = 2500;
const TIMEOUT_MS: i32 = 50_000;
/// Time for the nodes that did not answer a request to apply its change.
const PROPAGATION: Duration = Duration::from_millis(50);
/// The share of a CPU below which the nodes have finished with the partitions that were added.
const SETTLED: f64 = 0.1;
const SETTLING_LIMIT: Duration = Duration::from_secs(30);

const CREATION: &str = "creating a topic";
const ISR_CHANGE: &str = "one ISR change";
const CPU: Metric = Metric::new("CPU ms of all nodes", &[]);
const WRITTEN: Metric = Metric::new("KiB written by all nodes", &[]);

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    const GROWTH: [(Metric, Metric); 2] = [
        (CPU, Metric::new("CPU against 1000 partitions", &[AtMost(2.0)])),
        (WRITTEN, Metric::new("bytes written against 1000 partitions", &[AtMost(2.0)])),
    ];
    let (mut topics, many) = (Topics::new(trial)?, trial.options.partitions);
    let case = |change, partitions| format!("{change}, {partitions} partitions");
    for partitions in [FEW, many] {
        trial.comparison.announce(&format!("Growing to {partitions} partitions"));
        topics.grow_to(partitions - CHANGES)?;
        for round in 0..trial.options.repeats {
            let new = |index| Topic::new(format!("new-{partitions}-{round}-{index}"), 1, 3);
            measure(trial, &case(CREATION, partitions), |index| topics.create([new(index)]))?;
            (0..CHANGES).try_for_each(|index| trial.admin.delete(&new(index)))?;
            measure(trial, &case(ISR_CHANGE, partitions), |index| {
                topics.change_isr(index % 2 == 0)
            })?;
        }
    }
    for change in [CREATION, ISR_CHANGE] {
        for (cost, growth) in GROWTH {
            let [before, after] = [FEW, many].map(|it| trial.median(&case(change, it), cost));
            trial.record(&case(change, many), growth, after? / before?);
        }
    }
    Ok(())
}

/// Records the mean cost of a change. It includes what the nodes do meanwhile in any case.
fn measure(trial: &Trial<'_>, case: &str, change: impl FnMut(i32) -> Result<()>) -> Result<()> {
    settle(trial, case)?;
    let nodes = trial.process_ids();
    let written = || nodes.iter().map(|node| usage::bytes_written(*node)).sum::<Result<u64>>();
    let (meter, before) = (CpuMeter::start(&nodes)?, written()?);
    (0..CHANGES).try_for_each(change)?;
    interrupt::sleep(PROPAGATION)?;
    let (cpu, bytes) = (meter.read()?.processes, written()? - before);
    trial.record(case, CPU, cpu.as_secs_f64() * 1e3 / f64::from(CHANGES));
    trial.record(case, WRITTEN, bytes as f64 / 1024.0 / f64::from(CHANGES));
    Ok(())
}

fn settle(trial: &Trial<'_>, case: &str) -> Result<()> {
    let start = Instant::now();
    while start.elapsed() < SETTLING_LIMIT {
        let meter = CpuMeter::start(&trial.process_ids())?;
        interrupt::sleep(Duration::from_millis(500))?;
        let cpu = meter.read()?;
        if cpu.share(cpu.processes) < SETTLED {
            return Ok(());
        }
    }
    trial.note(case, "the nodes were busy without any change, and that counts in its cost");
    Ok(())
}

/// A request that timed out may have taken effect, and its retry then gets `already_done`.
fn check_done(error_code: i16, already_done: ResponseError) -> Result<()> {
    if error_code == already_done.code() { Ok(()) } else { check(error_code) }
}

/// Half of the partitions are in one topic, and each of the others is a topic, since a cost may
/// grow with either. All have one replica.
struct Topics {
    connection: Connection,
    large: Topic,
    small: i32,
    /// The leader of the large topic's first partition, and another broker.
    replicas: [i32; 2],
}

impl Topics {
    fn new(trial: &Trial<'_>) -> Result<Self> {
        let large = Topic::new("large", 1, 1);
        trial.admin.create(&large)?;
        let routes = trial.admin.routes(&large)?;
        let leader = routes.partitions[&0].leader;
        let other = routes.brokers.into_keys().find(|id| *id != leader).context("one broker")?;
        let connection = Connection::open(trial.cluster.addresses[0])?;
        Ok(Self { connection, large, small: 0, replicas: [leader, other] })
    }

    fn grow_to(&mut self, partitions: i32) -> Result<()> {
        let half = partitions / 2;
        while self.large.partitions < half {
            interrupt::check()?;
            self.large.partitions = half.min(self.large.partitions + PER_REQUEST);
            let grown = CreatePartitionsTopic::default()
                .with_name(self.large.wire_name())
                .with_count(self.large.partitions)
                .with_assignments(None);
            let request = CreatePartitionsRequest::default().with_topics(vec![grown]);
            let request = request.with_timeout_ms(TIMEOUT_MS);
            retry(|| {
                let code = self.connection.call(3, &request)?.results[0].error_code;
                check_done(code, ResponseError::InvalidPartitions).context("adding partitions")
            })?;
        }
        while self.small < half {
            let numbers = self.small..half.min(self.small + PER_REQUEST);
            self.small = numbers.end;
            self.create(numbers.map(|number| Topic::new(format!("small-{number}"), 1, 1)))?;
        }
        Ok(())
    }

    fn create(&mut self, topics: impl IntoIterator<Item = Topic>) -> Result<()> {
        interrupt::check()?;
        let new = |topic: Topic| {
            CreatableTopic::default()
                .with_name(topic.wire_name())
                .with_num_partitions(topic.partitions)
                .with_replication_factor(topic.replicas)
        };
        let topics = topics.into_iter().map(new).collect();
        let request =
            CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS);
        retry(|| {
            let results = self.connection.call(7, &request)?.topics;
            let mut codes = results.iter().map(|result| result.error_code);
            codes
                .try_for_each(|code| check_done(code, ResponseError::TopicAlreadyExists))
                .context("creating topics")
        })
    }

    /// Adds or removes a follower of one partition, which is how a client can change an ISR.
    fn change_isr(&mut self, has_follower: bool) -> Result<()> {
        let replicas = self.replicas[..1 + usize::from(has_follower)].iter().map(|&id| id.into());
        let partition = ReassignablePartition::default().with_replicas(Some(replicas.collect()));
        let topic = ReassignableTopic::default()
            .with_name(self.large.wire_name())
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
        retry(|| {
            let response = self.connection.call(0, &request)?;
            check(response.error_code).context("reassigning")?;
            check(response.responses[0].partitions[0].error_code).context("reassigning")
        })?;
        // The topic's metadata would cost more to ask for than the change does.
        let topic = ListPartitionReassignmentsTopics::default()
            .with_name(self.large.wire_name())
            .with_partition_indexes(vec![0]);
        let request = ListPartitionReassignmentsRequest::default().with_topics(Some(vec![topic]));
        retry(|| {
            let response = self.connection.call(0, &request)?;
            check(response.error_code)?;
            let is_done = response.topics.iter().all(|topic| topic.partitions.is_empty());
            ensure!(is_done, "the reassignment does not finish");
            Ok(())
        })
    }
}
