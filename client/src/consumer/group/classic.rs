//! The classic protocol: all join, the leader assigns, all sync.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use skidway_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use skidway_protocol::messages::leave_group_request::MemberIdentity;
use skidway_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use skidway_protocol::messages::{
    DescribeGroupsRequest, DescribeGroupsResponse, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest, SyncGroupResponse,
};
use skidway_protocol::{ResponseError, StrBytes};

use super::assignor::{PartitionCounts, Subscription};
use super::{Assignor, GroupMember, Protocol, embedded};
use crate::cluster::Metadata;
use crate::consumer::race;
use crate::consumer::state::Topics;
use crate::time::millis;
use crate::types::text;
use crate::{Error, ErrorKind, Result, TopicPartition};

pub(in crate::consumer) struct Classic {
    member: GroupMember,
    /// Empty until the coordinator assigns one.
    member_id: String,
    generation: i32,
    /// The partition counts that the assignment used, if this member leads the generation.
    counts: Option<PartitionCounts>,
}

impl Protocol for Classic {
    async fn participate(&mut self) -> Result<()> {
        let shared = Arc::clone(&self.member.shared);
        let mut assignors = shared.options.assignors.iter();
        let is_cooperative = assignors.all(|&it| it == Assignor::CooperativeSticky);
        let mut retry = shared.client.retry(Duration::MAX);
        loop {
            let topics = self.member.subscription().unwrap_or_default();
            self.release(|it| !is_cooperative || !topics.contains(it.topic())).await?;
            if topics.is_empty() {
                return Ok(());
            }
            let mut assigned = match self.rebalance(&topics).await {
                Ok(assigned) => assigned,
                Err(error) if error.is(ResponseError::RebalanceInProgress) => continue,
                Err(error) => {
                    retry.after(error).await?;
                    continue;
                }
            };
            retry = shared.client.retry(Duration::MAX);
            assigned.retain(|partition| topics.contains(partition.topic()));
            let has_released = self.release(|it| !assigned.contains(it)).await?;
            shared.update(|state| state.gain(&assigned));
            // Released partitions are assigned only in another rebalance, so join again at once.
            if !has_released {
                let outdated = async {
                    let resubscribed = shared.until(|state| state.subscription() != Some(&topics));
                    race(resubscribed, self.counts_changed()).await;
                    Ok(())
                };
                race(self.heartbeat_until_rebalance(), outdated).await?;
            }
        }
    }

    async fn leave(&mut self) -> Result<()> {
        // A static member stays in the group until its session expires.
        if self.member_id.is_empty() || self.member.shared.options.instance_id.is_some() {
            return Ok(());
        }
        let request = LeaveGroupRequest::default().with_group_id(text(&self.member.group).into());
        let member_id = text(&self.member_id);
        let request = |version| match version {
            ..3 => request.with_member_id(member_id),
            _ => request.with_members(vec![MemberIdentity::default().with_member_id(member_id)]),
        };
        let timeout = self.member.shared.options.session_timeout / 2;
        let response = self.member.ask(timeout, 0..=5, request, |it| it.error_code);
        Error::check(response.await?.error_code, None)
    }

    fn forget(&mut self) {
        *self = Self::new(self.member.clone());
    }
}

impl Classic {
    pub(in crate::consumer) fn new(member: GroupMember) -> Self {
        Self { member, member_id: String::new(), generation: -1, counts: None }
    }

    fn instance_id(&self) -> Option<StrBytes> {
        self.member.shared.options.instance_id.as_deref().map(text)
    }

    /// Releases the partitions that `going` selects. Returns whether there were any.
    async fn release(&self, going: impl Fn(&TopicPartition) -> bool) -> Result<bool> {
        let partitions = self.member.owned(going);
        let any = !partitions.is_empty();
        let released = async {
            self.member.release(partitions).await;
            Ok(any)
        };
        let heartbeats = async {
            loop {
                self.heartbeat_until_rebalance().await?;
            }
        };
        race(released, heartbeats).await
    }

