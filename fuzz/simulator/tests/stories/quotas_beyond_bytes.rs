//! Clients that send too many requests, create too many partitions, or connect too often.

use std::time::Duration;

use skidway_protocol::ApiRequest;
use skidway_protocol::ResponseError::{ThrottlingQuotaExceeded, TopicAlreadyExists};
use skidway_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::{
    ApiVersionsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
    IncrementalAlterConfigsRequest, ListGroupsRequest, MetadataRequest,
};
use skidway_simulator::{Cluster, NodeId, topic_name};

use crate::quotas::{APP, set};
use crate::raw_client::{RawClient, fetch, produce};
use crate::{ONE, with_orders};

const TIME: &str = "request_percentage";
const MUTATIONS: &str = "controller_mutation_rate";
const CONNECTIONS: &str = "connection_creation_rate";

/// Work takes no time in a simulation, so a request counts only its fixed 2 µs.
const TEN_REQUESTS_A_SECOND: f64 = 0.002;

/// The whole seconds that `work` takes.
fn seconds<T>(cluster: &Cluster, work: impl FnOnce() -> T) -> u64 {
    let (host, start) = (cluster.client().host(), cluster.client().host().now());
    work();
    (host.now() - start).as_secs_f64().round() as u64
}

/// Sends `request` 200 times without heeding a throttle time.
fn seconds_to_hammer<R: ApiRequest>(cluster: &Cluster, id: &str, version: i16, request: &R) -> u64 {
    let mut client = RawClient::connect(cluster, ONE, id);
    seconds(cluster, || {
        (0..200).for_each(|_| drop(cluster.block_on(client.call(version, request)).unwrap()))
    })
}

#[test]
fn a_client_that_hammers_is_slowed_to_its_share_of_time_and_no_other_is() {
    let cluster = with_orders(1);
    set(&cluster, ONE, ("client-id", None), TIME, Some(TEN_REQUESTS_A_SECOND));
    set(&cluster, ONE, APP, TIME, Some(50.0));
    let metadata = MetadataRequest::default();
    // The first ten seconds of the quota are a free burst.
    assert_eq!(seconds_to_hammer(&cluster, "asks", 12, &metadata), 10);
    assert_eq!(seconds_to_hammer(&cluster, "writes", 9, &produce(10)), 10);
    assert_eq!(seconds_to_hammer(&cluster, "reads", 12, &fetch(0)), 10);
    assert_eq!(seconds_to_hammer(&cluster, "app", 12, &metadata), 0);
    assert!(cluster.counts().get("throttled_milliseconds") > 25_000);
}

#[test]
fn each_reply_names_a_wait_of_one_window_at_most_and_a_produce_without_acks_is_exempt() {
    let cluster = with_orders(1);
    set(&cluster, ONE, APP, TIME, Some(1e-9));
    let mut client = RawClient::connect(&cluster, ONE, "app");
    let unacknowledged = client.frame(9, &produce(10).with_acks(0));
    let took = seconds(&cluster, || {
        cluster.block_on(async {
            for _ in 0..20 {
                client.send(unacknowledged.clone()).await.unwrap();
            }
            let waits = [
                client.call(2, &ApiVersionsRequest::default()).await.unwrap().throttle_time_ms,
                client.call(12, &MetadataRequest::default()).await.unwrap().throttle_time_ms,
                client.call(4, &ListGroupsRequest::default()).await.unwrap().throttle_time_ms,
                client.call(9, &produce(10)).await.unwrap().throttle_time_ms,
                client.call(12, &fetch(0)).await.unwrap().throttle_time_ms,
            ];
            assert_eq!(waits, [1000; 5]);
        })
    });
    assert_eq!(took, 4);
    set(&cluster, ONE, APP, TIME, None);
    assert_eq!(cluster.block_on(client.call(9, &produce(10))).unwrap().throttle_time_ms, 0);
}

#[test]
fn the_time_for_which_a_fetch_waits_does_not_count() {
    let cluster = with_orders(1);
    set(&cluster, ONE, APP, TIME, Some(0.01));
    let mut client = RawClient::connect(&cluster, ONE, "app");
    let poll = || cluster.block_on(client.call(12, &fetch(0))).unwrap().throttle_time_ms;
    assert_eq!(Vec::from_iter(std::iter::repeat_with(poll).take(10)), [0; 10]);
}

fn creation(name: &str, partitions: i32) -> CreateTopicsRequest {
    let topic = CreatableTopic::default().with_name(topic_name(name));
    let topic = topic.with_num_partitions(partitions).with_replication_factor(1);
    CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000)
}

/// Asks as `app` on a new connection. Gives the error code, and the wait in whole seconds.
fn create(
    cluster: &Cluster,
    via: NodeId,
    version: i16,
    request: &CreateTopicsRequest,
) -> (i16, i32) {
    let mut client = RawClient::connect(cluster, via, "app");
    let reply = cluster.block_on(client.call(version, request)).unwrap();
    (reply.topics[0].error_code, (reply.throttle_time_ms + 500) / 1000)
}

