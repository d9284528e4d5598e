//! One group's lag, by member and by partition.

use std::collections::BTreeMap;
use std::rc::Rc;

use skidway_metadata::Image;
use skidway_protocol::ResponseError;
use skidway_records::{PartitionId, Timestamp};

use super::ends::Ends;
use super::highest::Highest;
use super::reader::{ENTRY_COST, Steps, read_offsets};
use super::totals::{GroupLag, REPORT_TIMEOUT};
use crate::driver::groups::GroupCoordinator;
use crate::driver::routing::on_coordinator;
use crate::driver::shard::ShardCoordinators;
use crate::{Cause, Client, Description, GroupResult, LagHistory, Permissions, Text};

/// A group, as far as one caller may see it.
pub struct GroupDetail {
    /// Its totals, without their topics.
    pub totals: GroupLag,
    /// When its last rebalance began, and why.
    pub last_rebalance: Option<(Timestamp, Cause)>,
    /// At most 1,000, with the most lag first.
    pub members: Vec<MemberLag>,
    /// At most 1,000, with the most lag first.
    pub partitions: Vec<PartitionDetail>,
    /// How many more it has offsets in or is assigned.
    pub omitted_partitions: usize,
    /// Empty for a caller that may not describe all of the group's topics.
    pub lag_history: LagHistory,
}

/// A member of a group.
pub struct MemberLag {
    /// Its id.
    pub id: Text,
    /// Its `group.instance.id`.
    pub instance: Option<Text>,
    /// Its client id and host.
    pub client: Client,
    /// How many partitions it is assigned.
    pub partitions: u64,
    /// The lag of those.
    pub lag: u64,
}

/// A group's place in one partition.
pub struct PartitionDetail {
    /// The topic's name.
    pub topic: Text,
    /// The partition's index.
    pub partition: i32,
    /// The committed offset.
    pub committed: Option<u64>,
    /// The high watermark, if the leader answered.
    pub end: Option<u64>,
    /// The offsets between the two.
    pub lag: Option<u64>,
    /// The id of the member that is assigned it.
    pub member: Option<Text>,
}

/// The group `id`, without the topics that `permissions` deny.
pub async fn group_detail(
    shard: &Rc<ShardCoordinators>,
    id: Text,
    permissions: Permissions,
) -> GroupResult<GroupDetail> {
    on_coordinator(shard, id, |shard, coordinator, id| detail(shard, coordinator, id, permissions))
        .await
}

#[derive(Clone, Copy, Default)]
struct Position {
    committed: Option<u64>,
    /// Its place among the members.
    member: Option<usize>,
}

/// A group's members, and the partitions that it is assigned or has offsets in.
#[derive(Default)]
struct Positions {
    members: Vec<MemberLag>,
    topics: BTreeMap<Text, BTreeMap<i32, Position>>,
}

impl Positions {
    fn add_member(&mut self, id: &Text, instance: &Option<Text>, client: &Client) -> usize {
        let (id, instance, client) = (id.clone(), instance.clone(), client.clone());
        self.members.push(MemberLag { id, instance, client, partitions: 0, lag: 0 });
        self.members.len() - 1
    }

    fn at(&mut self, topic: &Text, index: i32) -> &mut Position {
        self.topics.entry(topic.clone()).or_default().entry(index).or_default()
    }

    async fn add_members(&mut self, group: Description, image: &Image, steps: &mut Steps<'_>) {
        let mut assigned = Vec::new();
        match group {
            Description::Classic(group) => {
                for member in &group.members {
                    let place = self.add_member(&member.id, &member.instance, &member.client);
                    for (name, indexes) in group.partitions_of(member) {
                        if let Some(topic) = image.topic_named(&name).map(|it| it.id) {
                            assigned.extend(
                                indexes.iter().map(|&index| (PartitionId { topic, index }, place)),
                            );
                        }
                        steps.count(ENTRY_COST + indexes.len()).await;
                    }
                    steps.count(ENTRY_COST).await;
                }
            }
            Description::Consumer(group) => {
                for member in group.members {
                    let profile = &member.profile;
                    let place = self.add_member(&member.id, &profile.instance, &profile.client);
                    assigned.extend(member.assigned.iter().map(|&id| (id, place)));
                    steps.count(ENTRY_COST + member.assigned.len()).await;
                }
            }
        }
        for (id, place) in assigned {
            if let Some(topic) = image.topic(id.topic).filter(|_| image.partition(id).is_some()) {
                self.at(&topic.name, id.index).member = Some(place);
            }
            steps.count(1).await;
        }
    }

