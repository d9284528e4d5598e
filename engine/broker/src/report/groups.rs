//! The groups that a broker coordinates, and one of them in detail.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use skidway_coordinator::Permissions;
use skidway_coordinator::driver::{
    GroupLag, MemberLag, PartitionDetail, Selection, group_detail, selected_stats,
};
use skidway_protocol::ResponseError;
use skidway_report::ReportError;
use skidway_report::groups::{
    GroupQuery, GroupReport, GroupSummary, GroupsQuery, GroupsReport, MemberReport, PartitionLag,
    Rebalance, RecordAgesQuery,
};
use skidway_security::acl::Operation::Describe;
use skidway_shard::PerShard;

use super::record_ages::ages_at_leaders;
use super::{Answer, MAX_ROWS, require};
use crate::api::access::{Authorizer, PortableAcls, Resource};
use crate::shard::Shard;

impl Answer for GroupsQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<GroupsReport, ReportError> {
        let (acls, filter) = (access.map(PortableAcls::of), self.filter);
        let is_wanted = move |id: &str| {
            id.contains(&filter) && acls.as_ref().is_none_or(|it| it.may_describe_group(id))
        };
        let selection = Selection {
            groups: Some(Arc::new(is_wanted)),
            reading: self.topic.map(Arc::from),
            topics: topic_permissions(access),
        };
        let limit = self.limit.min(MAX_ROWS);
        let by_shard = shard.coordinators.on_all(move |shard| async move {
            let stats = selected_stats(&shard, &selection).await;
            (stats.count, Vec::from_iter(stats.groups.iter().take(limit).map(summary)))
        });
        let (mut groups, mut count) = (Vec::new(), 0);
        for (matched, found) in by_shard.await {
            count += matched;
            groups.extend(found);
            groups.sort_by(|a, b| (Reverse(a.lag), &a.id).cmp(&(Reverse(b.lag), &b.id)));
            groups.truncate(limit);
            shard.env.host.system.yield_now().await;
        }
        Ok(GroupsReport { omitted: (count - groups.len()) as u64, groups })
    }
}

impl Answer for GroupQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<GroupReport, ReportError> {
        require(access, Describe, Resource::Group(&self.id))?;
        let group = group_detail(&shard.coordinators, self.id.into(), topic_permissions(access));
        let group = group.await.map_err(refusal)?;
        let mut partitions = Vec::from_iter(group.partitions.into_iter().map(partition));
        let lagging = partitions.iter().filter(|it| it.lag > Some(0));
        let unread = lagging.map(|it| (it.topic.clone(), it.partition, it.committed.unwrap_or(0)));
        let ages = ages_at_leaders(shard, unread.take(RecordAgesQuery::LIMIT).collect()).await;
        // Those that lag come first.
        for (partition, age) in partitions.iter_mut().zip(ages) {
            partition.behind_ms = age;
        }
        let rebalance = group.last_rebalance;
        Ok(GroupReport {
            summary: summary(&group.totals),
            last_rebalance: rebalance
                .map(|(time, it)| Rebalance { time: time.0, cause: it.to_string() }),
            members: group.members.into_iter().map(member).collect(),
            partitions,
            omitted_partitions: group.omitted_partitions as u64,
            lag_history: group.lag_history.samples().map(|(time, lag)| (time.0, lag)).collect(),
        })
    }
}

fn topic_permissions(access: Option<&Authorizer>) -> Permissions {
    access.map(PortableAcls::of).map(Permissions::limited_by).unwrap_or_default()
}

fn refusal(error: ResponseError) -> ReportError {
    let message = match error {
        ResponseError::GroupIdNotFound => "there is no such group",
        ResponseError::NotCoordinator => "this broker does not coordinate the group",
        ResponseError::CoordinatorLoadInProgress => "the group's coordinator is still loading",
        _ => "the group's coordinator cannot write to its log",
    };
    ReportError::new(error, message)
}

fn summary(group: &GroupLag) -> GroupSummary {
    GroupSummary {
        id: group.id.to_string(),
        kind: group.kind.into(),
        state: group.state.into(),
        members: group.members as u64,
        lag: group.lag,
        unseen: group.unseen,
        rebalances: group.rebalances,
    }
}

fn member(member: MemberLag) -> MemberReport {
    MemberReport {
        id: member.id.to_string(),
        instance_id: member.instance.as_deref().map(String::from),
        client_id: member.client.id.to_string(),
        host: member.client.host.trim_start_matches('/').into(),
        partitions: member.partitions,
        lag: member.lag,
    }
}

fn partition(partition: PartitionDetail) -> PartitionLag {
    PartitionLag {
        topic: partition.topic.to_string(),
        partition: partition.partition,
        committed: partition.committed.map(u64::cast_signed),
        end: partition.end.map(u64::cast_signed),
        lag: partition.lag,
        behind_ms: partition.lag.filter(|&lag| lag == 0),
        member: partition.member.as_deref().map(String::from),
    }
}