    async fn heartbeat_until_rebalance(&self) -> Result<()> {
        let (client, options) = (&self.member.shared.client, &self.member.shared.options);
        let request = |_| {
            HeartbeatRequest::default()
                .with_group_id(text(&self.member.group).into())
                .with_generation_id(self.generation)
                .with_member_id(text(&self.member_id))
                .with_group_instance_id(self.instance_id())
        };
        loop {
            client.sleep(options.heartbeat_interval).await;
            let mut retry = client.retry(Duration::MAX);
            loop {
                let timeout = options.session_timeout / 2;
                let answer = self.member.ask(timeout, 0..=4, request, |it| it.error_code);
                match answer.await.and_then(|it| Error::check(it.error_code, None)) {
                    Ok(()) => break,
                    Err(error) if error.is(ResponseError::RebalanceInProgress) => return Ok(()),
                    Err(error) => retry.after(error).await?,
                }
            }
        }
    }

    /// Tries once to join and sync. Returns this member's partitions.
    async fn rebalance(&mut self, topics: &Topics) -> Result<BTreeSet<TopicPartition>> {
        let joined = loop {
            let joined = self.unless_moved(self.join(topics)).await?;
            match Error::check(joined.error_code, None) {
                Err(error) if error.is(ResponseError::MemberIdRequired) => {
                    if !self.member_id.is_empty() || joined.member_id.is_empty() {
                        return Err(error);
                    }
                    self.member_id = joined.member_id.to_string();
                }
                checked => break checked.map(|()| joined)?,
            }
        };
        (self.member_id, self.generation) = (joined.member_id.to_string(), joined.generation_id);
        self.member.identify(&self.member_id, self.generation);
        self.counts = None;
        let assignments =
            if joined.leader == joined.member_id { self.lead(&joined).await? } else { Vec::new() };
        let synced = self.unless_moved(self.sync(&joined, assignments)).await?;
        Error::check(synced.error_code, None)?;
        Ok(BTreeSet::from_iter(embedded::decode_assignment(&synced.assignment)?))
    }

    async fn join(&self, topics: &Topics) -> Result<JoinGroupResponse> {
        let (client, options) = (&self.member.shared.client, &self.member.shared.options);
        let member = Subscription {
            topics: topics.clone(),
            owned: self.member.owned(|_| true),
            generation: self.generation,
            ..Subscription::default()
        };
        let protocols = options.assignors.iter().map(|&assignor| {
            JoinGroupRequestProtocol::default()
                .with_name(text(assignor.name()))
                .with_metadata(embedded::encode_subscription(&member, assignor))
        });
        let request = JoinGroupRequest::default()
            .with_group_id(text(&self.member.group).into())
            .with_session_timeout_ms(millis(options.session_timeout))
            .with_rebalance_timeout_ms(millis(options.max_poll_interval))
            .with_member_id(text(&self.member_id))
            .with_group_instance_id(self.instance_id())
            .with_protocol_type(text("consumer"))
            .with_protocols(protocols.collect());
        let oldest = if options.instance_id.is_some() { 5 } else { 1 };
        let (key, wait) = (&self.member.coordinator, options.max_poll_interval);
        client.call_coordinator(key, wait, oldest..=9, |_| request, |it| it.error_code).await
    }

    async fn sync(
        &self,
        joined: &JoinGroupResponse,
        assignments: Vec<SyncGroupRequestAssignment>,
    ) -> Result<SyncGroupResponse> {
        let (client, options) = (&self.member.shared.client, &self.member.shared.options);
        let request = |version| {
            SyncGroupRequest::default()
                .with_group_id(text(&self.member.group).into())
                .with_generation_id(self.generation)
                .with_member_id(text(&self.member_id))
                .with_group_instance_id(self.instance_id())
                .with_protocol_type((version >= 5).then(|| text("consumer")))
                .with_protocol_name(joined.protocol_name.clone().filter(|_| version >= 5))
                .with_assignments(assignments)
        };
        let (key, wait) = (&self.member.coordinator, options.max_poll_interval);
        client.call_coordinator(key, wait, 0..=5, request, |it| it.error_code).await
    }

