//! Works out when faults go beyond what a topic's unflushed records are promised to survive.
//!
//! Flushed records are promised to survive everything that a run does, so they need no account.

use std::collections::BTreeSet;

use skidway_records::NodeId;

use crate::history::Time;
use crate::workload::Stage;

#[derive(Default)]
pub(super) struct Exposure {
    /// The nodes that may have lost data since every replica was last seen in sync.
    forgetful: BTreeSet<NodeId>,
    /// The node whose files were damaged. It may not know, so being in sync proves nothing.
    damaged: Option<NodeId>,
}

impl Exposure {
    pub(super) fn all_in_sync(&mut self) {
        self.forgetful = self.damaged.into_iter().collect();
    }

    pub(super) fn damage(&mut self, node: NodeId) {
        self.damaged = Some(node);
    }

    /// Notes that `nodes` may lose data at any time up to `until`.
    ///
    /// An acknowledged record is on at least `min.insync.replicas` nodes, and on all its replicas if
    /// they were `in_sync` a moment ago. It is safe while fewer nodes than that have lost data.
    pub(super) fn lose(&mut self, stage: &Stage, nodes: &[NodeId], until: Time, in_sync: bool) {
        self.forgetful
            .extend(nodes.iter().filter(|node| stage.brokers.contains(node)));
        stage
            .exposed_until
            .update(|earlier| earlier.max(Some(until)));
        for topic in stage.history.borrow_mut().topics.values_mut() {
            let copies = if in_sync {
                topic.plan.replicas
            } else {
                topic.plan.min_isr
            };
            if self.forgetful.len() >= copies {
                topic.exposed_until = topic.exposed_until.max(Some(until));
            }
        }
    }
}