    /// Drops the topics that `permissions` deny, and says whether there were any. Looks up the ends
    /// of the others.
    async fn keep_visible(
        &mut self,
        permissions: &Permissions,
        ends: &mut Ends<'_>,
        steps: &mut Steps<'_>,
    ) -> bool {
        let mut hides_some = false;
        for (name, positions) in std::mem::take(&mut self.topics) {
            steps.count(ENTRY_COST).await;
            if !permissions.may_describe(&name) {
                hides_some = true;
            } else if let Some(mut ends) = ends.of(&name) {
                for &index in positions.keys() {
                    ends.high_watermark(index);
                    steps.count(1).await;
                }
                self.topics.insert(name, positions);
            }
        }
        hides_some
    }

    /// Adds each partition's lag to its member's and to `totals`.
    async fn measure(
        &mut self,
        totals: &mut GroupLag,
        ends: &mut Ends<'_>,
        steps: &mut Steps<'_>,
    ) -> Highest<Option<u64>, PartitionDetail> {
        let mut partitions = Highest::new();
        for (topic, positions) in &self.topics {
            steps.count(ENTRY_COST).await;
            let Some(mut ends) = ends.of(topic) else {
                continue;
            };
            for (&partition, &Position { committed, member }) in positions {
                let end = ends.high_watermark(partition);
                let lag = end.zip(committed).map(|(end, committed)| end.saturating_sub(committed));
                totals.lag = totals.lag.saturating_add(lag.unwrap_or(0));
                totals.unseen += u64::from(committed.is_some() && end.is_none());
                let member = member.map(|place| {
                    let member = &mut self.members[place];
                    member.partitions += 1;
                    member.lag = member.lag.saturating_add(lag.unwrap_or(0));
                    &member.id
                });
                partitions.offer(lag, || {
                    let (topic, member) = (topic.clone(), member.cloned());
                    PartitionDetail { topic, partition, committed, end, lag, member }
                });
                steps.count(1).await;
            }
        }
        partitions
    }
}

async fn detail(
    shard: Rc<ShardCoordinators>,
    coordinator: GroupCoordinator,
    id: Text,
    permissions: Permissions,
) -> GroupResult<GroupDetail> {
    let found = coordinator.look(|it| {
        let overview = it.rules.overview(&id)?;
        Some((overview.rebalances.last.clone(), GroupLag::from(overview), it.rules.describe(&id)?))
    });
    let (last_rebalance, mut totals, group) = found?.ok_or(ResponseError::GroupIdNotFound)?;
    let (steps, mut ends) = (&mut Steps::new(&shard.env.host), Ends::new(&shard, None));
    let mut positions = Positions::default();
    positions.add_members(group, &ends.image, steps).await;
    for (topic, offsets) in read_offsets(&coordinator, &id, steps).await? {
        for (index, offset) in offsets {
            positions.at(&topic, index).committed = Some(offset);
            steps.count(1).await;
        }
    }
    coordinator.committed(&id).await?;

    let hides_some = positions.keep_visible(&permissions, &mut ends, steps).await;
    ends.ask(&shard, REPORT_TIMEOUT).await;
    let partitions = positions.measure(&mut totals, &mut ends, steps).await;
    let (count, partitions) = (partitions.offered(), partitions.into_vec());
    let mut members = Highest::new();
    for member in positions.members {
        members.offer(member.lag, || member);
        steps.count(1).await;
    }
    let lag_history = coordinator.with(&shard, |it, cx| {
        if totals.unseen == 0 && !hides_some {
            it.rules.note_lag(&id, cx.wall, totals.lag);
        }
        it.rules.overview(&id).filter(|_| !hides_some).map(|group| group.lag_history.clone())
    })?;
    let visible = |(time, cause)| (time, visible_part(cause, &permissions, hides_some));
    Ok(GroupDetail {
        totals,
        last_rebalance: last_rebalance.map(visible),
        members: members.into_vec(),
        omitted_partitions: count - partitions.len(),
        partitions,
        lag_history: lag_history.unwrap_or_default(),
    })
}

fn visible_part(cause: Cause, permissions: &Permissions, hides_topics: bool) -> Cause {
    if cause.topic.as_ref().is_some_and(|name| !permissions.may_describe(name)) {
        Cause::new("one of its topics changed")
    } else {
        Cause { reason: cause.reason.filter(|_| !hides_topics), ..cause }
    }
}
