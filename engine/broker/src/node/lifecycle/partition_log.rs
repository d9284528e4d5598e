//! Logging elections and changes to ISRs, once they are committed.
//!
//! A partition's leader logs its changes, so each appears once in the cluster. What has no leader is
//! logged by the active broker with the lowest id. Causes are read from the metadata.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use skidway_host::Instant;
use skidway_metadata::{BrokerState, FormatVersion, Image, Partition};
use skidway_records::NodeId;
use skidway_settings::Settings;

/// Up to this many changes of one kind get a line each. A summary of more names this many.
const EXAMPLES: usize = 5;
/// An operator has to look at every partition that may have lost records.
const UNCLEAN_EXAMPLES: usize = 200;

/// While changes keep coming, the time between their lines doubles from the one to the other.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);

/// What happened to a partition. Changes that are equal share a summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Leaderless(Cause),
    ElectedUncleanly(Cause),
    Elected(Cause),
    IsrShrank(Cause),
    IsrGrew(NodeId),
}

/// Why a broker stopped leading, or left an ISR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Fenced(NodeId),
    ShuttingDown(NodeId),
    Restarted(NodeId),
    Reassigned(NodeId),
    DiskFailed(NodeId),
    Unreachable(NodeId),
    Resigned(NodeId),
    Lagged(NodeId),
    /// The leader before is still in sync.
    Preferred,
    /// The same, but the new leader is not the preferred one.
    HandedOver(NodeId),
    HadNoLeader,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, what) = match self {
            Self::Fenced(node) => (node, "is fenced"),
            Self::ShuttingDown(node) => (node, "is shutting down"),
            Self::Restarted(node) => (node, "has restarted"),
            Self::Reassigned(node) => (node, "is no longer a replica"),
            Self::DiskFailed(node) => (node, "has a failed disk"),
            Self::Unreachable(node) => (node, "cannot be reached"),
            Self::Resigned(node) => (node, "has a full disk, a damaged log or a broken link"),
            Self::Lagged(node) => (node, "fell behind"),
            Self::HandedOver(node) => (node, "handed over"),
            Self::Preferred => return f.write_str("it is the preferred leader"),
            Self::HadNoLeader => return f.write_str("there was no leader"),
        };
        write!(f, "broker {node} {what}")
    }
}

/// The partitions to which the same thing happened.
#[derive(Default)]
struct Summary {
    count: usize,
    /// The name and the new state of the first few.
    examples: Vec<(String, Partition)>,
}

/// Is shown each image with [`follow`](Self::follow), and logs in [`log_if_due`](Self::log_if_due).
#[derive(Default)]
pub(super) struct PartitionLog {
    image: Option<Image>,
    unlogged: BTreeMap<Change, Summary>,
    /// When it last logged, and for how long it is then silent.
    pause: Option<(Instant, Duration)>,
}

impl PartitionLog {
    /// Notes what has changed since the last image. This node cannot connect to the `unreachable`.
    pub(super) fn follow(&mut self, after: &Image, settings: &Settings, unreachable: &[NodeId]) {
        let Some(before) = self.image.replace(after.clone()) else {
            return;
        };
        let active = after.brokers().map(|it| it.id).filter(|&id| after.is_active(id));
        let (me, lowest) = (Some(settings.node_id), active.min());
        // A node that is only a controller logs these too, but cannot be asked for its events.
        if lowest == me && !settings.roles.controller {
            log_brokers(&before, after);
        }
        let step = Step { before: &before, after, unreachable };
        for delta in after.changes_since(&before) {
            let topic = delta.after.as_ref().map_or("", |it| &it.name);
            for (id, old, new) in delta.iter().filter(|it| it.2.leader.or(lowest) == me) {
                for change in old.map(|old| step.changes(old, new)).unwrap_or_default() {
                    let name = || format!("{topic}-{}", id.index);
                    tracing::debug!(partition = name(), ?change, "a partition has changed");
                    let is_unclean = matches!(change, Change::ElectedUncleanly(_));
                    let summary = self.unlogged.entry(change).or_default();
                    summary.count += 1;
                    if summary.count <= if is_unclean { UNCLEAN_EXAMPLES } else { EXAMPLES } {
                        summary.examples.push((name(), Partition::clone(new)));
                    }
                }
            }
        }
    }

    /// Logs what has been noted, unless it has logged only just now.
    pub(super) fn log_if_due(&mut self, now: Instant) {
        if self.unlogged.is_empty() {
            return;
        }
        let pause = match self.pause {
            Some((since, pause)) if now < since + pause => return,
            Some((since, pause)) if now < since + 2 * pause + SHORTEST_PAUSE => 2 * pause,
            _ => SHORTEST_PAUSE,
        };
        self.pause = Some((now, pause.min(LONGEST_PAUSE)));
        self.log();
    }

