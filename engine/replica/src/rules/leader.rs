//! A leader's view of its replicas: the high watermark, and who belongs in the ISR.

use std::time::Duration;

use skidway_host::Instant;
use skidway_metadata::{BrokerEpoch, PartitionEpoch};
use skidway_records::{NodeId, Offset};

/// How long to wait for a proposal to show in the metadata before making another.
const PROPOSAL_PATIENCE: Duration = Duration::from_millis(500);

/// A follower that trails by no more than this is waited for, and for no longer than this.
const NEARLY_IN_SYNC: Duration = Duration::from_secs(1);

/// What the controller has decided about a partition's replicas.
#[derive(Clone, Copy, Debug)]
pub struct IsrState<'a> {
    /// Changes with every decision.
    pub partition_epoch: PartitionEpoch,
    /// All replicas, the leader included.
    pub replicas: &'a [NodeId],
    /// The in-sync replicas, the leader included.
    pub isr: &'a [NodeId],
    /// With fewer in sync than this, the high watermark stands still.
    pub min_isr: usize,
}

/// An ISR to ask the controller for.
#[derive(Debug, PartialEq, Eq)]
pub struct Proposal {
    /// The decision that it builds on.
    pub partition_epoch: PartitionEpoch,
    /// The members. One that joins comes with the life of its broker in which it caught up.
    pub isr: Vec<(NodeId, Option<BrokerEpoch>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FollowerStatus {
    Outside,
    /// Outside, but the high watermark waits for it until then. In a busy partition the watermark
    /// has always moved on by the time that an acknowledgement comes, so it could never join.
    Closing(Instant),
    /// Proposed for the ISR. The controller may have agreed already, so it counts as a member.
    Joining,
    InSync,
}

#[derive(Clone, Debug)]
struct Follower {
    node: NodeId,
    standing: FollowerStatus,
    /// How far it holds our log, as durably as the topic asks. Unknown until the logs are compared.
    acknowledged: Option<Offset>,
    /// The life of its broker to which we are streaming, if we are.
    streaming_to: Option<BrokerEpoch>,
    /// Our log's end at some time, and that time, until the follower reaches it.
    owed: Option<(Offset, Instant)>,
}

impl Follower {
    fn holds(&self, end: Offset) -> bool {
        self.acknowledged.is_some_and(|held| held >= end)
    }

    /// Whether it has just reached where our log ended a moment ago.
    fn is_near(&self, now: Instant) -> bool {
        self.owed.is_some_and(|(end, since)| self.holds(end) && now - since <= NEARLY_IN_SYNC)
    }

    fn is_lagging(&mut self, now: Instant, log_end: Offset, max_lag: Duration) -> bool {
        if self.owed.is_none_or(|(end, _)| self.holds(end)) {
            self.owed = (!self.holds(log_end)).then_some((log_end, now));
        }
        self.owed.is_some_and(|(_, since)| now - since > max_lag)
    }
}

/// One unbroken leadership of one partition.
#[derive(Clone, Debug)]
pub struct Leader {
    node: NodeId,
    /// The log's end when we took over. An earlier leader may have committed anything below it.
    inherited_end: Offset,
    high_watermark: Offset,
    partition_epoch: PartitionEpoch,
    has_min_isr: bool,
    followers: Vec<Follower>,
    next_proposal: Instant,
}

impl Leader {
    /// Takes over a log that ends at `log_end` and is known to be committed up to `high_watermark`.
    pub fn new(
        node: NodeId,
        membership: IsrState<'_>,
        high_watermark: Offset,
        log_end: Offset,
    ) -> Self {
        let mut leader = Self {
            node,
            inherited_end: log_end,
            high_watermark,
            partition_epoch: membership.partition_epoch,
            has_min_isr: false,
            followers: Vec::new(),
            next_proposal: Instant::default(),
        };
        leader.adopt(membership);
        leader
    }

    /// Hears the controller's latest decision. A new one settles every proposal made before it.
    pub fn on_membership(&mut self, membership: IsrState<'_>) {
        if membership.partition_epoch != self.partition_epoch {
            self.adopt(membership);
        }
    }

    fn adopt(&mut self, membership: IsrState<'_>) {
        self.partition_epoch = membership.partition_epoch;
        self.has_min_isr = membership.isr.len() >= membership.min_isr;
        self.next_proposal = Instant::default();
        let mut known = std::mem::take(&mut self.followers);
        for &node in membership.replicas.iter().filter(|&&id| id != self.node) {
            let mut follower = match known.iter().position(|known| known.node == node) {
                Some(index) => known.swap_remove(index),
                None => Follower {
                    node,
                    standing: FollowerStatus::Outside,
                    acknowledged: None,
                    streaming_to: None,
                    owed: None,
                },
            };
            follower.standing = if membership.isr.contains(&node) {
                FollowerStatus::InSync
            } else {
                FollowerStatus::Outside
            };
            self.followers.push(follower);
        }
    }

    /// A follower's log has been found to be a prefix of ours, durable up to `acknowledged`.
    pub fn on_matched(&mut self, node: NodeId, broker_epoch: BrokerEpoch, acknowledged: Offset) {
        if let Some(follower) = self.follower_mut(node) {
            follower.streaming_to = Some(broker_epoch);
            follower.acknowledged = Some(acknowledged);
        }
    }

    /// A matched follower has stored more.
    pub fn on_acknowledged(&mut self, node: NodeId, acknowledged: Offset) {
        if let Some(follower) = self.follower_mut(node) {
            follower.acknowledged = Some(acknowledged);
        }
    }

    /// The stream to a follower broke. What it had acknowledged still counts.
    pub fn on_disconnected(&mut self, node: NodeId) {
        if let Some(follower) = self.follower_mut(node) {
            follower.streaming_to = None;
        }
    }

    /// Moves the high watermark as far as it may go, given our own log is durable up to `durable`.
    pub fn advance(&mut self, durable: Offset) -> Offset {
        let counted = self.followers.iter();
        let held_by_all = counted
            .filter(|follower| follower.standing != FollowerStatus::Outside)
            .try_fold(durable, |least, f| Some(least.min(f.acknowledged?)));
        // Replicas that left a too-small ISR stay eligible to lead only while nothing new commits.
        if let Some(end) = held_by_all.filter(|_| self.has_min_isr) {
            self.high_watermark = self.high_watermark.max(end);
        }
        self.high_watermark
    }

    /// Whether enough replicas are in sync for `acks=all`.
    pub fn has_min_isr(&self) -> bool {
        self.has_min_isr
    }

    /// Whether the high watermark is known to be at least what any earlier leader showed.
    pub fn knows_high_watermark(&self) -> bool {
        self.high_watermark >= self.inherited_end
    }

    /// Whether some replica is outside the ISR.
    pub fn is_under_replicated(&self) -> bool {
        let mut followers = self.followers.iter();
        followers.any(|follower| follower.standing != FollowerStatus::InSync)
    }

    /// Whether no review can change anything until a follower reports or the log grows.
    pub fn is_settled(&self, log_end: Offset) -> bool {
        self.followers.iter().all(|it| match it.standing {
            FollowerStatus::InSync => it.holds(log_end),
            FollowerStatus::Outside => {
                it.streaming_to.is_none() && (it.acknowledged.is_none() || it.holds(log_end))
            }
            FollowerStatus::Closing(_) | FollowerStatus::Joining => false,
        })
    }

    /// The least that any follower is known to hold.
    pub fn least_acknowledged(&self) -> Option<Offset> {
        self.followers.iter().filter_map(|it| it.acknowledged).min()
    }

    /// Whether this follower is in the ISR, or may be by now.
    pub fn waits_for(&self, node: NodeId) -> bool {
        let mut followers = self.followers.iter();
        followers.any(|f| {
            f.node == node && matches!(f.standing, FollowerStatus::Joining | FollowerStatus::InSync)
        })
    }

    /// The in-sync followers that could serve a consumer from `offset`.
    pub fn readable_followers(&self, offset: Offset) -> impl Iterator<Item = NodeId> {
        self.followers
            .iter()
            .filter(move |f| f.standing == FollowerStatus::InSync && f.holds(offset))
            .filter(|follower| follower.streaming_to.is_some())
            .map(|follower| follower.node)
    }

    /// Decides whether the ISR should change. Call it regularly, and when a follower outside the
    /// ISR makes progress. `may_join` says whether that life of a broker is current and unfenced.
    /// It may stop waiting for a follower, so [`Leader::advance`] afterwards.
    pub fn review(
        &mut self,
        now: Instant,
        log_end: Offset,
        max_lag: Duration,
        may_join: impl Fn(NodeId, BrokerEpoch) -> bool,
    ) -> Option<Proposal> {
        let committed = self.high_watermark.max(self.inherited_end);
        let mut isr = vec![(self.node, None)];
        let mut unsettled = false;
        for follower in &mut self.followers {
            let is_near = follower.is_near(now);
            let keeps_up = !follower.is_lagging(now, log_end, max_lag);
            if follower.standing == FollowerStatus::InSync {
                // Holding less than is committed means that it has lost data.
                let whole = follower.acknowledged.is_none() || follower.holds(self.high_watermark);
                if keeps_up && whole {
                    isr.push((follower.node, None))
                } else {
                    unsettled = true;
                }
                continue;
            }
            let life = follower.streaming_to;
            let is_fit = keeps_up && life.is_some_and(|epoch| may_join(follower.node, epoch));
            follower.standing = match follower.standing {
                _ if is_fit && follower.holds(committed) => {
                    isr.push((follower.node, life));
                    FollowerStatus::Joining
                }
                FollowerStatus::Outside if is_fit && is_near => {
                    FollowerStatus::Closing(now + NEARLY_IN_SYNC)
                }
                FollowerStatus::Closing(until) if !is_fit || now >= until => {
                    FollowerStatus::Outside
                }
                unchanged => unchanged,
            };
            // Only a decision of the controller, even one that changes nothing, ends a `Joining`.
            unsettled |= follower.standing == FollowerStatus::Joining;
        }
        (unsettled && now >= self.next_proposal).then(|| {
            self.next_proposal = now + PROPOSAL_PATIENCE;
            let partition_epoch = self.partition_epoch;
            Proposal { partition_epoch, isr }
        })
    }

    fn follower_mut(&mut self, node: NodeId) -> Option<&mut Follower> {
        self.followers.iter_mut().find(|f| f.node == node)
    }
}

#[cfg(test)]
mod tests;
