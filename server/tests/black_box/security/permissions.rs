//! ACLs, in every API.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;

use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::*;
use skidway_protocol::{ApiRequest, ResponseError, StrBytes};
use skidway_records::{Producer, ProducerEpoch, ProducerId, Sequence};
use skidway_security::acl::Operation::*;
use skidway_security::acl::ResourceType::{self, Cluster, Group, Topic};
use skidway_test_kit::client::{
    Connection, PRODUCE_VERSION, batch_of, check, fetch_request, produce_request,
};
use skidway_test_kit::samples::{self, Need, Visitor, grant, revoke};
use skidway_test_kit::{Node, eventually, wait_until};

use super::{connect, connect_as, second_listener, set, with_acls, with_listener};

const ALICE: &str = "User:alice";
const ORDERS: &str = "orders";

/// A node that has the topic, a super user's connection, and alice's.
struct AclFixture {
    node: Node,
    admin: Connection,
    alice: Connection,
}

impl AclFixture {
    fn new(settings: &[&str]) -> Self {
        let node = set(with_acls(with_listener(Node::isolated(), "SASL_PLAINTEXT")), settings);
        let small = ["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"];
        let node = set(node, &small).started();
        node.create_topic(1, &[]);
        Self { admin: connect(node.address()), alice: connect_as(&node, "alice"), node }
    }

    /// Leaves alice with exactly these permissions on what is called `name`.
    fn allow(&mut self, name: &str, needs: &[Need]) {
        let revoked = self.admin.call(3, &revoke(ALICE)).unwrap();
        check(revoked.filter_results[0].error_code).unwrap();
        let granted = self.admin.call(3, &grant(ALICE, name, needs)).unwrap();
        assert!(granted.results.iter().all(|it| it.error_code == 0));
    }

    /// Makes a group and a transactional id that have the topic's name.
    fn populate(&mut self) {
        self.node.client().commit(ORDERS, 0, 0);
        let init = InitProducerIdRequest::default().with_transactional_id(Some(text(ORDERS)));
        let init = init.with_transaction_timeout_ms(60_000);
        eventually(|| {
            let find = FindCoordinatorRequest::default().with_key(text(ORDERS));
            self.admin.call(3, &find.with_key_type(1))?;
            check(self.admin.call(4, &init)?.error_code)
        });
    }
}

fn topics_of(connection: &mut Connection) -> Vec<String> {
    let topics = connection.metadata().unwrap().topics.into_iter();
    topics.map(|it| it.name.unwrap().to_string()).collect()
}

fn text<T: From<StrBytes>>(text: &'static str) -> T {
    StrBytes::from(text).into()
}

/// Whether any error code of a reply says that a permission is missing.
fn is_denial(response: &impl Debug) -> bool {
    let text = format!("{response:?}");
    let mut codes = text.split("error_code: ").skip(1).filter_map(|it| it.split([',', ' ']).next());
    codes.any(|code| ["29", "30", "31", "53"].contains(&code))
}

struct PermissionChecker {
    fixture: AclFixture,
    advertised: BTreeMap<i16, RangeInclusive<i16>>,
    visited: BTreeSet<i16>,
}

impl Visitor for PermissionChecker {
    fn visit<R: ApiRequest<Response: Debug>>(
        &mut self,
        needs: &[Need],
        request: &dyn Fn(i16) -> R,
    ) {
        let (fixture, api) = (&mut self.fixture, ApiKey::try_from(R::KEY).unwrap());
        self.visited.insert(R::KEY);
        let advertised = &self.advertised[&R::KEY];
        let versions = R::VERSIONS.min.max(*advertised.start())..=*advertised.end();
        fixture.allow(ORDERS, &[]);
        for version in versions.clone() {
            let mut stranger = connect(second_listener(&fixture.node));
            stranger.send(version, &request(version)).unwrap();
            assert!(stranger.is_closed(), "{api:?} v{version} without a login");

            let response = fixture.alice.call(version, &request(version)).unwrap();
            let has_no_code = api == ApiKey::DescribeLogDirs && version < 3;
            let is_refused = is_denial(&response) || has_no_code;
            assert_eq!(is_refused, !needs.is_empty(), "{api:?} v{version}: {response:?}");
            assert!(!format!("{response:?}").contains("log_dir"));
        }
        // Its later versions are only for Kafka's brokers.
        let version = if api == ApiKey::AddPartitionsToTxn { 3 } else { *versions.end() };
        for missing in (0..needs.len()).map(Some).chain([None]) {
            let held = (0..).zip(needs).filter(|(index, _)| Some(*index) != missing);
            let held = Vec::from_iter(held.map(|(_, &need)| need));
            fixture.allow(ORDERS, &held);
            let response = fixture.alice.call(version, &request(version)).unwrap();
            let is_refused = is_denial(&response);
            assert_eq!(is_refused, missing.is_some(), "{api:?} with {held:?}: {response:?}");
        }
    }
}

