//! The lag of all of a shard's groups.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_replica::NodeReplicaStats;

use super::ends::Ends;
use super::highest::Highest;
use super::reader::{ENTRY_COST, STEP, Steps, TopicOffsets, read_offsets};
use crate::driver::groups::GroupCoordinator;
use crate::driver::shard::ShardCoordinators;
use crate::{Overview, Permissions, Text};

const MOST_TOPICS_A_GROUP: usize = 100;

/// How long a scrape waits for leaders. A broker that is slow must not hide everything else.
const SCRAPE_TIMEOUT: Duration = Duration::from_millis(200);

/// The same for a person who asks.
pub(super) const REPORT_TIMEOUT: Duration = Duration::from_millis(500);

/// The groups that one shard coordinates.
#[derive(Default)]
pub struct GroupStats {
    /// At most 1,000, with the most lag first.
    pub groups: Vec<GroupLag>,
    /// How many groups there are, those left out included.
    pub count: usize,
    /// The pairs of a group and a topic that have offsets, those left out included.
    pub pairs: usize,
    /// At most 1,000, with the most lag first.
    pub partitions: Vec<GroupPartitionLag>,
    /// The pairs of a group and a partition whose lag is known, those left out included.
    pub partition_count: usize,
    /// The 1,000 groups that have begun the most rebalances, each with how many.
    pub rebalances: Vec<(Text, u64)>,
}

/// One group.
pub struct GroupLag {
    /// Its id.
    pub id: Text,
    /// Its protocol: `classic` or `consumer`.
    pub kind: &'static str,
    /// Kafka's name for its state.
    pub state: &'static str,
    /// How many members it has.
    pub members: usize,
    /// The rebalances that it has begun under this coordinator.
    pub rebalances: u64,
    /// The lag over all its topics.
    pub lag: u64,
    /// The partitions that `lag` leaves out, since no leader of theirs answered.
    pub unseen: u64,
    /// At most 100, with the most lag first.
    pub topics: Vec<TopicLag>,
}

/// A group's offsets in one topic.
pub struct TopicLag {
    /// The topic's name.
    pub topic: Text,
    /// The sum of the committed offsets.
    pub committed: u64,
    /// The offsets between those and the high watermarks.
    pub lag: u64,
    /// The partitions that `lag` leaves out, since no leader of theirs answered.
    pub unseen: u64,
}

/// A group's lag in one partition.
pub struct GroupPartitionLag {
    /// The group's id.
    pub group: Text,
    /// The topic's name.
    pub topic: Text,
    /// The partition's index.
    pub partition: i32,
    /// The offsets between the committed one and the high watermark.
    pub lag: u64,
}

/// Whether the group with this id is wanted.
pub type GroupFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Which groups to measure, and in which topics. By default, all.
#[derive(Clone, Default)]
pub struct Selection {
    /// Keeps the groups that it accepts.
    pub groups: Option<GroupFilter>,
    /// Keeps the groups that have offsets in this topic.
    pub reading: Option<Text>,
    /// Other topics are left out, as if no group had offsets in them.
    pub topics: Permissions,
}

/// The lag of the shard's groups. It asks other brokers about partitions that `replicas` lack.
pub async fn group_stats(shard: &Rc<ShardCoordinators>, replicas: &NodeReplicaStats) -> GroupStats {
    let ends = Ends::new(shard, Some(replicas));
    measure(shard, &Selection::default(), ends, SCRAPE_TIMEOUT, Totals::new).await.finish()
}

/// The lag of some of the shard's groups. It asks the leaders about every partition.
pub async fn selected_stats(shard: &Rc<ShardCoordinators>, selection: &Selection) -> GroupStats {
    measure(shard, selection, Ends::new(shard, None), REPORT_TIMEOUT, Totals::new).await.finish()
}

/// Takes in what [`measure`] finds.
pub(super) trait Collector {
    fn add_partition(&mut self, _group: &Text, _topic: &Text, _partition: i32, _lag: u64) {}

    fn add_group(&mut self, coordinator: &GroupCoordinator, group: GroupLag);
}

/// Gives a `new` collector all the groups in `selection`.
pub(super) async fn measure<C: Collector>(
    shard: &Rc<ShardCoordinators>,
    selection: &Selection,
    mut ends: Ends<'_>,
    timeout: Duration,
    new: impl Fn() -> C,
) -> C {
    let (mut collector, steps) = (new(), Steps::new(&shard.env.host));
    let mut walk = Walk { selection, steps };
    walk.all_groups(shard, &mut ends, &mut collector).await;
    if ends.ask(shard, timeout).await {
        collector = new();
        walk.all_groups(shard, &mut ends, &mut collector).await;
    }
    collector
}

