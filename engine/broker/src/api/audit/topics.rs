//! Changes to topics and their records.

use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, CreateTopicsResponse, DeleteRecordsRequest,
    DeleteTopicsRequest, MetadataRequest, TopicName, WriteTxnMarkersRequest,
};
use skidway_protocol::{ResponseError, Uuid};
use skidway_records::TopicId;

use super::changes::{Changes, partition, phrase};
use super::configs::assignment;
use super::outcome::{Answer, Answers};
use super::{Audited, PendingAudit};
use crate::api::access::TOPIC_DENIED;
use crate::api::handler::Call;

const AUTO_CREATE: &str = "auto-create topic";

impl Audited for CreateTopicsRequest {
    fn is_change(&self, _: &Call) -> bool {
        !self.validate_only
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let results = response.topics.iter();
        let mut answers = Answers::from_iter(
            results.map(|it| (&it.name, Answer::new(it.error_code, &it.error_message))),
        );
        for topic in &self.topics {
            let stated = |what: &str, count: i64| (count > 0).then(|| format!("{what}={count}"));
            let layout = [
                stated("partitions", topic.num_partitions.into()),
                stated("replicas", topic.replication_factor.into()),
                stated("assigned partitions", topic.assignments.len() as i64),
            ];
            let configs = topic.configs.iter().map(|it| assignment(&it.name, "=", &it.value));
            let details = layout.into_iter().flatten().chain(configs);
            changes.add("create topic", &topic.name, details, answers.take(&topic.name));
        }
    }
}

/// Only the denials. What is allowed is audited by [`begin_auto_creation`], because the reply to
/// Metadata doesn't say whose request it was that created a topic.
impl Audited for MetadataRequest {
    fn is_change(&self, call: &Call) -> bool {
        let env = &call.shard.env;
        let mut names = self.topics.iter().flatten().filter_map(|it| it.name.as_ref());
        self.allow_auto_topic_creation
            && env.settings.auto_create_topics
            && call.client.login.borrow().restricted().is_some()
            && names.any(|name| env.view().image.topic_named(name).is_none())
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        changes.is_retried = true;
        let denied = response.topics.iter().filter(|it| it.error_code == TOPIC_DENIED);
        for name in denied.filter_map(|it| it.name.as_ref()) {
            if !name.is_empty() && changes.before.topic_named(name).is_none() {
                changes.add_plain(AUTO_CREATE, name, Answer::bare(TOPIC_DENIED));
            }
        }
    }
}

/// For the `topics` that a client's Metadata request has the broker create.
pub(in crate::api) fn begin_auto_creation(
    call: &Call,
    topics: &[CreatableTopic],
) -> PendingAudit<CreateTopicsResponse> {
    let names = Vec::from_iter(topics.iter().map(|it| it.name.clone()));
    PendingAudit::new(call, move |response: &CreateTopicsResponse, changes| {
        changes.is_retried = true;
        if !changes.is_answered {
            names.iter().for_each(|name| changes.add_plain(AUTO_CREATE, name, Answer::missing()));
        }
        // Clients that start together all ask, and one of them is first.
        let is_late = |code| code == ResponseError::TopicAlreadyExists.code();
        for result in response.topics.iter().filter(|it| !is_late(it.error_code)) {
            let answer = Answer::new(result.error_code, &result.error_message);
            let layout = (answer.code == 0).then(|| {
                let (partitions, replicas) = (result.num_partitions, result.replication_factor);
                format!("partitions={partitions}, replicas={replicas}")
            });
            changes.add(AUTO_CREATE, &result.name, layout, answer);
        }
    })
}

impl Audited for DeleteTopicsRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let mut add = |name: Option<&TopicName>, id: Uuid, answer| {
            let known = || changes.before.topic(TopicId(id)).map(|it| it.name.to_string());
            let name = name.map(|it| it.to_string()).or_else(known);
            let name = name.unwrap_or_else(|| format!("unknown id {}", TopicId(id)));
            changes.add_plain("delete topic", &name, answer);
        };
        // The controller may know the name for an id that this node has yet to hear of.
        for it in &response.responses {
            add(it.name.as_ref(), it.topic_id, Answer::new(it.error_code, &it.error_message));
        }
        if response.responses.is_empty() {
            self.topic_names.iter().for_each(|it| add(Some(it), Uuid::nil(), Answer::missing()));
            self.topics.iter().for_each(|it| add(it.name.as_ref(), it.topic_id, Answer::missing()));
        }
    }
}

impl Audited for CreatePartitionsRequest {
    fn is_change(&self, _: &Call) -> bool {
        !self.validate_only
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let results = response.results.iter();
        let mut answers = Answers::from_iter(
            results.map(|it| (&it.name, Answer::new(it.error_code, &it.error_message))),
        );
        for topic in &self.topics {
            let total = [phrase("partitions=", topic.count)];
            changes.add("add partitions", &topic.name, total, answers.take(&topic.name));
        }
    }
}

impl Audited for DeleteRecordsRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let mut answers = Answers::from_iter(response.topics.iter().flat_map(|topic| {
            let results = topic.partitions.iter();
            results.map(|it| ((&topic.name, it.partition_index), Answer::bare(it.error_code)))
        }));
        for topic in &self.topics {
            let parts = topic.partitions.iter().map(|it| {
                let (index, offset) = (it.partition_index, it.offset);
                let end = if offset == -1 { "its end".into() } else { format!("offset {offset}") };
                let part = partition(&topic.name, index, phrase(" before ", end));
                (part, answers.take((&topic.name, index)))
            });
            changes.add_parts("delete records", &topic.name, parts);
        }
    }
}

impl Audited for WriteTxnMarkersRequest {
    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let topics = response.markers.iter().flat_map(|marker| &marker.topics);
        let mut answers = Answers::from_iter(topics.flat_map(|topic| {
            let results = topic.partitions.iter();
            results.map(|it| ((&topic.name, it.partition_index), Answer::bare(it.error_code)))
        }));
        for marker in &self.markers {
            let action =
                if marker.transaction_result { "commit transaction" } else { "abort transaction" };
            let named = marker.topics.iter().flat_map(|topic| {
                topic.partition_indexes.iter().map(move |&index| (&topic.name, index))
            });
            let parts = named.map(|key| (partition(key.0, key.1, ""), answers.take(key)));
            changes.add_parts(action, &format!("producer {}", marker.producer_id.0), parts);
        }
    }
}
