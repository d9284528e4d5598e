//! The figures of a run at scale.

use std::fmt;
use std::time::Duration;

use super::Scale;

/// What [`run_scale`](super::run_scale) measured. It prints as tables.
pub struct ScaleReport {
    pub(super) scale: Scale,
    pub(super) connections: Connections,
    /// Between the threads of one node, in a second.
    pub(super) idle_messages: f64,
    pub(super) traffic: Vec<Traffic>,
    pub(super) memories: Vec<Memory>,
    pub(super) failovers: Vec<Failover>,
    /// The acknowledged records, each of which was found on all its replicas.
    pub(super) verified: usize,
}

/// Between nodes.
pub(super) struct Connections {
    pub(super) total: usize,
    pub(super) most_on_a_node: usize,
}

/// What the whole cluster counted while one kind of producer wrote.
pub(super) struct Traffic {
    pub(super) pattern: &'static str,
    pub(super) batches: usize,
    pub(super) messages: u64,
    pub(super) forwarded_batches: u64,
    pub(super) replicated_bytes: u64,
    pub(super) forwarded_replicated_bytes: u64,
}

/// In bytes, for one node.
pub(super) struct Memory {
    pub(super) when: &'static str,
    pub(super) mean_charged: usize,
    pub(super) most_charged: usize,
    /// Without the slabs.
    pub(super) mean_heap: usize,
    pub(super) mean_slabs: usize,
}

pub(super) struct Failover {
    pub(super) role: &'static str,
    /// From the crash until every partition has acknowledged a later batch.
    pub(super) outage: Duration,
    /// From the restart until every replica is in sync.
    pub(super) rejoin: Duration,
}

impl fmt::Display for ScaleReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scale { nodes, shards, partitions, memory, .. } = self.scale;
        let Connections { total, most_on_a_node } = self.connections;
        writeln!(f, "{nodes} nodes, each with {shards} shards and {} MiB", memory >> 20)?;
        writeln!(f, "{partitions} partitions, each with 3 replicas\n")?;
        row(f, "Connections", ["in all", "most on a node"])?;
        row(f, "between nodes", [total, most_on_a_node])?;

        writeln!(f)?;
        let columns = ["batches", "messages a batch", "% produced locally", "% replicated locally"];
        row(f, "Producers that write to", columns)?;
        for it in &self.traffic {
            let local = |forwarded, all| format!("{:.1}", 100.0 - 100.0 * forwarded as f64 / all);
            let cells = [
                it.batches.to_string(),
                format!("{:.2}", it.messages as f64 / it.batches as f64),
                local(it.forwarded_batches, it.batches as f64),
                local(it.forwarded_replicated_bytes, it.replicated_bytes as f64),
            ];
            row(f, it.pattern, cells)?;
        }
        writeln!(f, "An idle node's threads send {:.0} messages a second.\n", self.idle_messages)?;

        row(f, "MiB a node", ["mean charged", "most charged", "mean heap", "mean slabs"])?;
        for it in &self.memories {
            let mib = |bytes| format!("{:.1}", bytes as f64 / f64::from(1 << 20));
            row(
                f,
                it.when,
                [it.mean_charged, it.most_charged, it.mean_heap, it.mean_slabs].map(mib),
            )?;
        }

        writeln!(f)?;
        row(f, "Seconds after a crash of", ["to fail over", "to rejoin"])?;
        for it in &self.failovers {
            row(f, it.role, [it.outage, it.rejoin].map(|it| format!("{:.2}", it.as_secs_f64())))?;
        }
        write!(f, "\n{} acknowledged records are on all their replicas.", self.verified)
    }
}

fn row<T: fmt::Display>(
    f: &mut fmt::Formatter<'_>,
    label: &str,
    cells: impl IntoIterator<Item = T>,
) -> fmt::Result {
    write!(f, "{label:<24}")?;
    cells.into_iter().try_for_each(|cell| write!(f, "{cell:>22}"))?;
    writeln!(f)
}