#[test]
fn every_advertised_api_refuses_a_client_without_a_login_and_a_user_without_the_permission() {
    let mut fixture = AclFixture::new(&[]);
    fixture.populate();
    let versions = fixture.admin.call(0, &ApiVersionsRequest::default()).unwrap();
    let advertised =
        versions.api_keys.iter().map(|it| (it.api_key, it.min_version..=it.max_version));
    let id = fixture.node.client().metadata().unwrap().topics[0].topic_id;
    let open = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
    let mut walk = PermissionChecker {
        fixture,
        advertised: advertised.collect(),
        visited: open.map(|api| api as i16).into(),
    };
    samples::walk(ORDERS, id, &mut walk);
    let unvisited = walk.advertised.keys().filter(|key| !walk.visited.contains(key));
    let unvisited = Vec::from_iter(unvisited.map(|&key| ApiKey::try_from(key)));
    assert!(unvisited.is_empty(), "add {unvisited:?} to samples.rs");
}

#[test]
fn lists_leave_out_what_a_user_may_not_describe() {
    let mut fixture = AclFixture::new(&[]);
    fixture.populate();
    let listed = |fixture: &mut AclFixture, needs: &[Need]| {
        fixture.allow(ORDERS, needs);
        let alice = &mut fixture.alice;
        let offsets = OffsetFetchRequest::default().with_group_id(text(ORDERS));
        let partitions = DescribeTopicPartitionsRequest::default();
        [
            alice.metadata().unwrap().topics.len(),
            alice.call(0, &MetadataRequest::default()).unwrap().topics.len(),
            alice.call(0, &partitions).unwrap().topics.len(),
            alice.call(7, &offsets.with_topics(None)).unwrap().topics.len(),
            alice.call(5, &ListGroupsRequest::default()).unwrap().groups.len(),
            alice.call(0, &ListTransactionsRequest::default()).unwrap().transaction_states.len(),
        ]
    };
    assert_eq!(listed(&mut fixture, &[]), [0; 6]);
    assert_eq!(listed(&mut fixture, &[(Read, Group)]), [0, 0, 0, 0, 1, 0]);
    let all = [(Read, Group), (Read, Topic), (Write, ResourceType::TransactionalId)];
    assert_eq!(listed(&mut fixture, &all), [1; 6]);
}

#[test]
fn the_controller_gets_only_the_part_of_a_request_that_is_allowed() {
    let mut fixture = AclFixture::new(&[]);
    fixture.allow("mine", &[(Create, Topic), (Delete, Topic)]);
    let topic = |name| CreatableTopic::default().with_name(text(name)).with_num_partitions(1);
    let topics = ["theirs", "mine"].map(|name| topic(name).with_replication_factor(1));
    let request = CreateTopicsRequest::default().with_topics(topics.into());
    let created = fixture.alice.call(7, &request).unwrap().topics;
    let codes =
        created.iter().map(|it| (it.name.as_str(), it.error_code, it.topic_config_error_code));
    assert_eq!(Vec::from_iter(codes), [("mine", 0, 29), ("theirs", 29, 0)]);
    assert_eq!(topics_of(&mut fixture.admin), ["mine", ORDERS]);

    let request = DeleteTopicsRequest::default().with_topic_names(vec![text(ORDERS), text("mine")]);
    fixture.alice.call(5, &request).unwrap();
    assert_eq!(topics_of(&mut fixture.admin), [ORDERS]);
}

#[test]
fn asking_for_a_topic_creates_it_only_with_the_permission_to() {
    let mut fixture = AclFixture::new(&[]);
    let topic = MetadataRequestTopic::default().with_name(Some(text("new")));
    let request = MetadataRequest::default().with_topics(Some(vec![topic]));
    fixture.allow("new", &[(Write, Topic)]);
    assert!(is_denial(&fixture.alice.call(12, &request).unwrap()));
    assert_eq!(topics_of(&mut fixture.admin), [ORDERS]);
    fixture.allow("new", &[(Write, Topic), (Create, Cluster)]);
    eventually(|| check(fixture.alice.call(12, &request)?.topics[0].error_code));
}

#[test]
fn a_revoked_permission_reaches_into_a_fetch_session() {
    let mut fixture = AclFixture::new(&[]);
    fixture.allow(ORDERS, &[(Read, Topic)]);
    let opened = fixture.alice.call(12, &fetch_request(0, 0).with_session_epoch(0));
    let next = FetchRequest::default().with_session_id(opened.unwrap().session_id);
    fixture.allow(ORDERS, &[]);
    fixture.node.client().write(0, b"private");
    let response = fixture.alice.call(12, &next.with_session_epoch(1)).unwrap();
    let partition = &response.responses[0].partitions[0];
    assert!(is_denial(partition) && partition.records.as_ref().unwrap().is_empty());
    let log = fixture.node.await_line("User:alice at");
    assert!(log.contains("is denied Read on Topic"), "{log}");
}