    /// Logs what has been noted.
    pub(super) fn log(&mut self) {
        for (change, summary) in std::mem::take(&mut self.unlogged) {
            summary.log(change);
        }
    }
}

impl Summary {
    fn log(self, change: Change) {
        let is_planned = |cause| matches!(cause, Cause::ShuttingDown(_) | Cause::Reassigned(_));
        let (is_warning, message, cause) = match change {
            Change::Leaderless(cause) => (true, "no replica can lead", cause.to_string()),
            Change::ElectedUncleanly(cause) => {
                (true, "unclean election: records may be lost", cause.to_string())
            }
            Change::Elected(cause) => (false, "elected a leader", cause.to_string()),
            Change::IsrShrank(cause) => (!is_planned(cause), "the ISR shrank", cause.to_string()),
            Change::IsrGrew(node) => (false, "the ISR grew", format!("broker {node} caught up")),
        };
        macro_rules! log {
            ($($field:tt)*) => {
                if is_warning {
                    tracing::warn!($($field)*, cause, "{message}");
                } else {
                    tracing::info!($($field)*, cause, "{message}");
                }
            };
        }
        if self.count > EXAMPLES {
            let names = Vec::from_iter(self.examples.iter().map(|it| it.0.as_str()));
            let leader = self.examples[0].1.leader.map(|it| it.0);
            log!(partitions = self.count, examples = names.join(","), leader);
            return;
        }
        for (partition, state) in self.examples {
            let isr = Vec::from_iter(state.isr.iter().map(NodeId::to_string)).join(",");
            let (leader, epoch) = (state.leader.map(|it| it.0), state.leader_epoch.0);
            log!(partition, leader, epoch, isr);
        }
    }
}

fn log_brokers(before: &Image, after: &Image) {
    for broker in after.brokers().filter(|it| it.state != before.state_of(it.id)) {
        match broker.state {
            BrokerState::Active => tracing::info!("broker {} is active", broker.id),
            BrokerState::ShuttingDown => tracing::info!("broker {} is shutting down", broker.id),
            BrokerState::Fenced => tracing::warn!("broker {} is fenced", broker.id),
        }
    }
}

/// Two images, one after the other.
struct Step<'a> {
    before: &'a Image,
    after: &'a Image,
    unreachable: &'a [NodeId],
}

impl Step<'_> {
    fn changes(&self, old: &Partition, new: &Partition) -> Vec<Change> {
        let mut changes = Vec::new();
        if new.leader != old.leader {
            let cause = match old.leader {
                None => Cause::HadNoLeader,
                Some(node) if !new.isr.contains(&node) => self.why_out(node, old, new),
                Some(_) if new.leader == new.replicas.first().copied() => Cause::Preferred,
                Some(node) => Cause::HandedOver(node),
            };
            changes.push(match new.leader {
                None => return vec![Change::Leaderless(cause)],
                Some(node) if self.is_unclean(node, old, new) => Change::ElectedUncleanly(cause),
                Some(_) => Change::Elected(cause),
            });
        }
        // The line of an election already says who came and who went.
        let left = old.isr.iter().filter(|&&it| !new.isr.contains(&it) && Some(it) != old.leader);
        changes.extend(left.map(|&node| Change::IsrShrank(self.why_out(node, old, new))));
        let joined = new.isr.iter().filter(|&&it| !old.isr.contains(&it) && Some(it) != new.leader);
        changes.extend(joined.map(|&node| Change::IsrGrew(node)));
        changes
    }

    fn why_out(&self, node: NodeId, old: &Partition, new: &Partition) -> Cause {
        let epoch = |image: &Image| image.broker(node).map(|it| it.epoch);
        let cause = match self.after.state_of(node) {
            _ if !new.replicas.contains(&node) => Cause::Reassigned,
            _ if new.offline.contains(&node) => Cause::DiskFailed,
            _ if epoch(self.after) > epoch(self.before) => Cause::Restarted,
            BrokerState::Fenced => Cause::Fenced,
            BrokerState::ShuttingDown => Cause::ShuttingDown,
            BrokerState::Active if self.unreachable.contains(&node) => Cause::Unreachable,
            // A leader drops a slow follower without a new epoch.
            BrokerState::Active if new.leader_epoch == old.leader_epoch => Cause::Lagged,
            BrokerState::Active => Cause::Resigned,
        };
        cause(node)
    }

    fn is_unclean(&self, leader: NodeId, old: &Partition, new: &Partition) -> bool {
        if self.after.format() >= FormatVersion::V2 {
            return new.unclean_epoch > old.unclean_epoch;
        }
        // Version 1 doesn't record it. A clean election would have waited for these.
        let mut better = old.isr.iter().chain(&old.eligible).chain(&old.last_known);
        !old.isr.contains(&leader)
            && !old.eligible.contains(&leader)
            && better.any(|&node| !self.after.is_active(node))
    }
}
