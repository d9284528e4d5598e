//! What the HTTP port knows of its node.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use skidway_broker::{GroupLag, Node, NodeLog, StatsSnapshot, Traffic};
use skidway_host::ThreadRole;
use skidway_linux::{Backend, DataDir, ThreadLoad};
use skidway_records::{NodeId, TopicId};
use skidway_text::needs_escape;
use tokio::sync::oneshot::{self, Receiver};
use tokio::time::timeout;

use crate::tls::Certificates;

/// How long a request waits for new statistics before it uses the previous ones.
const STATS_TIMEOUT: Duration = Duration::from_millis(400);

/// Statistics are reused for `STATS_AGE_FACTOR` times as long as they took to collect, within these
/// limits, however many requests come.
const MIN_STATS_AGE: Duration = Duration::from_millis(500);
const STATS_AGE_FACTOR: u32 = 10;
const MAX_STATS_AGE: Duration = Duration::from_secs(5);

/// The facts that stay the same while a node runs.
pub(crate) struct NodeInfo {
    pub(crate) node_id: NodeId,
    pub(crate) memory: usize,
    pub(crate) open_files_limit: u64,
    pub(crate) threads: Vec<(ThreadRole, Arc<ThreadLoad>)>,
    /// How many of `threads` are on each back end.
    pub(crate) backends: [(Backend, usize); 2],
    pub(crate) data_dirs: Vec<DataDir>,
    pub(crate) certificates: Arc<Certificates>,
    /// The log of a node that is only a controller, which has no shard to report its events.
    pub(crate) controller_log: Option<Arc<dyn NodeLog>>,
}

pub(crate) struct Monitor {
    pub(crate) node: Node,
    pub(crate) node_info: NodeInfo,
    pub(crate) started_at: SystemTime,
    /// The latest statistics, and when they were requested. There are none while the node recovers.
    pub(crate) stats: Option<(Instant, StatsSnapshot)>,
    pending: Option<(Instant, Receiver<StatsSnapshot>)>,
}

impl Monitor {
    pub(crate) fn new(node: Node, node_info: NodeInfo) -> Self {
        Self { node, node_info, started_at: SystemTime::now(), stats: None, pending: None }
    }

    /// Brings the statistics up to date, unless the node is too slow to give them.
    pub(crate) async fn refresh(&mut self) -> &Self {
        self.collect(Duration::ZERO).await;
        let is_fresh = |(asked, stats): &(Instant, StatsSnapshot)| {
            asked.elapsed() < (stats.took * STATS_AGE_FACTOR).clamp(MIN_STATS_AGE, MAX_STATS_AGE)
        };
        if self.pending.is_none() && !self.stats.as_ref().is_some_and(is_fresh) {
            let (sender, receiver) = oneshot::channel();
            self.node.stats(move |stats| drop(sender.send(stats)));
            self.pending = Some((Instant::now(), receiver));
            self.collect(STATS_TIMEOUT).await;
        }
        self
    }

    async fn collect(&mut self, limit: Duration) {
        if let Some((asked, receiver)) = &mut self.pending
            && let Ok(outcome) = timeout(limit, receiver).await
        {
            if let Ok(stats) = outcome {
                self.stats = Some((*asked, stats));
            }
            self.pending = None;
        }
    }
}

/// A topic's share of this node.
#[derive(Clone, Copy, Default)]
pub(crate) struct TopicTotals {
    pub(crate) traffic: Traffic,
    pub(crate) bytes: u64,
}

pub(crate) fn topic_totals(stats: &StatsSnapshot) -> BTreeMap<TopicId, TopicTotals> {
    let mut totals = BTreeMap::<_, TopicTotals>::new();
    for (topic, traffic) in stats.shards.iter().flat_map(|shard| &shard.traffic) {
        let sum = &mut totals.entry(*topic).or_default().traffic;
        sum.produced_records += traffic.produced_records;
        sum.produced_bytes += traffic.produced_bytes;
        sum.fetched_bytes += traffic.fetched_bytes;
    }
    for replica in stats.replicas() {
        totals.entry(replica.id.topic).or_default().bytes += replica.bytes;
    }
    totals
}

/// The node's groups, with the most lag first.
pub(crate) fn groups_by_lag(stats: &StatsSnapshot) -> Vec<&GroupLag> {
    let mut groups: Vec<_> = stats.shards.iter().flat_map(|it| &it.groups.groups).collect();
    groups.sort_by(|a, b| b.lag.cmp(&a.lag).then_with(|| a.id.cmp(&b.id)));
    groups
}

/// A name that a client chose, made short and safe to show. A name that had to be changed gets an
/// ellipsis and a hash, so that two names never look the same.
pub(crate) fn display_name(name: &str) -> Cow<'_, str> {
    const MAX_LEN: usize = 255;
    if name.len() <= MAX_LEN && !name.contains(|c| c == '…' || needs_escape(c)) {
        return name.into();
    }
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let start = name[..name.floor_char_boundary(MAX_LEN)].replace(needs_escape, "\u{fffd}");
    format!("{start}…{:016x}", hasher.finish()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_shown_short_harmless_and_apart() {
        assert_eq!(display_name(r#"<b>"é\"#), r#"<b>"é\"#);
        let long = "é".repeat(10_000);
        let mut names = vec!["a\n".into(), "a\x1b".into(), long.clone() + "1", long + "2"];
        names.push(display_name("a\n").into());
        let mut all: Vec<_> = names.iter().map(|name| display_name(name)).collect();
        assert!(all.iter().all(|it| it.len() < 300 && !it.contains(needs_escape)));
        all.sort();
        all.dedup();
        assert_eq!(all.len(), names.len());
    }
}
