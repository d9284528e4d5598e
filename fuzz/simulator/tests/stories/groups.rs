//! What a group's coordinator promises, at the edges.

use std::time::Duration;

use skidway_protocol::ResponseError::{self, *};
use skidway_protocol::messages::alter_configs_request::AlterConfigsResource;
use skidway_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use skidway_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use skidway_protocol::messages::{
    AlterConfigsRequest, DeleteTopicsRequest, DescribeGroupsRequest, FindCoordinatorRequest,
    GroupId, JoinGroupRequest, OffsetFetchRequest, SyncGroupRequest, TopicName,
};
use skidway_simulator::{ClientError, Cluster, NodeId, NodeSpec, commit_request};

use crate::deposed::depose;
use crate::{ORDERS, orders, trio_with};

const LOG: (&str, i32) = ("__consumer_offsets", 0);

/// Three nodes, and a group that has committed offset 1 at the node returned.
fn cluster(settings: &[(&str, &str)]) -> (Cluster, NodeId) {
    let node = |spec: NodeSpec| {
        let spec = spec.set("offsets.topic.num.partitions", 1);
        settings.iter().fold(spec, |spec, (name, value)| spec.set(name, value))
    };
    let cluster = trio_with(node, orders());
    let find = FindCoordinatorRequest::default().with_key("shop".into());
    let coordinator = NodeId(cluster.call(NodeId(1), 3, &find).unwrap().node_id.0);
    cluster.eventually(|| commit(&cluster, coordinator, 1)).unwrap();
    (cluster, coordinator)
}

fn commit(cluster: &Cluster, node: NodeId, offset: i64) -> Result<(), Option<ResponseError>> {
    let request = commit_request("shop".into(), ORDERS, offset);
    let reply = cluster.call(node, 9, &request).or(Err(None))?;
    ClientError::check(reply.topics[0].partitions[0].error_code, None).map_err(|it| it.code())
}

fn fetch(cluster: &Cluster, node: NodeId) -> Result<Option<i64>, Option<ResponseError>> {
    let request = OffsetFetchRequest::default().with_group_id(GroupId("shop".into()));
    let reply = cluster.call(node, 7, &request.with_topics(None)).or(Err(None))?;
    ClientError::check(reply.error_code, None).map_err(|it| it.code())?;
    Ok(reply.topics.first().map(|it| it.partitions[0].committed_offset))
}

fn stored(cluster: &Cluster) -> Option<i64> {
    cluster.eventually(|| fetch(cluster, cluster.leader_of(LOG))).unwrap()
}

#[test]
fn a_deposed_coordinator_does_not_give_an_offset_that_its_successor_has_replaced() {
    let (cluster, old) = cluster(&[]);
    depose(&cluster, old);
    cluster.eventually(|| commit(&cluster, cluster.leader_of(LOG), 2)).unwrap();
    cluster.machine(old).resume();
    assert_eq!(fetch(&cluster, old), Err(Some(NotCoordinator)));
    assert_eq!(stored(&cluster), Some(2));
}

#[test]
fn the_groups_of_one_offset_fetch_share_their_round_trips() {
    let (cluster, coordinator) = cluster(&[]);
    let time_to_fetch = |count: usize| {
        let names = Vec::from_iter((0..count).map(|it| GroupId(format!("group-{it}").into())));
        let ask = |name: &GroupId| OffsetFetchRequestGroup::default().with_group_id(name.clone());
        let request = OffsetFetchRequest::default().with_groups(names.iter().map(ask).collect());
        let start = cluster.sim().elapsed();
        let groups = cluster.call(coordinator, 8, &request).unwrap().groups;
        assert!(groups.iter().all(|it| it.error_code == 0));
        assert!(groups.iter().map(|it| &it.group_id).eq(&names));
        cluster.sim().elapsed() - start
    };
    let (one, many) = (time_to_fetch(1), time_to_fetch(2000));
    assert!(many < 50 * one, "{many:?} against {one:?}");
}

#[test]
fn a_commit_survives_power_loss_on_every_node_even_where_topics_cache_writes() {
    let (mut cluster, coordinator) = cluster(&[("log.write.caching", "true")]);
    commit(&cluster, coordinator, 2).unwrap();
    let all = cluster.ids();
    crate::durability::cut_power(&mut cluster, &all);
    assert_eq!(stored(&cluster), Some(2));
}

#[test]
fn offsets_have_three_replicas_whatever_the_default_for_topics() {
    let (cluster, _) = cluster(&[("default.replication.factor", "1")]);
    assert_eq!(cluster.partition(LOG).replicas.len(), 3);
}

