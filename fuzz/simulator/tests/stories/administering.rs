//! The admin APIs, asked of brokers that must forward them.

use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use skidway_protocol::messages::describe_configs_request::DescribeConfigsResource;
use skidway_protocol::messages::describe_topic_partitions_request::Cursor;
use skidway_protocol::messages::*;
use skidway_simulator::{Acks, Cluster, NewTopic, NodeId, NodeSpec, topic_name};

use crate::auto_creation::metadata_request;
use crate::{ORDERS, orders};

/// A resource of the config APIs: its type, and its name.
type Resource = (i8, &'static str);
pub(crate) const TOPIC: Resource = (2, ORDERS.0);

/// Three brokers with the topic `orders`, and a controller apart from them.
fn cluster() -> Cluster {
    crate::with_controllers(&[9], orders())
}

/// The configs that are set on `orders`, as `name=value`.
fn own_configs(cluster: &Cluster, via: NodeId) -> Vec<String> {
    let orders = DescribeConfigsResource::default()
        .with_resource_type(TOPIC.0)
        .with_resource_name(TOPIC.1.into());
    let request = DescribeConfigsRequest::default().with_resources(vec![orders]);
    let configs = cluster.call(via, 4, &request).unwrap().results.remove(0).configs;
    let own = configs.into_iter().filter(|config| config.config_source == 1);
    own.map(|it| format!("{}={}", it.name, it.value.unwrap())).collect()
}

/// An IncrementalAlterConfigs request. An operation is its code, a config's name and a value.
pub(crate) fn alter_request(
    (kind, name): Resource,
    operations: &[(i8, &str, &str)],
) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let config = |&(operation, name, value): &(i8, &str, &str)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(name.to_owned().into())
            .with_value(Some(value.to_owned().into()))
    };
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_configs(operations.iter().map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

#[test]
fn a_config_change_is_whole_or_nothing_and_shows_at_once_where_it_was_asked() {
    let (cluster, via) = (cluster(), NodeId(2));
    let (set, append) = ((0, "retention.ms", "5"), (2, "cleanup.policy", "compact"));
    let alter = |operations: &[_], trial| {
        let request = alter_request(TOPIC, operations).with_validate_only(trial);
        cluster.call(via, 1, &request).unwrap().responses[0].error_code
    };
    let refused = alter(&[set, (0, "segment.ms", "soon")], false);
    assert_eq!(refused, ResponseError::InvalidConfig.code());
    assert_eq!(alter(&[set], true), 0);
    assert_eq!(own_configs(&cluster, via), [""; 0]);
    assert_eq!(alter(&[set, append], false), 0);
    let expected = ["cleanup.policy=delete,compact", "retention.ms=5"];
    assert_eq!(own_configs(&cluster, via), expected);
}

#[test]
fn asking_about_a_topic_creates_it_unless_it_is_internal_or_the_client_declines() {
    let cluster = cluster();
    let exists = |name: &str, create| {
        let request = metadata_request(name).with_allow_auto_topic_creation(create);
        let ask = || cluster.call(NodeId(3), 12, &request).unwrap().topics[0].error_code;
        let first = ask();
        assert!([0, ResponseError::UnknownTopicOrPartition.code()].contains(&first));
        assert_eq!(ask(), first);
        first == 0
    };
    assert!(!exists("refunds", false));
    assert!(!exists("__consumer_offsets", true));
    assert!(exists("refunds", true));
}

#[test]
fn pages_of_any_size_list_every_partition_once() {
    let cluster = cluster();
    cluster.create_topic(NewTopic::named("refunds").partitions(3)).unwrap();
    for limit in 1..=5 {
        let (mut seen, mut request) = (Vec::new(), DescribeTopicPartitionsRequest::default());
        request.response_partition_limit = limit;
        loop {
            let page = cluster.call(NodeId(1), 0, &request).unwrap();
            let partitions = page.topics.iter().flat_map(|topic| &topic.partitions);
            assert!(partitions.clone().count() <= limit as usize);
            seen.extend(partitions.map(|partition| partition.partition_index));
            let Some(next) = page.next_cursor else { break };
            let cursor = Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
        }
        assert_eq!(seen, [0, 0, 1, 2]);
    }
}

#[test]
fn a_partition_moves_with_its_records_and_leaves_nothing_behind() {
    let cluster = cluster();
    let offset = cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    for target in 1..=3 {
        let partition = ReassignablePartition::default().with_replicas(Some(vec![target.into()]));
        let orders = ReassignableTopic::default()
            .with_name(topic_name("orders"))
            .with_partitions(vec![partition]);
        let request = AlterPartitionReassignmentsRequest::default().with_topics(vec![orders]);
        let response = cluster.call(NodeId(1), 1, &request).unwrap();
        assert_eq!(response.responses[0].partitions[0].error_code, 0);
        cluster.run_for(Duration::from_secs(3));
        assert_eq!(cluster.read(ORDERS, offset), "paid");
        let holds = |&node: &i32| {
            let all = DescribeLogDirsRequest::default().with_topics(None);
            !cluster.call(NodeId(node), 4, &all).unwrap().results[0].topics.is_empty()
        };
        assert_eq!(Vec::from_iter((1..=3).filter(holds)), [target]);
    }
}

#[test]
fn every_version_of_describe_quorum_names_the_voter_and_the_observers() {
    use describe_quorum_request::{PartitionData, TopicData};
    let cluster = cluster();
    let log = TopicData::default()
        .with_topic_name(topic_name("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![log]);
    for version in 0..=2 {
        let response = cluster.call(NodeId(1), version, &request).unwrap();
        let quorum = &response.topics[0].partitions[0];
        let sizes = (quorum.current_voters.len(), quorum.observers.len());
        assert_eq!((quorum.leader_id.0, sizes), (9, (1, 3)));
    }
}

#[test]
fn an_operator_can_turn_off_auto_creation_and_deletion() {
    let node = NodeSpec::alone(1)
        .set("auto.create.topics.enable", false)
        .set("delete.topic.enable", false);
    let (cluster, only) = (Cluster::with_nodes([node], 7), NodeId(1));
    let id = cluster.create_topic(orders()).unwrap();

    cluster.call(only, 12, &metadata_request("other")).unwrap();
    let deleted = cluster.block_on(cluster.client().delete_topic(only, id));
    assert_eq!(deleted.unwrap_err().code(), Some(ResponseError::TopicDeletionDisabled));

    cluster.run_for(Duration::from_secs(1));
    let topics = cluster.settled().unwrap().topics;
    assert_eq!(Vec::from_iter(topics.keys()), ["orders"]);
}
