//! Tracks when faults go beyond what a topic's unflushed records are guaranteed to survive.
//!
//! Flushed records must survive every fault of a run, so they need no tracking.

use std::collections::BTreeSet;

use skidway_records::NodeId;

use crate::history::Time;
use crate::workload::RunEnv;

#[derive(Default)]
pub(super) struct Exposure {
    /// The nodes that may have lost data since every replica was last seen in sync.
    lost_data: BTreeSet<NodeId>,
    /// The node whose files were damaged. It may not know, so being in sync proves nothing.
    damaged: Option<NodeId>,
}

impl Exposure {
    pub(super) fn all_in_sync(&mut self) {
        self.lost_data = self.damaged.into_iter().collect();
    }

    pub(super) fn damage(&mut self, node: NodeId) {
        self.damaged = Some(node);
    }

    /// Notes that `nodes` may lose data at any time up to `until`.
    ///
    /// An acknowledged record is on at least `min.insync.replicas` nodes, and on all its replicas if
    /// they were `in_sync` a moment ago. It is safe while fewer nodes than that have lost data.
    pub(super) fn lose(&mut self, env: &RunEnv, nodes: &[NodeId], until: Time, in_sync: bool) {
        self.lost_data.extend(nodes.iter().filter(|node| env.brokers.contains(node)));
        env.exposed_until.update(|earlier| earlier.max(Some(until)));
        for topic in env.history.borrow_mut().topics.values_mut() {
            let copies = if in_sync { topic.plan.replicas } else { topic.plan.min_isr };
            if self.lost_data.len() >= copies {
                topic.exposed_until = topic.exposed_until.max(Some(until));
            }
        }
    }
}
