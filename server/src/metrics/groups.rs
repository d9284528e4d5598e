//! The series of groups.

use std::cmp::Reverse;

use skidway_broker::StatsSnapshot;

use super::page::MetricsPage;
use crate::monitor::groups_by_lag;
use crate::viewer::Viewer;

/// Clients can create any number of groups, so each metric has at most this many series.
const MAX_SERIES: usize = 1000;

pub(super) fn add(page: &mut MetricsPage, stats: &StatsSnapshot, viewer: &Viewer) {
    by_topic(page, stats, viewer);
    by_partition(page, stats, viewer);
    rebalances(page, stats, viewer);
}

fn by_topic(page: &mut MetricsPage, stats: &StatsSnapshot, viewer: &Viewer) {
    let mut groups = groups_by_lag(stats);
    let collected: usize = groups.iter().map(|group| group.topics.len()).sum();
    groups.retain(|group| viewer.sees_group(&group.id));
    let pairs = groups.iter().flat_map(|group| group.topics.iter().map(move |it| (group, it)));
    let mut pairs = Vec::from_iter(pairs.filter(|(_, it)| viewer.sees_topic(&it.topic)));
    let hidden = collected - pairs.len();
    pairs.sort_by_key(|(_, topic)| Reverse(topic.lag));
    pairs.truncate(MAX_SERIES);
    let all: usize = stats.shards.iter().map(|shard| shard.groups.pairs).sum();
    let help = "Pairs of group and topic with no series, as only the 1,000 that lag most have them";
    page.gauge("group_topics_omitted", help).set((all - hidden - pairs.len()) as u64);
    for (group, topic) in pairs {
        let labels = &[("group", &*group.id), ("topic", &*topic.topic)];
        let help = "Offsets from the committed ones to the high watermarks";
        page.gauge("group_lag", help).add(labels, topic.lag);
        let help = "Partitions that the lag leaves out, as no leader of theirs answered";
        page.gauge("group_unseen_partitions", help).add(labels, topic.unseen);
        let help = "The sum of the committed offsets, which rises as the group reads";
        page.gauge("group_committed_offsets", help).add(labels, topic.committed);
    }
    for group in groups.iter().take(MAX_SERIES) {
        let help = "Members, for the 1,000 groups that lag most";
        page.gauge("group_members", help).add(&[("group", &group.id)], group.members as u64);
    }
}

fn by_partition(page: &mut MetricsPage, stats: &StatsSnapshot, viewer: &Viewer) {
    let shards = || stats.shards.iter().map(|shard| &shard.groups);
    let mut partitions = Vec::from_iter(shards().flat_map(|it| &it.partitions));
    let collected = partitions.len();
    partitions.retain(|it| viewer.sees_group(&it.group) && viewer.sees_topic(&it.topic));
    let hidden = collected - partitions.len();
    partitions.sort_by_key(|it| Reverse(it.lag));
    partitions.truncate(MAX_SERIES);
    let all: usize = shards().map(|it| it.partition_count).sum();
    let help =
        "Pairs of group and partition with no series, as only the 1,000 that lag most have them";
    page.gauge("group_partitions_omitted", help).set((all - hidden - partitions.len()) as u64);
    for it in partitions {
        let index = it.partition.to_string();
        let labels = [("group", &*it.group), ("topic", &*it.topic), ("partition", &index)];
        let help = "Offsets from the committed one to the high watermark";
        page.gauge("group_partition_lag", help).add(&labels, it.lag);
    }
}

fn rebalances(page: &mut MetricsPage, stats: &StatsSnapshot, viewer: &Viewer) {
    let groups = stats.shards.iter().flat_map(|shard| &shard.groups.rebalances);
    let mut groups = Vec::from_iter(groups.filter(|(id, _)| viewer.sees_group(id)));
    groups.sort_by_key(|&&(_, count)| Reverse(count));
    for (id, count) in groups.into_iter().take(MAX_SERIES) {
        let help =
            "Rebalances begun under this coordinator, for the 1,000 groups that have had the most";
        page.counter("group_rebalances_started", help).add(&[("group", id)], *count);
    }
}
