//! One large cluster with the shipped settings, to measure what grows with nodes and shards.
//!
//! This file has the steps of the run. `producer` writes, `topics` checks, and `report` prints.

mod producer;
mod report;
mod topics;

use std::time::Duration;

use fastrand::Rng;
use futures::future::{join, try_join_all};
use skidway_records::NodeId;
use tracing::Level;

use self::producer::Producer;
pub use self::report::ScaleReport;
use self::report::{Connections, Failover, Memory, Traffic};
use self::topics::Topics;
use crate::check::check_memory;
use crate::{Check, Cluster, NodeSpec, SimNode, Violation};

/// How long a node has to give memory back.
const REST: Duration = Duration::from_secs(30);

/// The cluster of [`run_scale`].
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    /// The brokers, at least three. The first three are also the voters.
    pub nodes: i32,
    /// On each node.
    pub shards: usize,
    /// In the whole cluster. Each has three replicas.
    pub partitions: usize,
    /// Each node's budget, in bytes.
    pub memory: usize,
    /// How many batches a producer sends to warm up, and then again to be measured.
    pub batches: usize,
}

/// The bytes that a thread has allocated and not freed.
#[derive(Clone, Copy, Debug)]
pub struct Heap {
    /// In the slabs that chunks are cut from. Only the part that is charged takes real memory.
    pub slabs: usize,
    /// In everything else.
    pub other: usize,
}

/// Which partitions a producer has batches for at one time.
#[derive(Clone, Copy)]
enum Pattern {
    /// All of them, as with keys. A request has a batch for each partition that its broker leads.
    AllAtOnce,
    /// Another one each time, as with Java's partitioner for records without a key.
    OneAtATime,
    /// Always the same one.
    OnlyOne,
}

impl Pattern {
    fn name(self) -> &'static str {
        match self {
            Self::AllAtOnce => "every partition at once",
            Self::OneAtATime => "every partition in turn",
            Self::OnlyOne => "one partition",
        }
    }
}

/// Runs a cluster of this scale, and checks that it keeps every record that it acknowledged.
///
/// `heap` gives that of the calling thread.
pub fn run_scale(
    scale: Scale,
    seed: u64,
    logs: Option<Level>,
    heap: fn() -> Heap,
) -> Result<ScaleReport, Violation> {
    let mut cluster = Cluster::new(seed);
    if let Some(level) = logs {
        cluster.sim().show_logs(level);
    }
    let memory = |cluster: &Cluster, when| measure_memory(cluster, when, heap());
    (1..=scale.nodes).for_each(|id| cluster.add(node_spec(scale, id)));
    settle(&cluster)?;
    let mut memories = vec![memory(&cluster, "without topics")];

    let topics = Topics::create(&cluster, scale.partitions)?;
    let mut run = ScaleRun { rng: cluster.sim().rng(), scale, cluster, topics };
    let idle_messages = run.measure_idle_messages();
    memories.push(memory(&run.cluster, "with empty partitions"));
    let patterns = [Pattern::AllAtOnce, Pattern::OneAtATime, Pattern::OnlyOne];
    let traffic = patterns.into_iter().map(|pattern| run.measure_traffic(pattern));
    let traffic = traffic.collect::<Result<_, _>>()?;
    let connections = count_connections(&run.cluster);
    memories.push(memory(&run.cluster, "after producing"));
    run.cluster.run_for(REST);
    memories.push(memory(&run.cluster, "after 30 s of rest"));

    let leader = run.busiest_leader()?;
    let mut failovers = vec![run.measure_failover("a leader", leader)?];
    let (controller, _) = run.cluster.quorum();
    failovers.push(run.measure_failover("the active controller", controller)?);
    let verified = run.topics.verify(&run.cluster)?;
    check_memory(&run.cluster)?;
    Ok(ScaleReport { scale, connections, idle_messages, traffic, memories, failovers, verified })
}

fn node_spec(scale: Scale, id: i32) -> NodeSpec {
    let mut spec = NodeSpec::member(id, &[1, 2, 3]).shards(scale.shards).memory(scale.memory);
    spec.open_files = 1 << 20;
    spec.settings.remove("internal.log.segment.bytes");
    spec.settings.remove("journal.bytes");
    spec
}

fn settle(cluster: &Cluster) -> Result<crate::Metadata, Violation> {
    cluster.eventually(|| cluster.settled()).map_err(|why| Check::Recovers.fails(why))
}

struct ScaleRun {
    scale: Scale,
    topics: Topics,
    rng: Rng,
    cluster: Cluster,
}

impl ScaleRun {
    /// The messages between the threads of one node in a second without clients.
    fn measure_idle_messages(&self) -> f64 {
        const SECONDS: u64 = 2;
        let messages_after_pause = || {
            self.cluster.run_for(Duration::from_secs(SECONDS));
            self.cluster.counts().get("cross_shard_messages")
        };
        let (before, after) = (messages_after_pause(), messages_after_pause());
        (after - before) as f64 / SECONDS as f64 / f64::from(self.scale.nodes)
    }

