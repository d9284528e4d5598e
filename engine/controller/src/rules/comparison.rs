//! Choosing a leader by comparing logs, when no replica has proved that it is complete.

use std::collections::BTreeMap;

use skidway_host::Instant;
use skidway_metadata::{Image, LogEnd, LogReport, MetadataDraft, Nodes, Partition, Sender};
use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId};
use skidway_settings::Settings;

use super::{Defaults, is_current, revise};

/// What replicas have said about the partitions that await log ends.
#[derive(Debug, Default)]
pub(crate) struct Reports(BTreeMap<PartitionId, BTreeMap<NodeId, Report>>);

#[derive(Debug)]
struct Report {
    from: Sender,
    leader_epoch: LeaderEpoch,
    log: LogEnd,
    /// When this run of the broker first reported in this epoch.
    since: Instant,
}

impl Reports {
    pub(super) fn add(&mut self, image: &Image, from: Sender, logs: &[LogReport], now: Instant) {
        for report in logs {
            let wanted = image.partition(report.partition).is_some_and(|partition| {
                partition.leader_epoch == report.leader_epoch
                    && partition.replicas.contains(&from.node)
            });
            if wanted {
                let (leader_epoch, log) = (report.leader_epoch, report.log.clone());
                let reports = self.0.entry(report.partition).or_default();
                let repeated = |it: &&Report| (it.from, it.leader_epoch) == (from, leader_epoch);
                let earlier = reports.get(&from.node).filter(repeated);
                let since = earlier.map_or(now, |it| it.since);
                reports.insert(from.node, Report { from, leader_epoch, log, since });
            }
        }
    }

    /// Elects a leader wherever every replica that matters has reported.
    pub(super) fn elect(&mut self, draft: &mut MetadataDraft, settings: &Settings, now: Instant) {
        if self.0.is_empty() {
            return;
        }
        let image = draft.image().clone();
        self.0.retain(|&id, _| image.partition(id).is_some_and(|it| it.awaits_log_ends()));
        let defaults = Defaults::new(settings, &image);
        for &id in self.0.keys() {
            let (Some(topic), Some(partition)) = (image.topic(id.topic), image.partition(id))
            else {
                continue;
            };
            let best = if partition.eligible.is_empty() {
                let candidates = candidates(&image, partition);
                let logs = self.logs(&image, id, &candidates);
                best(&logs).filter(|_| logs.len() == candidates.len())
            } else {
                self.confirmed(&image, id, |since| now - since >= settings.session_timeout)
            };
            if let Some(best) = best.filter(|&node| image.is_active(node)) {
                tracing::debug!("broker {best} has the best log of {}-{}", topic.name, id.index);
                revise(draft, &defaults, id, |revision| {
                    if topic.has_cached_writes && partition.eligible.is_empty() {
                        revision.allow_loss();
                    }
                    revision.elect(best);
                });
            }
        }
    }

    /// An eligible replica, or one whose log extends its. Since the eligible one is most likely
    /// complete, those that have not reported are waited for only until its report `is_overdue`.
    fn confirmed(
        &self,
        image: &Image,
        id: PartitionId,
        is_overdue: impl Fn(Instant) -> bool,
    ) -> Option<NodeId> {
        let partition = image.partition(id)?;
        let rivals = partition.eligible.iter().chain(&partition.last_known);
        let rivals = rivals.filter(|node| !partition.offline.contains(node));
        let rivals = Nodes::from_iter(rivals.copied());
        let mut logs = self.logs(image, id, &rivals);
        logs.retain(|&(node, _)| image.is_active(node));
        let (first, _) = logs.first().filter(|it| partition.eligible.contains(&it.0))?;
        best(&logs).filter(|_| logs.len() == rivals.len() || is_overdue(self.0[&id][first].since))
    }

    /// The active replica that would lose the least, as far as is known.
    pub(crate) fn best_active(&self, image: &Image, id: PartitionId) -> Option<NodeId> {
        let partition = image.partition(id)?;
        let mut candidates = candidates(image, partition);
        candidates.retain(|node| image.is_active(*node));
        let has_usable_replica = |node: &&NodeId| image.has_usable_replica(partition, **node);
        // One that is offline would start empty.
        let last_resort = partition.offline.iter().find(|&&node| image.is_active(node));
        let unheard = candidates.iter().find(has_usable_replica).or(last_resort);
        let logs = self.logs(image, id, &candidates);
        if logs.iter().any(|(node, _)| has_usable_replica(&node)) {
            best(&logs)
        } else {
            unheard.copied()
        }
    }

    /// The logs of those of `nodes` whose reports still hold.
    fn logs(&self, image: &Image, id: PartitionId, nodes: &[NodeId]) -> Vec<(NodeId, &LogEnd)> {
        let log_of = |node: &NodeId| {
            let report = self.0.get(&id)?.get(node)?;
            let holds = report.leader_epoch == image.partition(id)?.leader_epoch
                && is_current(image, report.from);
            holds.then_some((*node, &report.log))
        };
        nodes.iter().filter_map(log_of).collect()
    }
}

/// The most recently complete first, then whoever else can be asked.
fn candidates(image: &Image, partition: &Partition) -> Nodes {
    let is_other =
        |&&node: &&NodeId| !partition.counts_on(node) && image.has_usable_replica(partition, node);
    let others = partition.replicas.iter().filter(is_other);
    let known = partition.eligible.iter().chain(&partition.last_known);
    known.chain(others).copied().collect()
}

/// The first log, or the longest that extends it.
///
/// The highest epoch is not enough. A deposed leader may hold a stray record of its own epoch,
/// while its successor, which never saw that one, committed older records at the same offsets. The
/// successor was complete more recently, so it comes first, and the stray log doesn't extend it.
fn best(logs: &[(NodeId, &LogEnd)]) -> Option<NodeId> {
    let better =
        |best: (NodeId, _), next: (NodeId, _)| if extends(next.1, best.1) { next } else { best };
    logs.iter().copied().reduce(better).map(|(node, _)| node)
}

/// Whether `longer` holds all of `shorter`, and more.
fn extends(longer: &LogEnd, shorter: &LogEnd) -> bool {
    if longer.end <= shorter.end {
        return false;
    }
    // Logs that agree on the epoch of one offset agree on all before it. Where retention or the
    // report's limit has cut the history off, the longer log has moved on long since.
    let last = Offset(shorter.end.0.saturating_sub(1));
    match (epoch_at(longer, last), epoch_at(shorter, last)) {
        (Some(one), Some(other)) => one == other,
        _ => true,
    }
}

fn epoch_at(log: &LogEnd, offset: Offset) -> Option<LeaderEpoch> {
    let entry = log.epochs.iter().rfind(|entry| entry.start <= offset);
    entry.map(|entry| entry.epoch)
}