#[test]
fn a_fetch_that_waits_gets_nothing_that_is_written_after_its_permission_is_revoked() {
    let mut fixture = AclFixture::new(&[]);
    fixture.allow(ORDERS, &[(Read, Topic)]);
    let fetch = fetch_request(0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    let id = fixture.alice.send(12, &fetch).unwrap();
    let is_counted = |it: &str| it.starts_with("skidway_fetch_requests") && it.ends_with(" 1");
    wait_until("the fetch is counted", || {
        fixture.node.metrics().is_ok_and(|page| page.lines().any(is_counted))
    });
    fixture.allow(ORDERS, &[]);
    fixture.node.client().write(0, b"private");
    let response = fixture.alice.receive::<FetchRequest>(12, id).unwrap();
    let partition = &response.responses[0].partitions[0];
    assert!(is_denial(partition) && partition.records.as_ref().unwrap().is_empty());
}

/// A member in the consumer protocol that subscribes to every topic, and does what it is told.
#[derive(Default)]
struct Member {
    epoch: i32,
    owned: Vec<consumer_group_heartbeat_request::TopicPartitions>,
}

impl Member {
    /// How many partitions it has after one more heartbeat.
    fn beat(&mut self, connection: &mut Connection, id: &'static str) -> anyhow::Result<usize> {
        let mut request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text("readers"))
            .with_member_id(text(id))
            .with_member_epoch(self.epoch)
            .with_topic_partitions(Some(self.owned.clone()));
        if self.epoch == 0 {
            request.rebalance_timeout_ms = 300_000;
            request.subscribed_topic_regex = Some(text("ord.*"));
        }
        let response = connection.call(1, &request)?;
        check(response.error_code)?;
        self.epoch = response.member_epoch;
        if let Some(assignment) = response.assignment {
            self.owned = Vec::from_iter(assignment.topic_partitions.into_iter().map(|it| {
                consumer_group_heartbeat_request::TopicPartitions::default()
                    .with_topic_id(it.topic_id)
                    .with_partitions(it.partitions)
            }));
        }
        Ok(self.owned.iter().map(|it| it.partitions.len()).sum())
    }
}

#[test]
fn a_member_keeps_no_partition_that_it_may_not_describe() {
    let mut fixture = AclFixture::new(&[]);
    fixture.populate();
    let [mut alice, mut admin] = [(); 2].map(|()| Member::default());
    fixture.allow("readers", &[(Read, Group)]);
    assert_eq!(eventually(|| alice.beat(&mut fixture.alice, "a")), 0);

    let describe = grant(ALICE, ORDERS, &[(Describe, Topic)]);
    fixture.admin.call(3, &describe).unwrap();
    assert_eq!(alice.beat(&mut fixture.alice, "a").unwrap(), 1);
    assert_eq!(admin.beat(&mut fixture.admin, "b").unwrap(), 0);

    fixture.allow("readers", &[(Read, Group)]);
    for _ in 0..2 {
        assert_eq!(alice.beat(&mut fixture.alice, "a").unwrap(), 0);
    }
    assert_eq!(admin.beat(&mut fixture.admin, "b").unwrap(), 1);
}

#[test]
fn a_transactional_batch_takes_the_permission_for_its_id() {
    let mut fixture = AclFixture::new(&[]);
    fixture.allow(ORDERS, &[(Write, Topic)]);
    let (id, epoch) = (ProducerId(0), ProducerEpoch(0));
    let batch = batch_of(b"x").producer(Producer { id, epoch }, Sequence(0));
    let request = produce_request([(0, batch.transactional().finish().into_bytes())]);
    let request = request.with_transactional_id(Some(text("theirs")));
    let response = fixture.alice.call(PRODUCE_VERSION, &request).unwrap();
    let denied = ResponseError::TransactionalIdAuthorizationFailed.code();
    assert_eq!(response.responses[0].partition_responses[0].error_code, denied);
}

#[test]
fn the_first_acl_closes_a_resource_that_was_open_and_outlasts_a_crash() {
    let mut fixture = AclFixture::new(&["allow.everyone.if.no.acl.found=true"]);
    let bob = |node: &Node| topics_of(&mut connect_as(node, "bob"));
    assert_eq!(bob(&fixture.node), [ORDERS]);
    fixture.allow(ORDERS, &[(Read, Topic)]);
    fixture.node.kill();
    fixture.node.start();
    assert!(bob(&fixture.node).is_empty());
    let mut alice = connect_as(&fixture.node, "alice");
    wait_until("alice sees the topic", || topics_of(&mut alice) == [ORDERS]);
}

#[test]
fn acls_are_refused_without_an_authorizer() {
    let node = Node::isolated().started();
    let response = connect(node.address()).call(3, &grant(ALICE, ORDERS, &[(Read, Topic)]));
    let disabled = ResponseError::SecurityDisabled.code();
    assert_eq!(response.unwrap().results[0].error_code, disabled);
}