#[test]
fn a_coordinator_that_is_cut_off_neither_acknowledges_nor_shows_a_commit() {
    let (cluster, old) = cluster(&[("offsets.commit.timeout.ms", "200")]);
    cluster.isolate(old);
    assert_eq!(commit(&cluster, old, 2), Err(Some(CoordinatorNotAvailable)));
    assert_eq!(fetch(&cluster, old), Err(Some(NotCoordinator)));
    cluster.run_for(Duration::from_secs(5));
    cluster.heal();
    cluster.settle();
    assert_eq!(stored(&cluster), Some(1));
}

#[test]
fn a_coordinator_that_is_confirmed_shows_no_commit_before_it_is_flushed() {
    let (cluster, coordinator) = cluster(&[("offsets.commit.timeout.ms", "200")]);
    cluster.machine(coordinator).disk().stall(Duration::from_secs(1));
    assert_eq!(commit(&cluster, coordinator, 2), Err(Some(CoordinatorNotAvailable)));
    assert_eq!(fetch(&cluster, coordinator), Err(Some(CoordinatorNotAvailable)));
    assert_eq!(stored(&cluster), Some(2));
}

#[test]
fn a_node_that_does_not_coordinate_says_so() {
    let (cluster, coordinator) = cluster(&[]);
    let other = NodeId(coordinator.0 % 3 + 1);
    assert_eq!(commit(&cluster, other, 2), Err(Some(NotCoordinator)));
    assert_eq!(fetch(&cluster, other), Err(Some(NotCoordinator)));
}

#[test]
fn the_log_is_compacted_and_the_next_coordinator_has_the_last_commit() {
    let (mut cluster, coordinator) = cluster(&[("internal.log.segment.bytes", "2000")]);
    (2..=200).for_each(|offset| commit(&cluster, coordinator, offset).unwrap());
    cluster.run_for(Duration::from_secs(40));
    assert!(cluster.counts().get("compactions") >= 3);
    cluster.crash(coordinator);
    cluster.settle();
    assert_eq!(stored(&cluster), Some(200));
}

#[test]
fn a_topics_offsets_go_with_it() {
    let (cluster, coordinator) = cluster(&[]);
    let delete = DeleteTopicsRequest::default().with_topic_names(vec![TopicName("orders".into())]);
    cluster.call(coordinator, 5, &delete).unwrap();
    cluster.create_topic(orders()).unwrap();
    assert_eq!(stored(&cluster), None);
}

#[test]
fn the_largest_group_is_replicated_and_loaded() {
    let (mut cluster, coordinator) = cluster(&[("group.memory", "32MiB")]);
    let (group, size) = (GroupId("large".into()), (8 << 20) - 1000);
    let protocol = JoinGroupRequestProtocol::default().with_metadata(vec![7; size].into());
    let join = JoinGroupRequest::default()
        .with_group_id(group.clone())
        .with_session_timeout_ms(60_000)
        .with_protocol_type("bulky".into())
        .with_protocols(vec![protocol]);
    let member = cluster.call(coordinator, 0, &join).unwrap().member_id;
    let sync = SyncGroupRequest::default().with_group_id(group.clone());
    let sync = sync.with_member_id(member).with_generation_id(1);
    assert_eq!(cluster.call(coordinator, 0, &sync).unwrap().error_code, 0);

    cluster.crash(coordinator);
    cluster.settle();
    assert_eq!(stored(&cluster), Some(1));
    let describe = DescribeGroupsRequest::default().with_groups(vec![group]);
    let described = cluster.call(cluster.leader_of(LOG), 0, &describe).unwrap();
    assert_eq!(described.groups[0].members[0].member_metadata.len(), size);
}

#[test]
fn retention_never_takes_offsets_even_if_their_topics_config_is_reset() {
    let settings = [("log.retention.ms", "100"), ("log.retention.check.interval.ms", "100")];
    let (mut cluster, coordinator) = cluster(&settings);
    let topic = AlterConfigsResource::default().with_resource_type(2);
    let reset =
        AlterConfigsRequest::default().with_resources(vec![topic.with_resource_name(LOG.0.into())]);
    assert_eq!(cluster.call(coordinator, 2, &reset).unwrap().responses[0].error_code, 0);
    cluster.run_for(Duration::from_secs(5));
    cluster.crash(coordinator);
    cluster.settle();
    assert_eq!(stored(&cluster), Some(1));
}
