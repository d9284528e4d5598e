//! A consumer of every topic that is not transient, with or without fetch sessions and a rack.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use skidway_protocol::messages::fetch_response::PartitionData;
use skidway_protocol::messages::{FetchRequest, FetchResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{
    BatchError, Batches, CheckedBatch, LeaderEpoch, NodeId, Offset, PartitionId,
};

use super::Actor;
use crate::check::require;
use crate::client::{EARLIEST, LATEST, topic_name};
use crate::history::{Read, Time};
use crate::plan::{one_in, one_of};
use crate::{Check, Violation};

/// From this version on, a request names topics by id.
const BY_ID: i16 = 13;

/// The partition errors that Java's consumer retries. On most others it throws.
const RETRIED: [i16; 9] = [3, 6, 9, 56, 74, 75, 78, 100, 103];

pub(super) async fn run(mut actor: Actor) -> Result<(), Violation> {
    let (rng, timeout) = (&mut actor.rng, actor.client.timeout_ms());
    let version = one_of(rng, &[10, 11, 12, BY_ID, 16, 17]);
    let mut template = FetchRequest::default()
        .with_max_wait_ms(rng.i32(timeout / 2..=timeout))
        .with_min_bytes(one_of(rng, &[1, 1, 1, 2000]))
        .with_max_bytes(one_of(rng, &[5000, 1 << 20, 1 << 20]));
    if version >= 11 && rng.bool() {
        template.rack_id = StrBytes::from_string(format!("rack{}", rng.u32(..3)));
    }
    let mut consumer = Consumer {
        version,
        template,
        partition_max_bytes: one_of(rng, &[2000, 20_000, 1 << 20]),
        sessions: rng.bool().then(BTreeMap::new),
        cursors: BTreeMap::new(),
        actor,
    };
    while consumer.actor.env.has_writers() {
        consumer.poll().await?;
        if one_in(&mut consumer.actor.rng, 4) {
            consumer.actor.think_up_to(Duration::from_secs(3)).await;
        }
        if one_in(&mut consumer.actor.rng, 40) {
            consumer.cursors.pop_first();
        }
    }
    consumer.read_to_the_end().await
}

struct Consumer {
    actor: Actor,
    version: i16,
    template: FetchRequest,
    partition_max_bytes: i32,
    sessions: Option<BTreeMap<NodeId, FetchSession>>,
    cursors: BTreeMap<PartitionId, Cursor>,
}

struct Cursor {
    position: Offset,
    /// The replica that the leader sent it to.
    follower: Option<NodeId>,
}

/// What a consumer asks of each partition.
type Wants = BTreeMap<PartitionId, (Offset, LeaderEpoch)>;

/// Its side of a fetch session with one broker.
///
/// The default is no session yet: its next request asks for one.
#[derive(Default)]
struct FetchSession {
    id: i32,
    epoch: i32,
    /// What the broker believes that we want.
    told: Wants,
}

impl FetchSession {
    /// What the next request must say to get `wants`: what changed, and what to forget.
    fn changes(&self, wants: &Wants) -> (Wants, Vec<PartitionId>) {
        let mut changed = wants.clone();
        changed.retain(|partition, want| self.told.get(partition) != Some(want));
        let forgotten = self.told.keys().filter(|it| !wants.contains_key(it));
        (changed, forgotten.copied().collect())
    }

    /// Handles a good reply to a request for `wants`. Id 0 means that the broker declined a session.
    fn advance(&mut self, id: i32, wants: &Wants) {
        *self = match id {
            0 => Self::default(),
            _ => Self { id, epoch: self.epoch + 1, told: wants.clone() },
        };
    }
}

impl Consumer {
    async fn read_to_the_end(&mut self) -> Result<(), Violation> {
        // A poll lasts as long as its slowest fetch, and most brokers now have no new records.
        self.template.max_wait_ms = 10;
        self.template.max_bytes = 1 << 20;
        for partition in self.actor.partitions(|topic| !topic.transient) {
            let mut end = self.actor.list_offset(partition, LATEST).await;
            while end.is_none() || self.cursors.get(&partition).map(|it| it.position) < end {
                if end.is_none() {
                    self.actor.back_off().await?;
                    end = self.actor.list_offset(partition, LATEST).await;
                } else {
                    self.poll().await?;
                }
            }
        }
        Ok(())
    }

    /// Fetches once from every broker that has something for it.
    async fn poll(&mut self) -> Result<(), Violation> {
        let (routes, mut succeeded) = self.route().await;
        let fetches = routes.iter().map(|(&node, wants)| {
            let (client, version, request) =
                (&self.actor.client, self.version, self.request(node, wants));
            async move { client.call(node, version, &request).await }
        });
        let replies = join_all(fetches).await;
        for ((node, wants), reply) in routes.iter().zip(replies) {
            succeeded &= self.take_reply(*node, wants, reply.ok())?;
        }
        if !succeeded {
            self.actor.back_off().await?;
        }
        Ok(())
    }

    /// What to ask of each broker, and whether that covers every partition.
    async fn route(&mut self) -> (BTreeMap<NodeId, Wants>, bool) {
        let (mut routes, mut all_routed) = (BTreeMap::<_, Wants>::new(), true);
        // A leader that does not answer would cost a timeout for each of its partitions.
        let mut failed = BTreeSet::new();
        for partition in self.actor.partitions(|topic| !topic.transient) {
            let leader = self.actor.leader(partition).map(|(leader, _)| leader);
            if !self.cursors.contains_key(&partition) && !failed.contains(&leader) {
                if let Some(position) = self.actor.list_offset(partition, EARLIEST).await {
                    self.cursors.insert(partition, Cursor { position, follower: None });
                } else {
                    failed.insert(leader);
                }
            }
            match self.cursors.get(&partition).zip(self.actor.leader(partition)) {
                Some((cursor, (leader, epoch))) => {
                    let wants = routes.entry(cursor.follower.unwrap_or(leader)).or_default();
                    wants.insert(partition, (cursor.position, epoch));
                }
                None => all_routed = false,
            }
        }
        (routes, all_routed)
    }

    fn request(&self, node: NodeId, wants: &Wants) -> FetchRequest {
        let mut request = self.template.clone();
        let none_yet = FetchSession::default();
        let session = self.sessions.as_ref().map(|it| it.get(&node).unwrap_or(&none_yet));
        (request.session_id, request.session_epoch) =
            session.map_or((0, -1), |it| (it.id, it.epoch));
        let (changed, forgotten) = session.unwrap_or(&none_yet).changes(wants);
        let name = |partition: PartitionId| match self.version {
            BY_ID.. => (Default::default(), partition.topic.0),
            _ => (topic_name(&self.actor.topic_name(partition)), Default::default()),
        };
        for (partition, (position, epoch)) in changed {
            let (topic, topic_id) = name(partition);
            let topics = &mut request.topics;
            if topics.last().is_none_or(|last| (&last.topic, last.topic_id) != (&topic, topic_id)) {
                topics.push(FetchTopic::default().with_topic(topic).with_topic_id(topic_id));
            }
            let wanted = FetchPartition::default()
                .with_partition(partition.index)
                .with_current_leader_epoch(epoch.0)
                .with_fetch_offset(position.0)
                .with_partition_max_bytes(self.partition_max_bytes);
            topics.last_mut().expect("one was pushed").partitions.push(wanted);
        }
        for partition in forgotten {
            let (topic, topic_id) = name(partition);
            let topic = ForgottenTopic::default().with_topic(topic).with_topic_id(topic_id);
            request.forgotten_topics_data.push(topic.with_partitions(vec![partition.index]));
        }
        request
    }

    /// Handles a broker's reply, or the lack of one. Returns whether there was no error.
    fn take_reply(
        &mut self,
        node: NodeId,
        wants: &Wants,
        reply: Option<FetchResponse>,
    ) -> Result<bool, Violation> {
        let reply = reply.filter(|reply| reply.error_code == 0);
        if let Some(sessions) = &mut self.sessions {
            let id = reply.as_ref().map_or(0, |reply| reply.session_id);
            sessions.entry(node).or_default().advance(id, wants);
        }
        let Some(reply) = reply else {
            let cursors = self.cursors.values_mut();
            cursors.filter(|it| it.follower == Some(node)).for_each(|it| it.follower = None);
            return Ok(false);
        };
        let mut succeeded = true;
        for topic in reply.responses {
            for data in topic.partitions {
                let partition = wants.keys().find(|it| {
                    it.index == data.partition_index
                        && (it.topic.0 == topic.topic_id
                            || self.actor.topic_name(**it) == topic.topic.as_str())
                });
                let &partition =
                    partition.expect("a reply has only partitions that were asked for");
                succeeded &= data.error_code == 0;
                match ResponseError::try_from_code(data.error_code) {
                    None => self.take_records(node, partition, data)?,
                    Some(error) => self.take_error(node, partition, error)?,
                }
            }
        }
        Ok(succeeded)
    }

    fn take_error(
        &mut self,
        node: NodeId,
        partition: PartitionId,
        error: ResponseError,
    ) -> Result<(), Violation> {
        let history = self.actor.env.history.borrow();
        let (topic, name) = (&history.topics[&partition.topic], history.name(partition));
        tracing::debug!("{} got {error:?} for {name} from node {node}", self.actor.name);
        let cursor = self.cursors.get_mut(&partition).expect("it was fetched");
        let from_leader = cursor.follower.take().is_none();
        if error != ResponseError::OffsetOutOfRange {
            let retried = RETRIED.contains(&error.code());
            require!(
                Check::KnownErrors,
                retried,
                "node {node} answered a fetch of {name} with {error:?}"
            );
        } else if from_leader {
            require!(
                Check::CommittedRead,
                topic.plan.retention.is_some() || !topic.keeps_committed_from(Time::ZERO),
                "{name} was read up to {}, which leader {node} says is out of range",
                cursor.position
            );
            self.cursors.remove(&partition);
        }
        Ok(())
    }

    fn take_records(
        &mut self,
        node: NodeId,
        partition: PartitionId,
        data: PartitionData,
    ) -> Result<(), Violation> {
        tracing::debug!(
            "{} fetched {} bytes of {} at {} from node {node}: high watermark {}, read from {}",
            self.actor.name,
            data.records.as_ref().map_or(0, |records| records.len()),
            self.actor.env.history.borrow().name(partition),
            self.cursors[&partition].position,
            data.high_watermark,
            data.preferred_read_replica.0
        );
        require!(
            Check::CommittedRead,
            data.high_watermark >= 0,
            "node {node} answered for {partition:?} with neither an error nor a high watermark"
        );
        if let Some(follower) = NodeId::from_wire(data.preferred_read_replica.0) {
            self.cursors.entry(partition).and_modify(|it| it.follower = Some(follower));
        }
        for batch in Batches::new(data.records.unwrap_or_default()) {
            let batch = match batch {
                Ok(batch) => batch,
                Err(BatchError::Truncated { .. }) => break,
                Err(error) => {
                    let detail = format!("node {node} served {partition:?} damaged: {error}");
                    return Err(Check::OnlyWhatWasSent.fails(detail));
                }
            };
            require!(
                Check::CommittedRead,
                batch.header().end_offset().0 <= data.high_watermark,
                "node {node} served {:?} of {partition:?}, past its high watermark {}",
                batch.header(),
                data.high_watermark
            );
            self.take_batch(node, partition, &batch)?;
        }
        Ok(())
    }

    fn take_batch(
        &mut self,
        node: NodeId,
        partition: PartitionId,
        batch: &CheckedBatch,
    ) -> Result<(), Violation> {
        let (env, header) = (&self.actor.env, batch.header());
        let (mut history, time) = (env.history.borrow_mut(), env.now());
        let cursor = self.cursors.get_mut(&partition).expect("it was fetched");
        let compact = history.topics[&partition.topic].plan.compact;
        require!(
            Check::PollOrder,
            cursor.position < header.end_offset()
                && (compact || header.base_offset() <= cursor.position),
            "node {node} answered position {} of {} with {header:?}",
            cursor.position,
            history.name(partition)
        );
        let records = history.identify(partition, batch)?;
        for &(offset, id) in &records {
            history.saw_record(id, Read { offset, node, time });
        }
        if compact {
            let offsets = (cursor.position.0..header.end_offset().0).map(Offset);
            let missing = offsets.filter(|&offset| records.iter().all(|it| it.0 != offset));
            history.passed_over.extend(missing.map(|offset| (partition, offset)));
        }
        cursor.position = header.end_offset();
        match cursor.follower {
            Some(_) => env.count("client: records read from followers", records.len()),
            None => env.count("client: records read from leaders", records.len()),
        }
        Ok(())
    }
}
