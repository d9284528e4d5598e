//! What a coordinator tells an operator of its groups.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::BufMut;
use skidway_protocol::ResponseError::{GroupAuthorizationFailed, GroupIdNotFound, NotCoordinator};
use skidway_protocol::messages::create_acls_request::AclCreation;
use skidway_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use skidway_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use skidway_protocol::messages::{
    CreateAclsRequest, FindCoordinatorRequest, GroupId, JoinGroupRequest, SyncGroupRequest,
};
use skidway_report::groups::{GroupQuery, GroupReport, GroupsQuery};
use skidway_report::{Query, ReportError};
use skidway_security::Principal;
use skidway_security::acl::{Caller, Operation, ResourceType};
use skidway_simulator::{
    Acks, ClientError, Cluster, NewTopic, NodeId, NodeSpec, TopicPartition, commit_request,
};

use crate::{MINUTE, ONE, ORDERS, orders, trio_with};

fn with_one_coordinator(spec: NodeSpec) -> NodeSpec {
    spec.set("offsets.topic.num.partitions", 1).set("group.initial.rebalance.delay.ms", 0)
}

fn coordinator(cluster: &Cluster) -> NodeId {
    let find = FindCoordinatorRequest::default().with_key("shop".into());
    NodeId(cluster.call(ONE, 3, &find).unwrap().node_id.0)
}

/// Commits offset 0 in `count` partitions, from the one given on.
fn commit(cluster: &Cluster, group: &str, first: TopicPartition<'_>, count: i32) {
    let mut request = commit_request(group.to_owned().into(), first, 0);
    let at = |index| request.topics[0].partitions[0].clone().with_partition_index(index);
    request.topics[0].partitions = (first.1..first.1 + count).map(at).collect();
    let attempt = || {
        let reply = cluster.call(coordinator(cluster), 9, &request)?;
        ClientError::check(reply.topics[0].partitions[0].error_code, None)
    };
    cluster.eventually(attempt).unwrap();
}

fn produce(cluster: &Cluster, partition: TopicPartition<'_>, count: usize) {
    for _ in 0..count {
        cluster.eventually(|| cluster.produce(partition, "x", Acks::All)).unwrap();
    }
}

fn ask<Q: Query>(
    cluster: &Cluster,
    node: NodeId,
    user: Option<&str>,
    query: Q,
) -> Result<Q::Report, ReportError> {
    let caller = |name| Caller { principal: Principal::user(name), ip: Ipv4Addr::LOCALHOST.into() };
    cluster.block_on(cluster.node(node).handle().unwrap().report(node, user.map(caller), query))
}

fn group(id: &str) -> GroupQuery {
    GroupQuery { id: id.into() }
}

fn lags(report: &GroupReport) -> Vec<(i32, Option<u64>)> {
    report.partitions.iter().map(|it| (it.partition, it.lag)).collect()
}

/// Three partitions, each on a node of its own, where "shop" lags by 1, 2 and 3.
fn spread_out() -> (Cluster, NodeId) {
    let topic = orders().partitions(3).replicas(1);
    let cluster =
        trio_with(with_one_coordinator, topic.config("message.timestamp.type", "LogAppendTime"));
    commit(&cluster, "shop", ORDERS, 3);
    (0..3).for_each(|index| produce(&cluster, (ORDERS.0, index), 1 + index as usize));
    let coordinator = coordinator(&cluster);
    (cluster, coordinator)
}

#[test]
fn a_group_has_a_history_before_anyone_asks_and_ages_from_leaders_on_every_node() {
    let (cluster, coordinator) = spread_out();
    cluster.run_for(MINUTE + Duration::from_secs(10));
    produce(&cluster, ORDERS, 4);
    let report = ask(&cluster, coordinator, None, group("shop")).unwrap();
    assert_eq!(lags(&report), [(0, Some(5)), (2, Some(3)), (1, Some(2))]);
    assert_eq!(Vec::from_iter(report.lag_history.iter().map(|&(_, lag)| lag)), [6, 6, 10]);
    for partition in &report.partitions {
        assert!((70_000..75_000).contains(&partition.behind_ms.unwrap()), "{partition:?}");
    }
    let code = |node, id| ask(&cluster, node, None, group(id)).unwrap_err().code;
    assert_eq!(code(coordinator, "other"), GroupIdNotFound.code());
    assert_eq!(code(cluster.others(coordinator)[0], "shop"), NotCoordinator.code());
}

#[test]
fn a_leader_that_does_not_answer_leaves_a_gap_in_the_history_and_not_a_fall() {
    let (mut cluster, coordinator) = spread_out();
    let lost = cluster.others(coordinator)[0];
    let index = (0..3).find(|&index| cluster.leader_of((ORDERS.0, index)) == lost).unwrap();
    cluster.crash(lost);
    cluster.run_for(Duration::from_secs(40));
    let report = ask(&cluster, coordinator, None, group("shop")).unwrap();
    assert_eq!((report.summary.lag, report.summary.unseen), (5 - index as u64, 1));
    assert_eq!(lags(&report)[2], (index, None));
    assert_eq!(report.lag_history, []);
}