#[test]
fn one_bucket_of_mutations_binds_a_client_through_every_broker() {
    let cluster = with_orders(3);
    let refused = ThrottlingQuotaExceeded.code();
    set(&cluster, ONE, APP, MUTATIONS, Some(0.5));
    cluster.settle();
    assert_eq!(create(&cluster, ONE, 7, &creation("tried", 50).with_validate_only(true)), (0, 0));
    assert_eq!(create(&cluster, ONE, 7, &creation("large", 16)), (0, 0));
    for id in cluster.ids() {
        assert_eq!(create(&cluster, id, 7, &creation("next", 1)), (refused, 21));
    }
    assert_eq!(create(&cluster, ONE, 7, &creation("large", 16)), (TopicAlreadyExists.code(), 0));
    assert_eq!(cluster.call(ONE, 7, &creation("others", 1)).unwrap().topics[0].error_code, 0);
    // A client that knows no such error is served, and waits afterwards.
    assert_eq!(create(&cluster, ONE, 5, &creation("old", 5)), (0, 31));

    let connect = || RawClient::connect(&cluster, ONE, "app");
    let grown = CreatePartitionsTopic::default().with_name(topic_name("old")).with_count(6);
    let growth = CreatePartitionsRequest::default().with_topics(vec![grown.with_assignments(None)]);
    assert_eq!(
        cluster.block_on(connect().call(3, &growth)).unwrap().results[0].error_code,
        refused
    );
    let wanted = MetadataRequestTopic::default().with_name(Some(topic_name("implicit")));
    let first_use = MetadataRequest::default().with_topics(Some(vec![wanted]));
    let is_created =
        || cluster.block_on(connect().call(12, &first_use)).unwrap().topics[0].error_code == 0;
    assert!(!is_created());

    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![topic_name("large")]);
    let mut client = connect();
    let mut delete =
        || cluster.block_on(client.call(5, &deletion)).unwrap().responses[0].error_code;
    assert_eq!(delete(), refused);
    assert_eq!(seconds(&cluster, || assert_eq!(delete(), 0)), 31);
    assert_eq!(create(&cluster, ONE, 7, &creation("next", 1)), (refused, 32));
    cluster.sim().run_for(Duration::from_secs(33));
    assert!(is_created());
}

/// Whether a new connection from `machine` is served.
fn is_served(cluster: &Cluster, machine: &str) -> bool {
    let mut client = RawClient::connect_from(cluster, machine, ONE, "app");
    cluster.block_on(client.call(2, &ApiVersionsRequest::default())).is_some()
}

#[test]
fn an_address_that_connects_too_often_is_held_and_closed_while_others_get_in() {
    let cluster = with_orders(1);
    set(&cluster, ONE, ("ip", None), CONNECTIONS, Some(1.0));
    assert!((0..10).all(|_| is_served(&cluster, "eager")));
    assert!(is_served(&cluster, "calm"));
    assert_eq!(seconds(&cluster, || assert!(!is_served(&cluster, "eager"))), 1);
    assert!(is_served(&cluster, "eager"));
    assert_eq!(cluster.counts().get("throttled_connections"), 1);
    set(&cluster, ONE, ("ip", None), CONNECTIONS, None);
    assert!((0..30).all(|_| is_served(&cluster, "eager")));
}

fn set_for_all_brokers(cluster: &Cluster, name: &'static str, value: &'static str) {
    let config = AlterableConfig::default().with_name(name.into()).with_value(Some(value.into()));
    let brokers = AlterConfigsResource::default().with_resource_type(4).with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![brokers]);
    let reply = cluster.call(ONE, 1, &request).unwrap();
    assert_eq!(reply.responses[0].error_code, 0, "{reply:?}");
}

#[test]
fn connections_beyond_a_brokers_rate_wait_but_those_between_nodes_do_not() {
    let mut cluster = with_orders(3);
    let connect = |cluster: &Cluster, count| {
        seconds(cluster, || assert!((0..count).all(|_| is_served(cluster, "eager"))))
    };
    set_for_all_brokers(&cluster, "max.connection.creation.rate", "5");
    assert_eq!(connect(&cluster, 100), 10);
    set_for_all_brokers(&cluster, "max.connection.creation.rate", "1000");
    set_for_all_brokers(&cluster, "listener.name.plaintext.max.connection.creation.rate", "0");
    assert_eq!(connect(&cluster, 5), 5);

    let delayed = cluster.counts().get("throttled_connections");
    cluster.restart(NodeId(2));
    cluster.sim().run_for(Duration::from_secs(20));
    assert_eq!(cluster.counts().get("throttled_connections"), delayed);
    cluster.settle();
}