struct Walk<'a> {
    selection: &'a Selection,
    steps: Steps<'a>,
}

impl Walk<'_> {
    async fn all_groups(
        &mut self,
        shard: &ShardCoordinators,
        ends: &mut Ends<'_>,
        collector: &mut impl Collector,
    ) {
        for coordinator in shard.groups.active.all() {
            let mut previous = None::<Text>;
            // A coordinator that is loading, or has just stopped, has nothing to report.
            while let Ok(Some(id)) =
                coordinator.look(|it| it.rules.next_group(previous.as_deref()).cloned())
            {
                self.steps.count(ENTRY_COST).await;
                if let Some(group) = self.group(&coordinator, &id, ends, collector).await {
                    collector.add_group(&coordinator, group);
                }
                previous = Some(id);
            }
        }
    }

    async fn group(
        &mut self,
        coordinator: &GroupCoordinator,
        id: &Text,
        ends: &mut Ends<'_>,
        collector: &mut impl Collector,
    ) -> Option<GroupLag> {
        let Selection { groups, reading, topics: permissions } = self.selection;
        if groups.as_ref().is_some_and(|is_wanted| !is_wanted(id)) {
            return None;
        }
        let mut group = coordinator.look(|it| it.rules.overview(id).map(GroupLag::from)).ok()??;
        let topics = read_offsets(coordinator, id, &mut self.steps).await.ok()?;
        let reads = |name: &Text| topics.binary_search_by(|(it, _)| it.cmp(name)).is_ok();
        if reading.as_ref().is_some_and(|name| !reads(name) || !permissions.may_describe(name)) {
            return None;
        }
        for offsets in &topics {
            self.steps.count(ENTRY_COST).await;
            if permissions.may_describe(&offsets.0)
                && let Some(topic) = self.topic(id, offsets, ends, collector).await
            {
                group.lag = group.lag.saturating_add(topic.lag);
                group.unseen += topic.unseen;
                group.topics.push(topic);
            }
        }
        Some(group)
    }

    async fn topic(
        &mut self,
        group: &Text,
        (name, offsets): &TopicOffsets,
        ends: &mut Ends<'_>,
        collector: &mut impl Collector,
    ) -> Option<TopicLag> {
        let mut ends = ends.of(name)?;
        let mut topic = TopicLag { topic: name.clone(), committed: 0, lag: 0, unseen: 0 };
        for offsets in offsets.chunks(STEP) {
            for &(index, offset) in offsets {
                topic.committed = topic.committed.saturating_add(offset);
                match ends.high_watermark(index).map(|end| end.saturating_sub(offset)) {
                    Some(lag) => {
                        topic.lag = topic.lag.saturating_add(lag);
                        collector.add_partition(group, name, index, lag);
                    }
                    None => topic.unseen += 1,
                }
            }
            self.steps.count(offsets.len()).await;
        }
        Some(topic)
    }
}

/// A group that has no lag yet.
impl From<Overview<'_>> for GroupLag {
    fn from(group: Overview<'_>) -> Self {
        Self {
            id: group.listing.id,
            kind: group.listing.kind,
            state: group.listing.state,
            members: group.members,
            rebalances: group.rebalances.count,
            lag: 0,
            unseen: 0,
            topics: Vec::new(),
        }
    }
}

struct Totals {
    groups: Highest<u64, GroupLag>,
    partitions: Highest<u64, GroupPartitionLag>,
    rebalances: Highest<u64, (Text, u64)>,
    pairs: usize,
}

impl Totals {
    fn new() -> Self {
        Self {
            groups: Highest::new(),
            partitions: Highest::new(),
            rebalances: Highest::new(),
            pairs: 0,
        }
    }

    fn finish(self) -> GroupStats {
        GroupStats {
            count: self.groups.offered(),
            groups: self.groups.into_vec(),
            pairs: self.pairs,
            partition_count: self.partitions.offered(),
            partitions: self.partitions.into_vec(),
            rebalances: self.rebalances.into_vec(),
        }
    }
}

impl Collector for Totals {
    fn add_partition(&mut self, group: &Text, topic: &Text, partition: i32, lag: u64) {
        let make =
            || GroupPartitionLag { group: group.clone(), topic: topic.clone(), partition, lag };
        self.partitions.offer(lag, make);
    }

    fn add_group(&mut self, _: &GroupCoordinator, mut group: GroupLag) {
        self.pairs += group.topics.len();
        self.rebalances.offer(group.rebalances, || (group.id.clone(), group.rebalances));
        self.groups.offer(group.lag, || {
            group.topics.sort_by_key(|topic| Reverse(topic.lag));
            group.topics.truncate(MOST_TOPICS_A_GROUP);
            group.topics.shrink_to_fit();
            group
        });
    }
}
