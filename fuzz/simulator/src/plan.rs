//! What a seed decides before anything runs: the nodes, their settings and the topics.

mod balancing;
mod size;

use std::time::Duration;

use fastrand::Rng;
use skidway_records::NodeId;

pub(crate) use self::balancing::BalancingPlan;
use self::size::LargeRun;
pub use self::size::Size;
use crate::history::{LEDGER, RECEIPTS};
use crate::{NewTopic, NodeSpec};

/// One of `choices`, each as likely as the next.
pub(crate) fn one_of<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub(crate) fn one_in(rng: &mut Rng, odds: u32) -> bool {
    rng.u32(..odds) == 0
}

/// A duration up to `longest`, spread evenly over the ten powers of two below it.
pub(crate) fn up_to(rng: &mut Rng, longest: Duration) -> Duration {
    let ceiling = (longest.as_nanos() as u64) >> rng.u32(..10);
    Duration::from_nanos(rng.u64(ceiling / 2..=ceiling))
}

#[derive(Clone, Debug)]
pub(crate) struct TopicPlan {
    pub(crate) name: String,
    pub(crate) partitions: i32,
    pub(crate) replicas: usize,
    pub(crate) min_isr: usize,
    pub(crate) write_caching: bool,
    pub(crate) retention: Option<Retention>,
    pub(crate) compact: bool,
    /// The admin deletes it and creates it again, so only its id identifies it.
    pub(crate) transient: bool,
    /// It is the bank's, and other clients leave it alone.
    pub(crate) transactional: bool,
    other_configs: Vec<(&'static str, &'static str)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Retention {
    Time(Duration),
    Bytes(usize),
}

impl TopicPlan {
    fn draw(rng: &mut Rng, name: String, brokers: usize, redundant: bool) -> Self {
        let fewest = if redundant { 2 } else { 1 };
        let replicas = one_of(rng, &[1, 2, 3, 3, 3, 3]).clamp(fewest, brokers);
        let retention = match rng.u32(..8) {
            0 => Some(Retention::Time(Duration::from_millis(rng.u64(200..3000)))),
            1 => Some(Retention::Bytes(rng.usize(1..40_000))),
            _ => None,
        };
        let other_configs = [
            ("message.timestamp.type", "LogAppendTime"),
            ("compression.type", one_of(rng, &["uncompressed", "lz4", "snappy"])),
            ("segment.ms", "700"),
        ];
        Self {
            name,
            partitions: rng.i32(1..=3),
            replicas,
            min_isr: one_of(rng, &[1, 2, 2, 2, 2, 3]).clamp(fewest, replicas),
            write_caching: one_in(rng, 3),
            retention,
            compact: one_in(rng, 4),
            transient: false,
            transactional: false,
            other_configs: other_configs.into_iter().filter(|_| one_in(rng, 6)).collect(),
        }
    }

    pub(crate) fn to_new_topic(&self) -> NewTopic {
        let mut topic = NewTopic::named(&self.name)
            .partitions(self.partitions)
            .replicas(self.replicas)
            .config("min.insync.replicas", self.min_isr)
            .config("write.caching", self.write_caching);
        for (name, value) in &self.other_configs {
            topic = topic.config(name, value);
        }
        if self.compact {
            let policy = if self.retention.is_some() { "compact,delete" } else { "compact" };
            topic = topic.config("cleanup.policy", policy);
        }
        match self.retention {
            Some(Retention::Time(time)) => topic.config("retention.ms", time.as_millis()),
            Some(Retention::Bytes(bytes)) => topic.config("retention.bytes", bytes),
            None => topic,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) large: Option<LargeRun>,
    pub(crate) nodes: Vec<NodeSpec>,
    /// The topics that last the whole run.
    pub(crate) topics: Vec<TopicPlan>,
    pub(crate) transient_topic: TopicPlan,
    /// Every acknowledged record and every vote has a second copy, so one disk may be destroyed.
    pub(crate) redundant: bool,
    /// The one broker that also has [`Plan::OTHER_DIRS`]. Rebuilding a replica there loses a copy.
    pub(crate) multi_dir_node: Option<NodeId>,
    /// `broker.session.timeout.ms`. Other timeouts, and the lengths of faults, scale with it.
    pub(crate) session: Duration,
    pub(crate) flush_interval: Duration,
    /// The first fault lasts until the cluster has worked around it, and that is timed.
    pub(crate) checks_availability: bool,
    pub(crate) balancing: Option<BalancingPlan>,
}

impl Plan {
    pub(crate) const OTHER_DIRS: [&str; 2] = ["/second", "/third"];

