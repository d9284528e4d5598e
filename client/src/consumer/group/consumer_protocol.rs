//! The consumer protocol (KIP-848). The coordinator sends a target assignment in its replies to
//! heartbeats, and each heartbeat lists the partitions that the member owns.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use skidway_protocol::Uuid;
use skidway_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use skidway_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicName,
};

use super::{GroupMember, Protocol};
use crate::cluster::Metadata;
use crate::consumer::race;
use crate::consumer::state::Topics;
use crate::time::millis;
use crate::types::text;
use crate::{Error, Result, TopicPartition};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// The epoch with which a static member leaves, so that it can return.
const LEAVING_FOR_NOW: i32 = -2;

/// The shortest heartbeat interval, whatever the coordinator asks for.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

pub(in crate::consumer) struct ConsumerProtocol {
    member: GroupMember,
    member_id: String,
    epoch: i32,
    /// Whether the coordinator may know of it.
    has_sent_heartbeat: bool,
    interval: Duration,
    target: BTreeSet<(Uuid, i32)>,
    /// The names of the topics in the target.
    names: BTreeMap<Uuid, Arc<str>>,
    /// The partitions that it owns, by topic id and number.
    held: BTreeMap<(Uuid, i32), TopicPartition>,
}

impl Protocol for ConsumerProtocol {
    async fn participate(&mut self) -> Result<()> {
        let member = self.member.clone();
        let client = &member.shared.client;
        let mut releasing: Option<BoxFuture<'_, ()>> = None;
        let mut next_heartbeat = client.now();
        // The last subscription sent, and whether the owned partitions must be reported.
        let (mut told, mut owes_report) = (None, false);
        loop {
            let subscription = member.subscription();
            let is_due = client.now() >= next_heartbeat || (owes_report && releasing.is_none());
            if is_due || (subscription.is_some() && subscription != told) {
                // While it releases every partition, it keeps sending its last subscription.
                told = subscription.clone().or(told);
                let Some(topics) = &told else { return Ok(()) };
                owes_report = self.heartbeat(topics).await?;
                next_heartbeat = client.now() + self.interval;
            }
            let metadata = client.metadata();
            let topics = subscription.clone().unwrap_or_default();
            let wanted = self.resolve(&metadata, &topics);
            if releasing.is_none() {
                // Take a partition only if the latest target has it, and before the next heartbeat:
                // a heartbeat without it lets the coordinator assign it to another member.
                let partitions = wanted.values().cloned().collect::<BTreeSet<_>>();
                let going = member.owned(|it| !partitions.contains(it));
                if !going.is_empty() {
                    releasing = Some(Box::pin(member.release(going)));
                } else if subscription.is_none() {
                    return Ok(());
                } else if self.held != wanted || owes_report {
                    member.shared.update(|state| state.gain(&partitions));
                    (self.held, owes_report) = (wanted, true);
                    continue;
                }
            }
            let is_unknown = |(id, _): &(Uuid, i32)| !self.names.contains_key(id);
            if self.target.iter().any(is_unknown) {
                client.refresh();
            }
            let released = async {
                match &mut releasing {
                    Some(release) => release.await,
                    None => pending().await,
                }
                let state = member.shared.lock();
                self.held.retain(|_, it| state.assignment.get(it).is_ok());
                (releasing, owes_report) = (None, true);
            };
            let changed = race(
                member.shared.until(|state| state.subscription() != subscription.as_ref()),
                member.newer_metadata(&metadata),
            );
            race(race(released, changed), client.sleep_until(next_heartbeat)).await;
        }
    }

    async fn leave(&mut self) -> Result<()> {
        if !self.has_sent_heartbeat {
            return Ok(());
        }
        let is_static = self.member.shared.options.instance_id.is_some();
        self.send(self.request(if is_static { LEAVING_FOR_NOW } else { LEAVING })).await.map(drop)
    }

    /// The member id is kept, so that a new join replaces the old member if it still exists.
    fn forget(&mut self) {
        let member_id = std::mem::take(&mut self.member_id);
        *self = Self { member_id, ..Self::new(self.member.clone()) };
    }
}

