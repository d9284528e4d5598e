//! What the HTTP port knows of its node.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use skidway_broker::{GroupLag, Node, Survey, Traffic};
use skidway_host::ThreadRole;
use skidway_linux::{Backend, DataDir, ThreadLoad};
use skidway_records::{NodeId, TopicId};
use skidway_text::needs_escape;
use tokio::sync::oneshot::{self, Receiver};
use tokio::time::timeout;

use crate::tls::Keyring;

/// How long a request waits for a new survey before it makes do with the last.
const PATIENCE: Duration = Duration::from_millis(400);

/// However many ask, a survey serves for this long, and for this many times what it took to make.
const FRESH: Duration = Duration::from_millis(500);
const FRESH_FOR_EACH_TAKEN: u32 = 10;
const LONGEST_FRESH: Duration = Duration::from_secs(5);

/// The facts that stay the same while a node runs.
pub(crate) struct Facts {
    pub(crate) node_id: NodeId,
    pub(crate) memory: usize,
    pub(crate) open_files_limit: u64,
    pub(crate) threads: Vec<(ThreadRole, Arc<ThreadLoad>)>,
    /// How many of `threads` are on each back end.
    pub(crate) backends: [(Backend, usize); 2],
    pub(crate) data_dirs: Vec<DataDir>,
    pub(crate) keyring: Arc<Keyring>,
}

pub(crate) struct Monitor {
    pub(crate) node: Node,
    pub(crate) facts: Facts,
    pub(crate) started: Instant,
    pub(crate) started_at: SystemTime,
    /// The latest, and when it was asked for. There is none while the node recovers.
    pub(crate) survey: Option<(Instant, Survey)>,
    pending: Option<(Instant, Receiver<Survey>)>,
}

impl Monitor {
    pub(crate) fn new(node: Node, facts: Facts) -> Self {
        Self {
            node,
            facts,
            started: Instant::now(),
            started_at: SystemTime::now(),
            survey: None,
            pending: None,
        }
    }

    /// Brings the survey up to date, unless the node is too slow to give one.
    pub(crate) async fn refresh(&mut self) -> &Self {
        self.collect(Duration::ZERO).await;
        let is_fresh = |(asked, survey): &(Instant, Survey)| {
            asked.elapsed() < (survey.took * FRESH_FOR_EACH_TAKEN).clamp(FRESH, LONGEST_FRESH)
        };
        if self.pending.is_none() && !self.survey.as_ref().is_some_and(is_fresh) {
            let (sender, receiver) = oneshot::channel();
            self.node.survey(move |survey| drop(sender.send(survey)));
            self.pending = Some((Instant::now(), receiver));
            self.collect(PATIENCE).await;
        }
        self
    }

    async fn collect(&mut self, patience: Duration) {
        if let Some((asked, receiver)) = &mut self.pending
            && let Ok(outcome) = timeout(patience, receiver).await
        {
            if let Ok(survey) = outcome {
                self.survey = Some((*asked, survey));
            }
            self.pending = None;
        }
    }

    pub(crate) fn shard_loads(&self) -> impl Iterator<Item = (usize, &ThreadLoad)> {
        (self.facts.threads.iter()).filter_map(|(role, load)| match role {
            ThreadRole::Shard(index) => Some((*index, &**load)),
            ThreadRole::Controller => None,
        })
    }
}

/// A topic's share of this node.
#[derive(Clone, Copy, Default)]
pub(crate) struct TopicTotals {
    pub(crate) traffic: Traffic,
    pub(crate) bytes: u64,
}

pub(crate) fn topic_totals(survey: &Survey) -> BTreeMap<TopicId, TopicTotals> {
    let mut totals = BTreeMap::<_, TopicTotals>::new();
    for (topic, traffic) in survey.shards.iter().flat_map(|shard| &shard.traffic) {
        let sum = &mut totals.entry(*topic).or_default().traffic;
        sum.produced_records += traffic.produced_records;
        sum.produced_bytes += traffic.produced_bytes;
        sum.fetched_bytes += traffic.fetched_bytes;
    }
    for replica in survey.replicas() {
        totals.entry(replica.id.topic).or_default().bytes += replica.bytes;
    }
    totals
}

/// The node's groups, with the most lag first.
pub(crate) fn groups_by_lag(survey: &Survey) -> Vec<&GroupLag> {
    let mut groups: Vec<_> = (survey.shards.iter().flat_map(|it| &it.groups.groups)).collect();
    groups.sort_by(|a, b| b.lag.cmp(&a.lag).then_with(|| a.id.cmp(&b.id)));
    groups
}

/// A client's name for something, short and harmless. One that had to change gets an ellipsis and a
/// hash, so that two names never look the same.
pub(crate) fn shown(name: &str) -> Cow<'_, str> {
    const LONGEST: usize = 255;
    if name.len() <= LONGEST && !name.contains(|c| c == '…' || needs_escape(c)) {
        return name.into();
    }
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let start = name[..name.floor_char_boundary(LONGEST)].replace(needs_escape, "\u{fffd}");
    format!("{start}…{:016x}", hasher.finish()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_shown_short_harmless_and_apart() {
        assert_eq!(shown(r#"<b>"é\"#), r#"<b>"é\"#);
        let long = "é".repeat(10_000);
        let mut names = vec!["a\n".into(), "a\x1b".into(), long.clone() + "1", long + "2"];
        names.push(shown("a\n").into());
        let mut all: Vec<_> = names.iter().map(|name| shown(name)).collect();
        assert!(
            all.iter()
                .all(|it| it.len() < 300 && !it.contains(needs_escape))
        );
        all.sort();
        all.dedup();
        assert_eq!(all.len(), names.len());
    }
}
