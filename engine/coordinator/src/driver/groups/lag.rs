//! How far a shard's groups are behind.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use skidway_metadata::Image;
use skidway_records::{Offset, PartitionId};
use skidway_replica::NodeReplicaStats;

use crate::driver::shard::ShardCoordinators;
use crate::driver::watermarks::ask_leaders;
use crate::{Committed, Coordinator, Description, Listing, MemberRef};

/// Clients decide how many groups there are, so a snapshot keeps only those that lag most.
const MOST_GROUPS: usize = 1000;
const MOST_TOPICS_A_GROUP: usize = 100;

/// Groups visited between two turns for other tasks.
const STRIDE: usize = 32;

/// The groups that one shard coordinates.
#[derive(Default)]
pub struct GroupStats {
    /// At most 1,000, with the most lag first.
    pub groups: Vec<GroupLag>,
    /// The pairs of a group and a topic that have offsets, those left out included.
    pub pairs: usize,
}

/// One group.
pub struct GroupLag {
    /// Its id.
    pub id: Arc<str>,
    /// Its protocol: `classic` or `consumer`.
    pub kind: &'static str,
    /// Kafka's name for its state.
    pub state: &'static str,
    /// How many members it has.
    pub members: usize,
    /// The lag over all its topics.
    pub lag: u64,
    /// At most 100, with the most lag first.
    pub topics: Vec<TopicLag>,
}

/// A group's offsets in one topic.
pub struct TopicLag {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The sum of the committed offsets.
    pub committed: u64,
    /// The offsets between those and the high watermarks.
    pub lag: u64,
    /// The partitions that `lag` leaves out, since no leader of theirs answered.
    pub unseen: u64,
}

/// The lag of the shard's groups. It asks other brokers about partitions that `replicas` lack.
pub async fn group_stats(shard: &Rc<ShardCoordinators>, replicas: &NodeReplicaStats) -> GroupStats {
    let mut ends = Ends {
        image: shard.env.image(),
        replicas,
        elsewhere: BTreeMap::new(),
        unseen: BTreeSet::new(),
    };
    let stats = measure_all(shard, &mut ends).await;
    ends.elsewhere = ask_leaders(shard, std::mem::take(&mut ends.unseen)).await;
    if ends.elsewhere.is_empty() { stats } else { measure_all(shard, &mut ends).await }
}

/// What is known of where partitions end.
struct Ends<'a> {
    image: Image,
    replicas: &'a NodeReplicaStats,
    elsewhere: BTreeMap<PartitionId, Offset>,
    /// Those that were wanted in vain.
    unseen: BTreeSet<PartitionId>,
}

impl Ends<'_> {
    fn high_watermark(&mut self, id: PartitionId) -> Option<Offset> {
        let here = self.replicas.find(id).filter(|replica| replica.in_sync);
        let found = here.map(|it| it.high_watermark).or_else(|| self.elsewhere.get(&id).copied());
        self.unseen.extend(found.is_none().then_some(id));
        found
    }
}

async fn measure_all(shard: &ShardCoordinators, ends: &mut Ends<'_>) -> GroupStats {
    let mut stats = GroupStats::default();
    for coordinator in shard.groups.active.all() {
        let listings = coordinator.look(|it| Vec::from_iter(it.rules.list()));
        for stride in listings.unwrap_or_default().chunks(STRIDE) {
            // A coordinator that has just stopped has nothing to report.
            let _ = coordinator.look(|it| {
                let groups = stride.iter().filter_map(|group| measure(&it.rules, group, ends));
                groups.for_each(|group| stats.add(group));
            });
            shard.env.host.system.yield_now().await;
        }
    }
    stats.trim();
    stats
}

impl GroupStats {
    fn add(&mut self, mut group: GroupLag) {
        self.pairs += group.topics.len();
        group.topics.truncate(MOST_TOPICS_A_GROUP);
        group.topics.shrink_to_fit();
        self.groups.push(group);
        if self.groups.len() == 2 * MOST_GROUPS {
            self.trim();
        }
    }

    fn trim(&mut self) {
        self.groups.sort_by_key(|group| Reverse(group.lag));
        self.groups.truncate(MOST_GROUPS);
    }
}

fn measure(rules: &Coordinator, listing: &Listing, ends: &mut Ends<'_>) -> Option<GroupLag> {
    let offsets = rules.offsets(&listing.id, MemberRef::NON_MEMBER).ok()?.topics();
    let topics = offsets.filter_map(|(name, offsets)| topic_lag(name, offsets, ends));
    let mut topics: Vec<_> = topics.collect();
    topics.sort_by_key(|topic| Reverse(topic.lag));
    Some(GroupLag {
        id: listing.id.clone(),
        kind: listing.kind,
        state: listing.state,
        members: match rules.describe(&listing.id)? {
            Description::Classic(group) => group.members.len(),
            Description::Consumer(group) => group.members.len(),
        },
        lag: topics.iter().map(|it| it.lag).fold(0, u64::saturating_add),
        topics,
    })
}

fn topic_lag(
    name: &Arc<str>,
    offsets: &BTreeMap<i32, Committed>,
    ends: &mut Ends<'_>,
) -> Option<TopicLag> {
    let topic = ends.image.topic_named(name)?.id;
    let [mut committed, mut lag, mut unseen] = [0u64; 3];
    for (&index, Committed { offset, .. }) in offsets {
        // A client may commit any number, and a negative one means none.
        let Ok(offset) = u64::try_from(offset.0) else {
            continue;
        };
        committed = committed.saturating_add(offset);
        match ends.high_watermark(PartitionId { topic, index }) {
            Some(end) => lag += (end.0 as u64).saturating_sub(offset),
            None => unseen += 1,
        }
    }
    Some(TopicLag { topic: Arc::clone(name), committed, lag, unseen })
}
