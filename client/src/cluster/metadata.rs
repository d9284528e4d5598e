//! An immutable snapshot of the cluster's metadata, and how a reply updates it.

use std::collections::BTreeMap;
use std::sync::Arc;

use skidway_protocol::messages::MetadataResponse;
use skidway_protocol::messages::metadata_response::MetadataResponseTopic;
use skidway_protocol::{ResponseError, Uuid};

use crate::network::{Route, TrafficClass};
use crate::{Error, ErrorKind, TopicPartition, config};

#[derive(Clone, Debug, Default)]
pub(crate) struct Metadata {
    /// Counts the attempts to refresh it, failed ones too.
    pub(crate) version: u64,
    /// The address of each live broker.
    pub(crate) brokers: BTreeMap<i32, Arc<str>>,
    /// The watched topics that have been asked about.
    pub(crate) topics: BTreeMap<Arc<str>, Arc<Topic>>,
    /// Why the last attempt failed, if it did. The rest is then from an earlier one.
    pub(crate) failure: Option<Error>,
}

#[derive(Clone, Debug)]
pub(crate) struct Topic {
    /// Nil if the broker is too old to say.
    pub(crate) id: Uuid,
    /// A topic with an error has no partitions. Any other has at least one.
    pub(crate) error: Option<Error>,
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub(crate) leader: Option<i32>,
    /// The leader epoch, or -1.
    pub(crate) epoch: i32,
    /// Which of the leader's shards owns it, if the leader has said.
    pub(crate) shard: Option<u16>,
}

impl Partition {
    /// The connection for its records.
    pub(crate) fn route(&self) -> Option<Route> {
        self.leader.map(|node| Route { node, class: TrafficClass::Data(self.shard) })
    }
}

impl Metadata {
    pub(crate) fn partition(&self, partition: &TopicPartition) -> Option<&Partition> {
        let index = usize::try_from(partition.partition).ok()?;
        self.topics.get(&partition.topic)?.partitions.get(index)
    }

    /// The metadata after `response`, which answers a request for the topics `asked`.
    pub(super) fn updated(&self, asked: &[Arc<str>], response: &MetadataResponse) -> Self {
        let brokers = response.brokers.iter().filter(|it| it.node_id.0 >= 0);
        let brokers = brokers.map(|it| (it.node_id.0, config::address(&it.host, it.port)));
        let named = response.topics.iter().filter_map(|it| Some((it.name.as_ref()?.as_str(), it)));
        let answers = BTreeMap::from_iter(named);
        let topics = asked.iter().map(|name| {
            let earlier = self.topics.get(name).map(Arc::as_ref);
            let topic = Topic::read(name, answers.get(&**name).copied(), earlier);
            (name.clone(), Arc::new(topic))
        });
        let (brokers, topics) = (brokers.collect(), topics.collect());
        Self { version: self.version, brokers, topics, failure: None }
    }
}

impl Topic {
    fn read(name: &str, answer: Option<&MetadataResponseTopic>, earlier: Option<&Self>) -> Self {
        let failed = |error: Error| Self {
            id: Uuid::nil(),
            error: Some(error.context(format_args!("topic {name:?}"))),
            partitions: Vec::new(),
        };
        let refused = |code| failed(Error::broker(code, None));
        let answer = match answer {
            None => return refused(ResponseError::UnknownTopicOrPartition.code()),
            Some(answer) if answer.error_code != 0 => return refused(answer.error_code),
            Some(answer) if answer.partitions.is_empty() => {
                return refused(ResponseError::LeaderNotAvailable.code());
            }
            Some(answer) => answer,
        };
        let mut listed: Vec<_> = answer.partitions.iter().collect();
        listed.sort_by_key(|partition| partition.partition_index);
        if !(listed.iter().map(|it| it.partition_index as usize)).eq(0..listed.len()) {
            let reason = "the broker does not number its partitions from 0 without gaps";
            return failed(Error::new(ErrorKind::Protocol, reason));
        }
        let mut partitions = Vec::from_iter(listed.iter().map(|partition| Partition {
            leader: Some(partition.leader_id.0).filter(|id| *id >= 0),
            epoch: partition.leader_epoch,
            shard: None,
        }));
        // This broker may be behind the one asked before. While a topic exists, its leader epochs
        // and its number of partitions never decrease, so keep the higher ones.
        if let Some(earlier) = earlier.filter(|it| it.id == answer.topic_id && !it.id.is_nil()) {
            for (new, old) in partitions.iter_mut().zip(&earlier.partitions) {
                let same = (new.epoch, new.leader) == (old.epoch, old.leader);
                if same || (0..old.epoch).contains(&new.epoch) {
                    *new = *old;
                }
            }
            partitions.extend(earlier.partitions.iter().skip(listed.len()));
        }
        Self { id: answer.topic_id, error: None, partitions }
    }
}