impl ConsumerProtocol {
    pub(in crate::consumer) fn new(member: GroupMember) -> Self {
        let client = &member.shared.client;
        Self {
            member_id: Uuid::from_u64_pair(client.random(), client.random()).to_string(),
            epoch: JOINING,
            has_sent_heartbeat: false,
            interval: member.shared.options.heartbeat_interval,
            target: BTreeSet::new(),
            names: BTreeMap::new(),
            held: BTreeMap::new(),
            member,
        }
    }

    /// The partitions of the target whose topics are known and subscribed to.
    fn resolve(
        &mut self,
        metadata: &Metadata,
        topics: &Topics,
    ) -> BTreeMap<(Uuid, i32), TopicPartition> {
        let ids: BTreeSet<_> = self.target.iter().map(|&(id, _)| id).collect();
        self.names.retain(|id, _| ids.contains(id));
        for (name, topic) in &metadata.topics {
            if ids.contains(&topic.id) {
                self.names.insert(topic.id, Arc::clone(name));
            }
        }
        let named = self.target.iter().filter_map(|&(id, index)| {
            let name = self.names.get(&id).filter(|name| topics.contains(*name))?;
            Some(((id, index), TopicPartition::new(Arc::clone(name), index)))
        });
        named.collect()
    }

    /// Sends a heartbeat until one is answered, and returns whether the target changed. Each
    /// carries the full state, so a lost one does no harm.
    async fn heartbeat(&mut self, topics: &Topics) -> Result<bool> {
        let shared = Arc::clone(&self.member.shared);
        let (client, options) = (&shared.client, &shared.options);
        let mut held: Vec<TopicPartitions> = Vec::new();
        for &(id, index) in self.held.keys() {
            if held.last().is_none_or(|last| last.topic_id != id) {
                held.push(TopicPartitions::default().with_topic_id(id));
            }
            held.last_mut().expect("it has one").partitions.push(index);
        }
        let names = topics.iter().map(|topic| TopicName(text(topic)));
        let request = self
            .request(self.epoch)
            .with_rebalance_timeout_ms(millis(options.max_poll_interval))
            .with_subscribed_topic_names(Some(names.collect()))
            .with_server_assignor(options.remote_assignor.as_deref().map(text))
            .with_topic_partitions(Some(held));
        self.has_sent_heartbeat = true;
        let mut retry = client.retry(Duration::MAX);
        let response = loop {
            match self.send(request.clone()).await {
                Ok(response) => break response,
                Err(error) => retry.after(error).await?,
            }
        };
        if let Some(member_id) = response.member_id.filter(|id| !id.is_empty()) {
            self.member_id = member_id.to_string();
        }
        self.epoch = response.member_epoch;
        self.member.identify(&self.member_id, self.epoch);
        let interval = response.heartbeat_interval_ms.try_into().unwrap_or(0);
        self.interval = Duration::from_millis(interval).max(MIN_INTERVAL);
        let Some(assignment) = response.assignment else {
            return Ok(false);
        };
        let mut target = BTreeSet::new();
        for topic in &assignment.topic_partitions {
            target.extend(topic.partitions.iter().map(|&index| (topic.topic_id, index)));
        }
        let changed = self.target != target;
        self.target = target;
        Ok(changed)
    }

    fn request(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        let instance_id = self.member.shared.options.instance_id.as_deref();
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(&self.member.group).into())
            .with_member_id(text(&self.member_id))
            .with_member_epoch(epoch)
            .with_instance_id(instance_id.map(text))
    }

    async fn send(
        &self,
        request: ConsumerGroupHeartbeatRequest,
    ) -> Result<ConsumerGroupHeartbeatResponse> {
        // Only the coordinator knows the session timeout, but it is several intervals.
        let timeout = (self.interval * 3).max(self.member.shared.client.settings().connect_timeout);
        let response = self.member.ask(timeout, 0..=1, |_| request, |it| it.error_code).await?;
        Error::check(response.error_code, response.error_message.as_deref())?;
        Ok(response)
    }
}
