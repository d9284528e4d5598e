//! What is known of where partitions end.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use skidway_metadata::Image;
use skidway_records::{PartitionId, TopicId};
use skidway_replica::NodeReplicaStats;

use crate::driver::shard::ShardCoordinators;
use crate::driver::watermarks::ask_leaders;

#[derive(Clone, Copy, Default)]
enum End {
    #[default]
    Unasked,
    Wanted,
    At(u64),
}

/// Look partitions up, [`ask`](Self::ask) for those that were missing, and look them up again.
pub(super) struct Ends<'a> {
    pub(super) image: Image,
    replicas: Option<&'a NodeReplicaStats>,
    topics: BTreeMap<TopicId, Vec<End>>,
    wanted: Vec<PartitionId>,
}

/// The ends of one topic's partitions.
pub(super) struct TopicEnds<'a> {
    id: TopicId,
    ends: &'a mut [End],
    replicas: Option<&'a NodeReplicaStats>,
    wanted: &'a mut Vec<PartitionId>,
}

impl<'a> Ends<'a> {
    /// No leader is asked about what `replicas` have in sync.
    pub(super) fn new(shard: &ShardCoordinators, replicas: Option<&'a NodeReplicaStats>) -> Self {
        Self { image: shard.env.image(), replicas, topics: BTreeMap::new(), wanted: Vec::new() }
    }

    /// None if there is no such topic.
    pub(super) fn of(&mut self, name: &str) -> Option<TopicEnds<'_>> {
        let topic = self.image.topic_named(name)?;
        let unasked = || vec![End::Unasked; topic.partitions.len()];
        let ends = self.topics.entry(topic.id).or_insert_with(unasked);
        Some(TopicEnds { id: topic.id, ends, replicas: self.replicas, wanted: &mut self.wanted })
    }

    /// Asks the leaders of the partitions that were missing, and says whether any answered in time.
    pub(super) async fn ask(&mut self, shard: &Rc<ShardCoordinators>, timeout: Duration) -> bool {
        let mut has_learned = false;
        let learn = |id: PartitionId, end: u64| {
            if let Some(ends) = self.topics.get_mut(&id.topic) {
                (ends[id.index as usize], has_learned) = (End::At(end), true);
            }
        };
        ask_leaders(shard, &std::mem::take(&mut self.wanted), timeout, learn).await;
        has_learned
    }
}

impl TopicEnds<'_> {
    pub(super) fn high_watermark(&mut self, index: i32) -> Option<u64> {
        let end = self.ends.get_mut(usize::try_from(index).ok()?)?;
        if let End::Unasked = end {
            let id = PartitionId { topic: self.id, index };
            let here = self.replicas.and_then(|it| it.find(id)).filter(|it| it.in_sync);
            *end = here.map_or(End::Wanted, |it| End::At(it.high_watermark.0 as u64));
            self.wanted.extend(here.is_none().then_some(id));
        }
        match *end {
            End::At(end) => Some(end),
            End::Unasked | End::Wanted => None,
        }
    }
}