    pub(crate) fn draw(rng: &mut Rng, seed: u64, size: Size) -> Self {
        let large = LargeRun::draw(seed, size);
        let nodes = match large {
            _ if !size.is_cluster() => vec![NodeSpec::alone(1)],
            Some(large) => members(large.draw_layout(rng)),
            None => members(draw_layout(rng)),
        };
        let brokers = nodes.iter().filter(|node| node.is_broker()).count();
        let redundant = brokers >= 3 && rng.bool();
        let topic = |rng: &mut Rng, name| TopicPlan::draw(rng, name, brokers, redundant);
        let names = (0..rng.usize(1..=3)).map(|index| format!("topic{index}"));
        let mut plan = Self {
            large,
            nodes: Vec::new(),
            topics: names.map(|name| topic(rng, name)).collect(),
            transient_topic: TopicPlan { transient: true, ..topic(rng, "passing".into()) },
            redundant,
            multi_dir_node: None,
            session: Duration::from_millis(one_of(rng, &[600, 900, 1500])),
            flush_interval: Duration::from_millis(one_of(rng, &[5, 200, 1000])),
            checks_availability: size.is_cluster() && one_in(rng, 5),
            balancing: None,
        };
        if let Some(large) = large {
            plan.deal_partitions(rng, large.partitions);
        }
        plan.topics.push(TopicPlan {
            partitions: 2,
            retention: None,
            compact: false,
            transactional: true,
            ..topic(rng, LEDGER.into())
        });
        plan.topics.push(TopicPlan {
            partitions: 1,
            compact: !one_in(rng, 3),
            transactional: true,
            ..topic(rng, RECEIPTS.into())
        });
        let settings = plan.draw_settings(rng);
        for mut node in nodes {
            for (name, value) in &settings {
                node = node.set(name, value);
            }
            if let Some(large) = large {
                large.draw_resources(rng, &mut node);
            } else {
                node.shards = plan.draw_shards(rng);
                node.memory = one_of(rng, &[8 << 20, 64 << 20]);
            }
            let rack = format!("rack{}", node.id.0 % 3);
            plan.nodes.push(node.set("broker.rack", rack));
        }
        if one_in(rng, 3) {
            let node = &mut plan.nodes[rng.usize(..brokers)];
            let dirs = [NodeSpec::DATA_DIR, &Self::OTHER_DIRS.join(",")].join(",");
            node.settings.insert("log.dirs".into(), dirs);
            let rate = one_of(rng, &["200000", "2000000", "2000000000"]).into();
            node.settings.insert("replica.alter.log.dirs.io.max.bytes.per.second".into(), rate);
            node.settings.entry("balancer.interval.ms".into()).or_insert("200".into());
            plan.multi_dir_node = Some(node.id);
        }
        BalancingPlan::add_to(&mut plan, seed);
        plan
    }

    /// The number of shards for a node that starts again.
    pub(crate) fn draw_shards(&self, rng: &mut Rng) -> usize {
        match self.large {
            Some(large) => large.draw_shards(rng),
            None => rng.usize(1..=3),
        }
    }

    /// Shares `total` partitions unevenly among the topics.
    fn deal_partitions(&mut self, rng: &mut Rng, total: i32) {
        let mut left = total;
        for topic in &mut self.topics[1..] {
            topic.partitions = rng.i32(1..=left / 2);
            left -= topic.partitions;
        }
        self.topics[0].partitions = left;
        self.transient_topic.partitions = rng.i32(1..=total / 8);
    }

    fn draw_settings(&self, rng: &mut Rng) -> Vec<(&'static str, String)> {
        let session = self.session.as_millis() as u64;
        let mut settings = Vec::new();
        let mut pick =
            |name, choices: &[u64]| settings.push((name, one_of(rng, choices).to_string()));
        pick("broker.session.timeout.ms", &[session]);
        pick("broker.heartbeat.interval.ms", &[session / 4]);
        pick("controller.quorum.election.timeout.ms", &[session / 2]);
        // With a short limit, a leader that hears nothing evicts its healthy followers.
        let lag_limits: &[u64] =
            if self.checks_availability { &[30_000] } else { &[session / 3, session, 3 * session] };
        pick("replica.lag.time.max.ms", lag_limits);
        pick("replica.heal.after.ms", &[session, 2 * session, 900_000]);
        pick("replica.catch.up.rate", &[200_000, 1 << 28, 1 << 28]);
        pick("internal.log.segment.bytes", &[2000, 10_000, 60_000, 1 << 30]);
        pick("journal.bytes", &[16 << 10, 64 << 10, 512 << 10, 2 << 20]);
        pick("log.flush.offset.checkpoint.interval.ms", &[300, 2000, 60_000]);
        pick("log.cleaner.backoff.ms", &[200, 1000]);
        pick("log.cleaner.delete.retention.ms", &[100, 1000, 86_400_000]);
        pick("log.cleaner.max.compaction.lag.ms", &[500, 86_400_000]);
        pick("log.retention.check.interval.ms", &[300, 1000]);
        pick("metadata.log.max.record.bytes.between.snapshots", &[500, 4000, 1 << 20]);
        pick("max.incremental.fetch.session.cache.slots", &[1, 1000, 1000]);
        let rebalances = !one_in(rng, 4);
        settings.push(("auto.leader.rebalance.enable", rebalances.to_string()));
        let flush_interval = self.flush_interval.as_millis() as u64;
        let most_partitions = if self.large.is_some() { 10 } else { 2 };
        let others = [
            ("log.flush.interval.ms", flush_interval),
            ("offsets.topic.num.partitions", rng.u64(1..=most_partitions)),
            ("transaction.state.log.num.partitions", rng.u64(1..=most_partitions)),
            ("offsets.commit.timeout.ms", session),
            ("group.min.session.timeout.ms", session),
            ("group.consumer.session.timeout.ms", 2 * session),
            ("group.consumer.heartbeat.interval.ms", session / 4),
        ];
        settings.extend(others.map(|(name, value)| (name, value.to_string())));
        if rng.bool() {
            let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
            settings.push(("replica.selector.class", selector.into()));
        }
        settings
    }
}

/// The number of brokers of a small cluster, and its voters.
fn draw_layout(rng: &mut Rng) -> (i32, Vec<i32>) {
    match rng.u32(..16) {
        0..8 => (3, vec![1, 2, 3]),
        8..12 => (4, vec![1, 2, 3]),
        12 | 13 => (2, vec![1, 2, 3]),
        14 => (5, vec![1, 2, 3, 4, 5]),
        _ => (3, vec![4, 5, 6]),
    }
}

fn members((brokers, voters): (i32, Vec<i32>)) -> Vec<NodeSpec> {
    let last = voters.iter().copied().fold(brokers, i32::max);
    let node = |id| match NodeSpec::member(id, &voters) {
        broker if id <= brokers => broker,
        voter => voter.set("process.roles", "controller"),
    };
    (1..=last).map(node).collect()
}
