//! Topics and records for scripts to work on.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use bytes::Bytes;
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::update_features_request::FeatureUpdateKey;
use skidway_protocol::messages::{ApiVersionsRequest, TopicName, UpdateFeaturesRequest};
use skidway_protocol::{StrBytes, Uuid};
use skidway_records::{BatchBuilder, Header, Timestamp};
use skidway_test_kit::client::now;

use super::{alter_configs, create_topics, describe_configs, produce};
use crate::session::Session;

const BARRIER: &str = "barrier";

/// Scripts' timestamps count from here: too old to pass for the broker's, too new to expire.
pub(super) static EPOCH: LazyLock<i64> = LazyLock::new(|| now().0 - 86_400_000);

#[derive(Clone)]
pub(super) struct Topic {
    pub(super) name: TopicName,
    pub(super) id: Uuid,
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// Readies a new cluster for the scripts.
pub(crate) fn prepare(s: &mut Session) -> Result<()> {
    let barrier = create_topics::topic(text(BARRIER).into(), 1, 1);
    let reply = s.call(7, &create_topics::request([barrier]))?;
    ensure!(reply.topics[0].error_code == 0, "{reply:?}");
    make_quorum_dynamic(s)?;
    s.settle()
}

/// Kafka starts with a quorum that cannot change, and whose voters have no directory ids.
fn make_quorum_dynamic(s: &mut Session) -> Result<()> {
    let name = text("kraft.version");
    let hello = ApiVersionsRequest::default()
        .with_client_software_name(text("a"))
        .with_client_software_version(text("1"));
    let features = s.call(4, &hello)?.supported_features;
    if s.nodes().count() == 1 || features.iter().all(|feature| feature.name != name) {
        return Ok(());
    }
    let feature = FeatureUpdateKey::default().with_feature(name).with_max_version_level(1);
    let upgrade = UpdateFeaturesRequest::default().with_feature_updates(vec![feature]);
    s.wait_until("the quorum is dynamic", |s| Ok(s.call(2, &upgrade)?.error_code == 0))
}

impl Session {
    /// A topic with one replica of each partition.
    pub(super) fn create(
        &mut self,
        name: &str,
        partitions: i32,
        configs: &[(&str, &str)],
    ) -> Result<Topic> {
        let topic = create_topics::topic(self.name(name), partitions, 1);
        self.create_from(name, topic.with_configs(create_topics::configs(configs)))
    }

    /// A topic with these replicas for each partition.
    pub(super) fn create_on(&mut self, name: &str, replicas: &[&[i32]]) -> Result<Topic> {
        let topic = create_topics::assigned(self.name(name), (0..).zip(replicas.iter().copied()));
        self.create_from(name, topic)
    }

    fn create_from(&mut self, name: &str, topic: CreatableTopic) -> Result<Topic> {
        let created = self.call(7, &create_topics::request([topic]))?.topics.remove(0);
        ensure!(created.error_code == 0, "{created:?}");
        self.alias("topic_id", created.topic_id, &format!("id of {name}"));
        self.settle()?;
        Ok(Topic { name: created.name, id: created.topic_id })
    }

    /// A topic that does not exist.
    pub(super) fn missing(&self) -> Topic {
        Topic { name: self.name("missing"), id: Uuid::from_u128(404) }
    }

    pub(super) fn append(&mut self, topic: &Topic, partition: i32, records: Bytes) -> Result<()> {
        let reply = self.call(9, &produce::request(topic, [(partition, records)]))?;
        ensure!(reply.responses[0].partition_responses[0].error_code == 0, "{reply:?}");
        Ok(())
    }

    /// Waits until every node has acted on all metadata changes so far. Kafka answers an admin
    /// request before that, and shows a change a moment before it acts on it; but it takes changes
    /// in order, so once it shows the second of two later ones, it is done.
    pub(super) fn settle(&mut self) -> Result<()> {
        let original = self.node;
        let barrier = (describe_configs::TOPIC, BARRIER);
        let query = describe_configs::request(barrier, Some(&["retention.ms"]));
        for round in 0..2 {
            let value = (2 * now().0 + round).to_string();
            let change = (alter_configs::SET, "retention.ms", Some(&*value));
            self.call(1, &alter_configs::edits(barrier, &[change]))?;
            for node in self.nodes() {
                self.node = node;
                self.wait_until("metadata settles", |s| {
                    let configs = s.call(4, &query)?.results.remove(0).configs;
                    Ok(configs.iter().any(|config| config.value.as_deref() == Some(&value)))
                })?;
            }
        }
        self.node = original;
        Ok(())
    }
}

/// One record for each time, which counts from [`EPOCH`].
pub(super) fn records(times: &[i64]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for time in times {
        let header = Header { key: b"h", value: None };
        builder.push(Timestamp(*EPOCH + time), Some(b"key"), Some(b"value"), &[header]);
    }
    builder
}

pub(super) fn batch(times: &[i64]) -> Bytes {
    records(times).finish().into_bytes()
}
