//! The consumer, alone and in groups.

mod examples;
mod groups;
mod java;
mod reading;

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use skidway_client::consumer::{Event, OffsetReset};
use skidway_client::producer::Record;
use skidway_client::{Consumer, ConsumerBuilder, Producer, TopicPartition};
use skidway_test_kit::client::now;

use crate::cluster::{self, Cluster};
use crate::reading::{read_with, texts};
use crate::unless_hung;

/// A record's partition, offset and value.
type Read = (i32, i64, String);

/// Reads from the beginning, and never waits long for the cluster to tell it anything.
fn builder(cluster: &Cluster) -> ConsumerBuilder {
    Consumer::builder(&cluster.bootstrap())
        .offset_reset(OffsetReset::Earliest)
        .fetch_max_wait(Duration::from_millis(50))
        .heartbeat_interval(Duration::from_millis(100))
        .call_timeout(crate::HANG_TIMEOUT)
}

fn partition(topic: &str, index: i32) -> TopicPartition {
    TopicPartition::new(topic, index)
}

/// A topic on the shared node, with the same numbers in each partition, and a builder for it.
async fn filled(partitions: i32, numbers: Range<i64>) -> (String, ConsumerBuilder) {
    let cluster = cluster::shared();
    let topic = cluster.topic(partitions);
    fill(cluster, &topic, 0..partitions, numbers).await;
    (topic, builder(cluster))
}

/// Sends each number to each partition, as a value and, in seconds, as a timestamp.
async fn fill(cluster: &Cluster, topic: &str, partitions: Range<i32>, numbers: Range<i64>) {
    let producer = Producer::builder(&cluster.bootstrap()).build().unwrap();
    let mut deliveries = Vec::new();
    for number in numbers {
        let value = number.to_string();
        for index in partitions.clone() {
            let record = Record::to(topic).partition(index).value(&value);
            let record = record.timestamp(time_of(number));
            deliveries.push(producer.send(record).await.unwrap());
        }
    }
    for delivery in deliveries {
        unless_hung(delivery).await.unwrap();
    }
}

/// Recent enough that retention leaves the records alone.
fn time_of(number: i64) -> i64 {
    static START: LazyLock<i64> = LazyLock::new(|| now().0 - 86_400_000);
    *START + number * 1000
}

/// What [`fill`] makes of `numbers`, if the offsets match them.
fn expected(partitions: Range<i32>, numbers: Range<i64>) -> Vec<Read> {
    let of = |index| numbers.clone().map(move |it| (index, it, it.to_string()));
    partitions.flat_map(of).collect()
}

fn reads(event: &Event) -> Vec<Read> {
    let Event::Records(records) = event else {
        return Vec::new();
    };
    let reads = records.iter().map(|record| {
        let value = String::from_utf8_lossy(record.value().unwrap_or_default());
        (record.partition(), record.offset(), value.into_owned())
    });
    reads.collect()
}

async fn poll(consumer: &Consumer) -> Event {
    unless_hung(consumer.poll()).await.unwrap()
}

/// Polls until it has at least `count` records, and groups them by partition.
async fn read(consumer: &Consumer, count: usize) -> Vec<Read> {
    let mut all = Vec::new();
    while all.len() < count {
        all.extend(reads(&poll(consumer).await));
    }
    all.sort_by_key(|read| read.0);
    all
}

/// Every value of a topic, partition by partition.
async fn read_to_end(builder: ConsumerBuilder, topic: &str) -> Vec<String> {
    texts(read_with(builder, topic, 0).await)
}