    fn measure_traffic(&mut self, pattern: Pattern) -> Result<Traffic, Violation> {
        let Scale { nodes, partitions, batches, .. } = self.scale;
        let (producers, rounds, interval) = match pattern {
            Pattern::AllAtOnce => (2, batches.div_ceil(partitions).max(3), 500),
            Pattern::OneAtATime | Pattern::OnlyOne => (2 * nodes, batches, 4),
        };
        let (cluster, topics, rng) = (&self.cluster, &self.topics, &mut self.rng);
        let start = |_| Ok((Producer::start(cluster, topics)?, rng.usize(..partitions)));
        let mut producers: Vec<_> = (0..producers).map(start).collect::<Result<_, Violation>>()?;
        let mut send_rounds = || {
            for _ in 0..rounds {
                let sends = producers.iter_mut().map(|(producer, chosen)| match pattern {
                    Pattern::AllAtOnce => producer.send(0..partitions),
                    Pattern::OneAtATime => {
                        *chosen = rng.usize(..partitions);
                        producer.send(*chosen..*chosen + 1)
                    }
                    Pattern::OnlyOne => producer.send(*chosen..*chosen + 1),
                });
                cluster.block_on(try_join_all(sends))?;
                cluster.run_for(Duration::from_millis(interval));
            }
            cluster.run_for(SimNode::METRICS_AGE);
            Ok::<_, Violation>((topics.acknowledged(), cluster.counts()))
        };
        // The first half lets connections and replicas move to the shards where they will stay.
        let ((batches_before, before), (batches_after, after)) = (send_rounds()?, send_rounds()?);
        let rise = |name| after.get(name) - before.get(name);
        Ok(Traffic {
            pattern: pattern.name(),
            batches: batches_after - batches_before,
            messages: rise("cross_shard_messages"),
            forwarded_batches: rise("forwarded_batches"),
            replicated_bytes: rise("replicated_in_bytes"),
            forwarded_replicated_bytes: rise("forwarded_replicated_bytes"),
        })
    }

    /// The broker that leads the most partitions, apart from the active controller.
    fn busiest_leader(&self) -> Result<NodeId, Violation> {
        let metadata = settle(&self.cluster)?;
        let led = |&id: &NodeId| metadata.partitions().filter(|it| it.1.leader == Some(id)).count();
        let others = self.cluster.others(self.cluster.quorum().0);
        Ok(others.into_iter().max_by_key(led).expect("there are at least three nodes"))
    }

    /// Crashes `node` while batches for all partitions are in flight, and then starts it again.
    fn measure_failover(
        &mut self,
        role: &'static str,
        node: NodeId,
    ) -> Result<Failover, Violation> {
        let (cluster, all) = (&self.cluster, 0..self.scale.partitions);
        let mut producer = Producer::start(cluster, &self.topics)?;
        cluster.block_on(producer.send(all.clone()))?;
        let crash = async {
            cluster.client().host().sleep(Duration::from_micros(500)).await;
            cluster.machine(node).crash();
            cluster.sim().elapsed()
        };
        let (sent, crashed_at) = cluster.block_on(join(producer.send(all.clone()), crash));
        sent?;
        // Some partitions may have acknowledged before the crash.
        cluster.block_on(producer.send(all))?;
        let serving_at = cluster.sim().elapsed();
        self.cluster.restart(node);
        settle(&self.cluster)?;
        let rejoin = self.cluster.sim().elapsed() - serving_at;
        Ok(Failover { role, outage: serving_at - crashed_at, rejoin })
    }
}

fn count_connections(cluster: &Cluster) -> Connections {
    let count = |id| {
        let others: Vec<_> = cluster.others(id).into_iter().map(|it| cluster.machine(it)).collect();
        cluster.sim().network().connections_with(cluster.machine(id), &others)
    };
    let each: Vec<_> = cluster.ids().into_iter().map(count).collect();
    Connections {
        total: each.iter().sum::<usize>() / 2,
        most_on_a_node: each.into_iter().max().unwrap_or(0),
    }
}

fn measure_memory(cluster: &Cluster, when: &'static str, heap: Heap) -> Memory {
    let charged = |node: &SimNode| node.handle().map_or(0, |it| it.memory().whole.used());
    let charged: Vec<_> = cluster.nodes().map(charged).collect();
    let disks: usize = cluster.nodes().map(|node| node.machine.disk().heap_bytes()).sum();
    Memory {
        when,
        mean_charged: charged.iter().sum::<usize>() / charged.len(),
        mean_heap: heap.other.saturating_sub(disks) / charged.len(),
        mean_slabs: heap.slabs / charged.len(),
        most_charged: charged.into_iter().max().unwrap_or(0),
    }
}
