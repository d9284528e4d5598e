//! `/api/groups` and `/api/group`.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};
use skidway_coordinator::driver::{GroupRules, coordinator_of};
use skidway_metadata::Topic;
use skidway_records::NodeId;
use skidway_report::groups::{GroupQuery, GroupSummary, GroupsQuery, GroupsReport};
use skidway_security::acl::Operation::Describe;
use skidway_security::acl::ResourceType;

use super::error::part;
use super::parameters::{Parameters, split_omitted};
use super::reports::Timing;
use super::{Answers, ApiCall, ApiError};

/// The most groups that a coordinator is asked for. A filter finds the others.
const MAX_GROUPS: usize = 1000;

/// The most members that a group's page lists.
const MAX_MEMBERS: usize = 200;

/// Asks every coordinator.
pub(super) async fn gather(
    call: &ApiCall<'_>,
    filter: String,
    topic: Option<String>,
    limit: usize,
) -> Answers<GroupsReport> {
    let offsets = call.image.topic_named(Topic::CONSUMER_OFFSETS).into_iter();
    // The groups of a partition without a leader are missing, so its first replica is named as silent.
    let coordinators = offsets
        .flat_map(|it| &it.partitions)
        .filter_map(|it| it.leader.or(it.replicas.first().copied()));
    call.ask(BTreeSet::from_iter(coordinators), GroupsQuery { filter, topic, limit }).await
}

/// Each group with its coordinator, the most lag first.
pub(super) fn by_lag(answers: &Answers<GroupsReport>) -> Vec<(NodeId, &GroupSummary)> {
    let all = answers.reports().flat_map(|(id, it)| it.groups.iter().map(move |group| (id, group)));
    // A group that has just moved may be in two reports.
    let mut seen = HashSet::new();
    let mut all = Vec::from_iter(all.filter(|(_, group)| seen.insert(&group.id)));
    all.sort_by(|(_, a), (_, b)| b.lag.cmp(&a.lag).then_with(|| a.id.cmp(&b.id)));
    all
}

pub(super) fn group_row((coordinator, group): &(NodeId, &GroupSummary)) -> Value {
    let mut row = json!(group);
    row["coordinator"] = coordinator.0.into();
    row
}

pub(super) async fn list(call: &ApiCall<'_>, parameters: &Parameters) -> Result<Value, ApiError> {
    let (filter, paging) = (parameters.filter()?, parameters.paging()?);
    let depth = paging.depth(MAX_GROUPS);
    let answers = gather(call, filter, None, depth).await;
    let (later, omitted) =
        split_omitted(answers.reports().map(|(_, it)| it.omitted), depth, MAX_GROUPS);
    let mut groups = by_lag(&answers);
    groups.retain(|(_, group)| call.user.viewer.sees_group(&group.id));
    Ok(json!({
        "groups": paging.of_start(&groups, later, group_row),
        "omitted": omitted,
        "silent": answers.silent(),
    }))
}

pub(super) async fn one(call: &ApiCall<'_>, parameters: &Parameters) -> Result<Value, ApiError> {
    let (id, paging) = (parameters.required("id")?, parameters.paging()?);
    call.require(Describe, ResourceType::Group, id)?;
    if call.image.topic_named(Topic::CONSUMER_OFFSETS).is_none() {
        return Err(ApiError::NotFound("there is no such group".into()));
    }
    let leaderless = || ApiError::Unavailable("the group has no coordinator now".into());
    let coordinator = coordinator_of::<GroupRules>(&call.image, id).ok_or_else(leaderless)?.id;
    let query = GroupQuery { id: id.into() };
    let answer = call.reports.ask_one(coordinator, call.asker(), query, Timing::WHOLE).await;
    let group = answer.map_err(|error| ApiError::from_report(coordinator, &error))?.report;

    // Members' ids, client ids and addresses say who the clients are.
    let admitted = call.require_admission();
    let hide = |mut row: Value, field: &str| {
        if admitted.is_err() {
            row[field] = Value::Null;
        }
        row
    };
    let members = &group.members[..group.members.len().min(MAX_MEMBERS)];
    let mut row = group_row(&(coordinator, &group.summary));
    row["last_rebalance"] = json!(group.last_rebalance.as_ref().map(|it| hide(json!(it), "cause")));
    row["partitions"] = paging.of(&group.partitions, |it| hide(json!(it), "member"));
    row["omitted_partitions"] = group.omitted_partitions.into();
    row["behind_ms"] = group.partitions.iter().filter_map(|it| it.behind_ms).max().into();
    row["lag_history"] = json!(group.lag_history);
    row["member_list"] = part(admitted.map(|()| json!(members)));
    Ok(row)
}
