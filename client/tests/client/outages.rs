//! A producer whose brokers die or hang.

use std::time::Duration;

use futures::future::try_join_all;
use skidway_client::{ErrorKind, Producer, Record};
use skidway_test_kit::Node;
use skidway_test_kit::client::Topic;
use skidway_test_kit::system::Signal;

use crate::cluster::{Cluster, is_skidway};
use crate::reading::{numbers, read_texts};
use crate::{AWAITED_TIMEOUT, HANG_TIMEOUT, unless_hung};

#[tokio::test]
async fn losing_the_leader_loses_repeats_and_reorders_nothing() {
    fail_over(Node::kill).await;
}

#[tokio::test]
async fn a_hung_leader_is_left_before_its_requests_time_out() {
    // Kafka's other brokers wait for a hung one as well, which would make the test too slow.
    if is_skidway() {
        fail_over(Node::freeze).await;
    }
}

async fn fail_over(fail: impl FnOnce(&mut Node)) {
    let mut cluster = Cluster::start(3, &[]);
    let (topic, values) = (cluster.topic(1), numbers(6000));
    let routes = cluster.admin().routes(&Topic::new(&topic, 1, 3)).unwrap();
    let builder = Producer::builder(&cluster.bootstrap()).batch_size(500);
    let producer =
        builder.request_timeout(10 * HANG_TIMEOUT).delivery_timeout(HANG_TIMEOUT).build().unwrap();
    let send = |value| producer.try_send(Record::to(&topic).value(value)).unwrap();
    let deliveries = Vec::from_iter(values.iter().map(send));

    unless_hung(deliveries[1000].clone()).await.unwrap();
    fail(cluster.node(routes.partitions[&0].leader));
    let receipts = unless_hung(try_join_all(deliveries)).await.unwrap();
    assert!(receipts.iter().zip(0..).all(|(it, offset)| it.offset == Some(offset)));
    assert_eq!(read_texts(&cluster, &topic, values.len()).await, values);
}

#[tokio::test]
async fn a_hung_broker_hangs_no_call_and_the_producer_goes_on_afterwards() {
    let mut cluster = Cluster::start(1, &[]);
    let topic = cluster.topic(1);
    let record = |value| Record::to(&topic).value(value);
    let builder = Producer::builder(&cluster.bootstrap());
    let short_timeout = builder.clone().delivery_timeout(AWAITED_TIMEOUT).build().unwrap();
    let long_timeout = builder.delivery_timeout(10 * HANG_TIMEOUT).build().unwrap();
    let send = |value| short_timeout.try_send(record(value)).unwrap();
    unless_hung(send("before")).await.unwrap();

    cluster.node(1).freeze();
    let error = unless_hung(send("in doubt")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::TimedOut && error.is_retriable(), "{error:?}");
    assert_eq!(short_timeout.flush().await.unwrap_err().kind(), ErrorKind::TimedOut);
    let abandoned = long_timeout.try_send(record("abandoned")).unwrap();
    let error =
        unless_hung(long_timeout.close_within(Duration::from_millis(50))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Closed);
    assert_eq!(abandoned.await.unwrap_err().kind(), ErrorKind::Closed);

    cluster.node(1).signal(Signal::Continue);
    unless_hung(send("after")).await.unwrap();
    let mut stored = read_texts(&cluster, &topic, 2).await;
    stored.retain(|value| value != "in doubt");
    assert_eq!(stored, ["before", "after"]);
}
