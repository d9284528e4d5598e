//! Reading back what a test has produced.

use skidway_client::consumer::{Event, Isolation, Seek};
use skidway_client::{Consumer, ConsumerBuilder};

use crate::cluster::Cluster;
use crate::unless_hung;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: Option<i64>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// The committed records of a topic, in order of partition and offset, once there are `at_least`
/// as many.
pub(crate) async fn read(cluster: &Cluster, topic: &str, at_least: usize) -> Vec<Stored> {
    let builder = Consumer::builder(&cluster.bootstrap()).isolation(Isolation::ReadCommitted);
    read_with(builder, topic, at_least).await
}

/// As [`read`], with the settings of `builder`.
pub(crate) async fn read_with(
    builder: ConsumerBuilder,
    topic: &str,
    at_least: usize,
) -> Vec<Stored> {
    let consumer = builder.report_ends(true).build().unwrap();
    let partitions = consumer.partitions(topic).await.unwrap();
    let mut unfinished = partitions.clone();
    consumer.assign(partitions.into_iter().map(|it| (it, Seek::Beginning))).unwrap();
    let mut stored = Vec::new();
    while !unfinished.is_empty() || stored.len() < at_least {
        match unless_hung(consumer.poll()).await.unwrap() {
            Event::Records(records) => stored.extend(records.iter().map(|record| Stored {
                partition: record.partition(),
                offset: record.offset(),
                timestamp: record.timestamp(),
                key: record.key().map(Vec::from),
                value: record.value().map(Vec::from),
                headers: record.headers().map(|(k, v)| (k.into(), v.map(Vec::from))).collect(),
            })),
            Event::End { partition, .. } => unfinished.retain(|it| *it != partition),
            _ => {}
        }
    }
    stored.sort_by_key(|it| (it.partition, it.offset));
    stored
}

pub(crate) async fn read_texts(cluster: &Cluster, topic: &str, at_least: usize) -> Vec<String> {
    texts(read(cluster, topic, at_least).await)
}

pub(crate) fn texts(stored: Vec<Stored>) -> Vec<String> {
    stored.into_iter().map(|it| String::from_utf8(it.value.unwrap()).unwrap()).collect()
}

/// "0", "1" and so on.
pub(crate) fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}
