//! Topics that come about because a client asks for their metadata.

use std::time::Duration;

use skidway_client::Consumer;
use skidway_client::consumer::{Event, GroupProtocol};
use skidway_protocol::ResponseError::{InvalidConfig, PolicyViolation, UnknownTopicOrPartition};
use skidway_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::metadata_response::MetadataResponseTopic;
use skidway_protocol::messages::{CreateTopicsRequest, MetadataRequest};
use skidway_simulator::{Cluster, NewTopic, NodeId, NodeSpec, Program, topic_name};

pub(crate) fn metadata_request(topic: &str) -> MetadataRequest {
    let topic = MetadataRequestTopic::default().with_name(Some(topic_name(topic)));
    MetadataRequest::default().with_topics(Some(vec![topic]))
}

fn ask(cluster: &Cluster, via: NodeId, topic: &str) -> MetadataResponseTopic {
    cluster.call(via, 12, &metadata_request(topic)).unwrap().topics.remove(0)
}

fn assert_stays_unknown(cluster: &Cluster, topic: &str) {
    for via in cluster.running_brokers() {
        let answer = ask(cluster, via, topic);
        assert_eq!(answer.error_code, UnknownTopicOrPartition.code(), "{topic} at {via}");
    }
}

fn plain(topic: &str, partitions: i32) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(topic_name(topic))
        .with_num_partitions(partitions)
        .with_replication_factor(-1)
}

fn tiered(topic: &str) -> CreateTopicsRequest {
    let config = CreatableTopicConfig::default()
        .with_name("remote.storage.enable".into())
        .with_value(Some("true".into()));
    CreateTopicsRequest::default().with_topics(vec![plain(topic, 1).with_configs(vec![config])])
}

fn create(cluster: &Cluster, request: &CreateTopicsRequest) -> i16 {
    cluster.call(NodeId(1), 7, request).unwrap().topics[0].error_code
}

#[test]
fn the_request_that_creates_a_topic_is_answered_with_it() {
    let cluster = Cluster::with_brokers(3, 7);
    for via in cluster.ids() {
        let answer = ask(&cluster, via, &format!("new-{via}"));
        assert_eq!((answer.error_code, answer.partitions.len()), (0, 1));
        assert_eq!(answer.partitions[0].error_code, 0);
    }
}

#[test]
fn a_refused_name_is_auto_created_by_no_broker_and_no_later_controller() {
    let mut cluster = Cluster::with_brokers(3, 7);
    assert_eq!(create(&cluster, &tiered("ledger")), InvalidConfig.code());
    assert_stays_unknown(&cluster, "ledger");

    let (controller, _) = cluster.quorum();
    cluster.crash(controller);
    cluster.settle();
    assert_eq!(ask(&cluster, cluster.running_brokers()[0], "other").error_code, 0);
    assert_stays_unknown(&cluster, "ledger");
}

#[test]
fn an_explicit_creation_ends_the_refusal() {
    let (cluster, only) = (Cluster::with_brokers(1, 7), NodeId(1));
    assert_eq!(create(&cluster, &tiered("ledger")), InvalidConfig.code());
    let id = cluster.create_topic(NewTopic::named("ledger")).unwrap();
    cluster.block_on(cluster.client().delete_topic(only, id)).unwrap();
    assert_eq!(ask(&cluster, only, "ledger").error_code, 0);
}

#[test]
fn a_request_that_only_validates_neither_begins_a_refusal_nor_ends_one() {
    let cluster = Cluster::with_brokers(1, 7);
    let trial = tiered("tried").with_validate_only(true);
    assert_eq!(create(&cluster, &trial), InvalidConfig.code());
    assert_eq!(ask(&cluster, NodeId(1), "tried").error_code, 0);

    assert_eq!(create(&cluster, &tiered("ledger")), InvalidConfig.code());
    assert_eq!(create(&cluster, &trial.with_topics(vec![plain("ledger", 1)])), 0);
    assert_stays_unknown(&cluster, "ledger");
}

#[test]
fn every_name_in_a_request_that_is_too_large_counts_as_refused() {
    let cluster = Cluster::with_brokers(1, 7);
    let topics = (0..=10_000).map(|index| plain(&format!("t{index}"), 1));
    let request = CreateTopicsRequest::default().with_topics(topics.collect());
    assert_eq!(create(&cluster, &request), PolicyViolation.code());
    assert_stays_unknown(&cluster, "t0");
    assert_stays_unknown(&cluster, "t10000");
}

#[test]
fn a_member_that_joins_before_its_topic_exists_gets_its_partitions() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let mut node = NodeSpec::alone(1).set("num.partitions", 2);
        node.settings.remove("group.initial.rebalance.delay.ms");
        let cluster = Cluster::with_nodes([node], 7);
        let program = crate::program(&cluster);
        let member = Consumer::builder(&Program::bootstrap(&cluster.ids()))
            .executor(program.executor())
            .group("early")
            .group_protocol(protocol);
        let member = cluster.block_on(member.connect()).unwrap();
        member.subscribe(["late"]).unwrap();
        let early = member.poll_timeout(Duration::from_secs(1));
        assert!(cluster.block_on(early).unwrap().is_none());
        assert_eq!(ask(&cluster, NodeId(1), "late").error_code, 0);

        let assigned = loop {
            let polled = cluster.block_on(member.poll_timeout(Duration::from_secs(30))).unwrap();
            match polled.expect("the member was left with nothing") {
                Event::Assigned(partitions) if !partitions.is_empty() => break partitions,
                _ => {}
            }
        };
        assert_eq!(assigned.len(), 2);
    }
}