#[test]
fn a_large_group_shows_the_partitions_that_lag_most_and_counts_all() {
    let node = with_one_coordinator(NodeSpec::alone(1));
    let cluster = Cluster::with_nodes([node], 7).with_topic(orders().partitions(1100));
    commit(&cluster, "shop", ORDERS, 1100);
    commit(&cluster, "small", ORDERS, 1);
    for (index, count) in [(0, 1), (1024, 2), (1099, 3)] {
        produce(&cluster, (ORDERS.0, index), count);
    }
    let report = ask(&cluster, ONE, None, group("shop")).unwrap();
    assert_eq!(lags(&report)[..4], [(1099, Some(3)), (1024, Some(2)), (0, Some(1)), (1, Some(0))]);
    assert_eq!((report.partitions.len(), report.omitted_partitions), (1000, 100));

    let list = ask(&cluster, ONE, None, GroupsQuery { limit: 1, ..<_>::default() }).unwrap();
    assert_eq!((list.groups, list.omitted), (vec![report.summary], 1));
    let small = GroupsQuery { filter: "mal".into(), topic: Some(ORDERS.0.into()), limit: 9 };
    assert_eq!(ask(&cluster, ONE, None, small).unwrap().groups[0].lag, 1);
}

#[test]
fn of_too_many_groups_those_that_lag_or_are_watched_keep_a_history() {
    let node = with_one_coordinator(NodeSpec::alone(1).shards(10));
    let cluster = Cluster::with_nodes([node], 7).with_topic(orders().partitions(2));
    produce(&cluster, (ORDERS.0, 1), 1);
    (0..100).for_each(|number| commit(&cluster, &format!("idle-{number:02}"), ORDERS, 1));
    commit(&cluster, "lagging", ORDERS, 2);
    commit(&cluster, "watched", ORDERS, 1);
    let samples = |id| ask(&cluster, ONE, None, group(id)).unwrap().lag_history.len();
    for _ in 0..8 {
        samples("watched");
        cluster.run_for(Duration::from_secs(5));
    }
    // Asking adds one sample.
    assert_eq!(["lagging", "idle-97", "idle-98"].map(samples), [2, 2, 1]);
    assert!(samples("watched") >= 9);
}

/// One classic member of "shop" joins, and assigns itself partition 0 of each of `topics`.
fn join(cluster: &Cluster, topics: &[&str], reason: &'static str) {
    let id = GroupId("shop".into());
    let join = JoinGroupRequest::default()
        .with_group_id(id.clone())
        .with_group_instance_id(Some("pod".into()))
        .with_session_timeout_ms(60_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())])
        .with_reason(Some(reason.into()));
    let joined = cluster.call(ONE, 9, &join).unwrap();
    let mut assignment = vec![0, 0, 0, 0, 0, topics.len() as u8];
    for name in topics {
        assignment.put_i16(name.len() as i16);
        assignment.put_slice(name.as_bytes());
        assignment.put_slice(&[0, 0, 0, 1, 0, 0, 0, 0]);
    }
    let own = SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone());
    let sync = SyncGroupRequest::default()
        .with_group_id(id)
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id)
        .with_assignments(vec![own.with_assignment(assignment.into())]);
    assert_eq!(cluster.call(ONE, 3, &sync).unwrap().error_code, 0);
}

#[test]
fn a_user_learns_nothing_of_the_groups_and_topics_that_it_may_not_describe() {
    let node = with_one_coordinator(NodeSpec::alone(1))
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("allow.everyone.if.no.acl.found", true);
    let cluster =
        Cluster::with_nodes([node], 7).with_topic(orders()).with_topic(NewTopic::named("secret"));
    for (partition, count) in [(ORDERS, 1), (("secret", 0), 2)] {
        produce(&cluster, partition, count);
        commit(&cluster, "shop", partition, 1);
    }
    commit(&cluster, "private", ORDERS, 1);
    join(&cluster, &[ORDERS.0, "secret", "missing"], "topic secret is new");
    let for_admin = |(kind, name): (ResourceType, &'static str)| {
        let (literal, allow) = (3, 3);
        AclCreation::default()
            .with_resource_type(kind as i8)
            .with_resource_name(name.into())
            .with_resource_pattern_type(literal)
            .with_principal("User:admin".into())
            .with_host("*".into())
            .with_operation(Operation::Describe as i8)
            .with_permission_type(allow)
    };
    let acls = [(ResourceType::Topic, "secret"), (ResourceType::Group, "private")].map(for_admin);
    let created = cluster.call(ONE, 3, &CreateAclsRequest::default().with_creations(acls.into()));
    assert!(created.unwrap().results.iter().all(|it| it.error_code == 0));

    let all = ask(&cluster, ONE, Some("admin"), group("shop")).unwrap();
    assert_eq!((all.members[0].partitions, all.members[0].lag, all.lag_history.len()), (2, 3, 1));
    assert_eq!(all.partitions[0].member.as_ref(), Some(&all.members[0].id));
    assert!(all.last_rebalance.unwrap().cause.ends_with("its reason: \"topic secret is new\""));

    let some = ask(&cluster, ONE, Some("guest"), group("shop")).unwrap();
    assert_eq!((some.members[0].partitions, some.summary.lag, some.lag_history.len()), (1, 1, 0));
    assert!(!format!("{some:?}").contains("secret"), "{some:?}");
    let refusal = ask(&cluster, ONE, Some("guest"), group("private")).unwrap_err();
    assert_eq!(refusal.code, GroupAuthorizationFailed.code());
    let list = |topic: &str| {
        let query = GroupsQuery { topic: Some(topic.into()), limit: 9, ..<_>::default() };
        let list = ask(&cluster, ONE, Some("guest"), query).unwrap();
        (list.groups, list.omitted)
    };
    assert_eq!((list(ORDERS.0), list("secret")), ((vec![some.summary], 0), (vec![], 0)));
}