    /// Fails if the coordinator moves. A timeout cannot tell, since a rebalance may take minutes.
    async fn unless_moved<T>(&self, waiting: impl Future<Output = Result<T>>) -> Result<T> {
        let (client, key) = (&self.member.shared.client, &self.member.coordinator);
        let asked = client.coordinator(key).await?;
        let moved = async {
            loop {
                client.sleep(self.member.shared.options.session_timeout / 2).await;
                client.forget_coordinator(key);
                if client.coordinator(key).await.is_ok_and(|it| it != asked) {
                    return Err(Error::broker(ResponseError::NotCoordinator.code(), None));
                }
            }
        };
        race(waiting, moved).await
    }

    /// Computes every member's assignment.
    async fn lead(
        &mut self,
        joined: &JoinGroupResponse,
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        let (client, options) = (&self.member.shared.client, &self.member.shared.options);
        let name = joined.protocol_name.as_deref().unwrap_or_default();
        let Some(assignor) = options.assignors.iter().find(|it| it.name() == name) else {
            let why = format!("the coordinator chose {name:?}, an assignor that was not offered");
            return Err(Error::new(ErrorKind::Protocol, why));
        };
        let mut members = Vec::new();
        for member in &joined.members {
            // A malformed subscription gets nothing, so that it cannot stop the group.
            let subscription = embedded::decode_subscription(&member.metadata);
            let warn = |error: &Error| tracing::warn!("{:?}: {error}", member.member_id);
            members.push(Subscription {
                member_id: member.member_id.to_string(),
                instance_id: member.group_instance_id.as_deref().map(str::to_owned),
                ..subscription.inspect_err(warn).unwrap_or_default()
            });
        }
        let topics: Topics = members.iter().flat_map(|it| it.topics.clone()).collect();
        topics.iter().for_each(|topic| client.watch(topic));
        let metadata = client.refreshed().await?;
        // A static leader that rejoins a stable group assigns nothing. It only watches the topics.
        if joined.skip_assignment {
            self.counts = Some(self.assigned_counts(topics).await?);
            return Ok(Vec::new());
        }
        let count = |topic| (Arc::clone(topic), partition_count(&metadata, topic));
        let counts = self.counts.insert(topics.iter().map(count).collect());
        tracing::debug!(self.generation, ?counts, "assigning");
        let shares = assignor.assign(&mut members, counts);
        let assignments = members.iter().zip(shares).map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(text(&member.member_id))
                .with_assignment(embedded::encode_assignment(&share))
        });
        Ok(assignments.collect())
    }

    /// The partition counts that the group's current assignment covers. Nobody has watched for new
    /// partitions while this leader was away.
    async fn assigned_counts(&self, topics: Topics) -> Result<PartitionCounts> {
        let groups = vec![text(&self.member.group).into()];
        let request = |_| DescribeGroupsRequest::default().with_groups(groups);
        let code = |it: &DescribeGroupsResponse| it.groups.first().map_or(0, |it| it.error_code);
        let timeout = self.member.shared.options.session_timeout / 2;
        let described = self.member.ask(timeout, 0..=6, request, code).await?;
        Error::check(code(&described), None)?;
        let mut counts = PartitionCounts::from_iter(topics.into_iter().map(|topic| (topic, 0)));
        for member in described.groups.iter().flat_map(|group| &group.members) {
            let share = embedded::decode_assignment(&member.member_assignment);
            for partition in share.unwrap_or_default() {
                if let Some(count) = counts.get_mut(partition.topic()) {
                    *count = partition.partition().saturating_add(1).max(*count);
                }
            }
        }
        Ok(counts)
    }

    /// Waits until the leader sees a topic's number of partitions change.
    async fn counts_changed(&self) {
        let Some(counts) = &self.counts else {
            return std::future::pending().await;
        };
        let client = &self.member.shared.client;
        loop {
            let metadata = client.metadata();
            if counts.iter().any(|(topic, &count)| partition_count(&metadata, topic) != count) {
                return;
            }
            // Refresh often while a topic is missing, so that its creation is noticed soon.
            if counts.values().any(|&count| count == 0) {
                client.sleep(client.settings().retry_backoff_max).await;
                client.refresh();
            }
            self.member.newer_metadata(&metadata).await;
        }
    }
}

fn partition_count(metadata: &Metadata, topic: &str) -> i32 {
    metadata.topics.get(topic).map_or(0, |topic| topic.partitions.len() as i32)
}
