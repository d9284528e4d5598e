//! Checks that the nodes give back the memory that clients and replication took.

use super::{Check, Violation};
use crate::{Cluster, SimNode, Status};

/// Call it once the clients have finished, and before a restart hides a leak.
pub(crate) fn check_memory(cluster: &Cluster) -> Result<(), Violation> {
    cluster.client().close_idle();
    cluster.run_for(SimNode::METRICS_AGE);
    let running = || cluster.nodes().filter(|node| node.status() == Status::Running);
    let result = cluster.eventually(|| running().try_for_each(holds_nothing));
    result.map_err(|why| Check::MemoryReturns.fails(why))
}

fn holds_nothing(node: &SimNode) -> Result<(), String> {
    let memory = node.handle().expect("it runs").memory();
    // A budget is current, but leaves out a little for each shard. The shards' gauges are exact.
    let gauge = |name| node.metric(name) as usize;
    let held = [
        ("requests", memory.requests.used().max(gauge("request_memory_bytes"))),
        ("replies", memory.replies.used().max(gauge("reply_memory_bytes"))),
        ("replies, from the reserve", memory.reply_reserve.used()),
        ("replication", memory.replication.used()),
    ];
    match held.iter().find(|(_, bytes)| *bytes > 0) {
        Some((what, bytes)) => Err(format!("node {} keeps {bytes} bytes for {what}", node.spec.id)),
        None => Ok(()),
    }
}
