//! The audit trail.

use std::fmt::Debug;
use std::net::Shutdown;

use anyhow::{Context, ensure};
use serde_json::Value;
use skidway_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use skidway_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use skidway_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use skidway_protocol::messages::leave_group_request::MemberIdentity;
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use skidway_protocol::messages::*;
use skidway_protocol::{ApiRequest, StrBytes};
use skidway_security::acl::{Operation, ResourceType};
use skidway_security::scram::Hash;
use skidway_test_kit::client::{Connection, check};
use skidway_test_kit::samples::{self, Need, Visitor};
use skidway_test_kit::{Cluster, Node, eventually};

use super::{PASSWORD, connect, connect_as, second_listener, set, with_acls, with_listener};
use crate::commands::Skidway;

/// A node with the topic `orders`, on which only the open listener's clients may do anything.
fn node() -> Node {
    let node = with_acls(with_listener(Node::isolated(), "SASL_PLAINTEXT"));
    let small = ["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"];
    let mut node = set(node, &small).with("--log-format", "json");
    // No level switches the trail off.
    node.start_with(|command| _ = command.env("RUST_LOG", "error"));
    node.create_topic(1, &[]);
    node
}

fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

/// The lines of the trail so far whose message ends in `action`.
fn trail(node: &Node, action: &str) -> Vec<Value> {
    let log = node.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let is_wanted = |message: &str| message.starts_with("audit: ") && message.ends_with(action);
    lines.filter(|line| line["message"].as_str().is_some_and(is_wanted)).collect()
}

/// Waits for a line about `action` that has these fields.
#[track_caller]
fn await_change(node: &Node, action: &str, fields: &[(&str, &str)]) -> Value {
    eventually(|| {
        let lines = trail(node, action);
        let found = lines.iter().find(|line| fields.iter().all(|(name, it)| line[name] == *it));
        found.cloned().with_context(|| format!("no {action} with {fields:?} in {lines:?}"))
    })
}

fn creation(name: &str) -> CreateTopicsRequest {
    let topic = CreatableTopic::default().with_name(text(name)).with_num_partitions(2);
    CreateTopicsRequest::default().with_topics(vec![topic.with_replication_factor(1)])
}

fn deletion(name: &str) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default().with_topic_names(vec![text(name)])
}

fn config_change(
    kind: i8,
    resource: &str,
    name: &str,
    value: &str,
) -> IncrementalAlterConfigsRequest {
    let config = AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let resource =
        AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(resource));
    IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(vec![config])])
}

/// Sends each sample once.
struct Sender(Connection, ApiVersionsResponse);

impl Visitor for Sender {
    fn visit<R: ApiRequest<Response: Debug>>(&mut self, _: &[Need], request: &dyn Fn(i16) -> R) {
        let version = self.1.api_keys.iter().find(|it| it.api_key == R::KEY).unwrap().max_version;
        self.0.call(version, &request(version)).unwrap();
    }
}

#[test]
fn every_kind_of_change_is_audited_with_its_author_whether_or_not_it_is_allowed() {
    const ACTIONS: [&str; 19] = [
        "create topic",
        "delete topic",
        "add partitions",
        "delete records",
        "alter configs",
        "replace configs",
        "alter quota",
        "create ACL",
        "delete ACL",
        "delete password",
        "reassign partitions",
        "elect preferred leaders",
        "unregister broker",
        "update feature",
        "add voter",
        "remove voter",
        "set group offsets",
        "delete group offsets",
        "delete group",
    ];
    for (user, principal) in [(Some("alice"), "User:alice"), (None, "User:ANONYMOUS")] {
        let mut node = node();
        let id = node.client().metadata().unwrap().topics[0].topic_id;
        node.client().commit("other", 0, 0);
        let mut client = user.map_or_else(|| connect(node.address()), |it| connect_as(&node, it));
        let versions = client.call(0, &ApiVersionsRequest::default()).unwrap();
        samples::walk("orders", id, &mut Sender(client, versions));
        node.stop();
        let lines = trail(&node, "");
        for action in ACTIONS.into_iter().chain(["abort transaction"]) {
            // Past a burst, refusals are only counted.
            let is_it = |line: &&Value| {
                (line["message"] == format!("audit: {action}") || line["action"] == action)
                    && line["principal"] == principal
            };
            let line = lines.iter().rfind(is_it).unwrap_or_else(|| panic!("{action}: {lines:?}"));
            assert_eq!(line["outcome"] == "denied", user.is_some(), "{line}");
        }
    }
}

#[test]
fn a_line_says_who_changed_what_and_how_it_ended_but_no_secret() {
    let node = node();
    let (mut admin, mut alice) = (connect(node.address()), connect_as(&node, "alice"));
    admin.call(7, &creation("tried").with_validate_only(true)).unwrap();
    let mut request = creation("billing");
    let config = CreatableTopicConfig::default().with_name(text("retention.ms"));
    request.topics[0].configs.push(config.with_value(Some(text("5000"))));
    admin.call(7, &request).unwrap();
    admin.call(7, &request).unwrap();
    let detail = "partitions=2, replicas=1, retention.ms=5000";
    let fields = [("resource", "billing"), ("outcome", "succeeded"), ("detail", detail)];
    let line = await_change(&node, ": create topic", &fields);
    assert_eq!(line["principal"], "User:ANONYMOUS");
    assert!(line["client_id"].as_str().is_some_and(|it| !it.is_empty()), "{line}");
    let fields = [("outcome", "refused"), ("error", "TOPIC_ALREADY_EXISTS")];
    await_change(&node, ": create topic", &fields);

    // One request, with a part that is allowed and a part that is not.
    let needs = [(Operation::Delete, ResourceType::Topic)];
    admin.call(3, &samples::grant("User:alice", "billing", &needs)).unwrap();
    let rule = "Allow User:alice to Delete Topic billing (Literal) from *";
    await_change(&node, "create ACL", &[("detail", rule), ("outcome", "succeeded")]);
    let both = deletion("").with_topic_names(vec![text("orders"), text("billing")]);
    alice.call(5, &both).unwrap();
    await_change(&node, "delete topic", &[("resource", "orders"), ("outcome", "denied")]);
    let line =
        await_change(&node, "delete topic", &[("resource", "billing"), ("outcome", "succeeded")]);
    let address = alice.into_transport().socket().local_addr().unwrap().to_string();
    assert_eq!([&line["principal"], &line["address"]], ["User:alice", &address]);

    for (mut client, outcome) in
        [(connect_as(&node, "bob"), "denied"), (connect(node.address()), "succeeded")]
    {
        let asked = MetadataRequestTopic::default().with_name(Some(text("unplanned")));
        let request = MetadataRequest::default().with_topics(Some(vec![asked]));
        client.call(12, &request.with_allow_auto_topic_creation(true)).unwrap();
        await_change(
            &node,
            "auto-create topic",
            &[("resource", "unplanned"), ("outcome", outcome)],
        );
    }
    // Version 0 has no field for the denial.
    let all = ElectLeadersRequest::default().with_topic_partitions(None);
    connect_as(&node, "bob").call(0, &all).unwrap();
    await_change(&node, "leaders", &[("resource", "all partitions"), ("outcome", "denied")]);

    for name in ["ssl.key.password", "sasl.jaas.config", "misspelt.pasword"] {
        admin.call(1, &config_change(4, "1", name, "hunter2")).unwrap();
        await_change(&node, "alter configs", &[("detail", &format!("{name}=[hidden]"))]);
    }
    let mut upsertion = samples::upsertion("carol", Hash::Sha512, PASSWORD);
    upsertion.salt = "hunter2's salt".into();
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
    admin.call(0, &request).unwrap();
    let fields = [("resource", "carol"), ("detail", "SCRAM-SHA-512"), ("outcome", "succeeded")];
    await_change(&node, "set password", &fields);
    assert!(!node.log().contains("hunter2") && !node.log().contains("tried"));
}

#[test]
fn a_client_that_hangs_up_at_once_does_not_escape_the_trail() {
    let node = node();
    let mut admin = connect(node.address());
    admin.send(5, &deletion("orders")).unwrap();
    admin.into_transport().socket().shutdown(Shutdown::Both).unwrap();
    await_change(&node, "delete topic", &[("resource", "orders"), ("outcome", "succeeded")]);
}

#[test]
fn a_change_that_times_out_has_an_unknown_outcome() {
    let mut cluster = Cluster::isolated(&["broker", "controller"]);
    cluster.node(1).change("--log-format", "json");
    let mut cluster = cluster.started();
    let mut admin = connect(cluster.node(1).address());
    cluster.node(2).freeze();
    admin.call(7, &creation("orders").with_timeout_ms(200)).unwrap();
    let fields = [("outcome", "unknown"), ("error", "REQUEST_TIMED_OUT")];
    await_change(cluster.node(1), "create topic", &fields);
    // Levels need no controller.
    let altered = admin.call(1, &config_change(8, "1", "root", "DEBUG")).unwrap();
    assert_eq!(altered.responses[0].error_code, 0);
}

#[test]
fn a_flood_of_denials_is_counted_and_no_success_is_dropped() {
    const EACH: u64 = 200;
    let mut node = node();
    let (mut admin, mut alice) = (connect(node.address()), connect_as(&node, "alice"));
    for count in 0..EACH {
        alice.call(5, &deletion(&format!("topic-{count}"))).unwrap();
    }
    let acls = Vec::from_iter((0..EACH).flat_map(|count| {
        let needs = [(Operation::Read, ResourceType::Topic)];
        samples::grant("User:bob", &format!("topic-{count}"), &needs).creations
    }));
    admin.call(3, &CreateAclsRequest::default().with_creations(acls)).unwrap();
    node.stop();
    assert_eq!(trail(&node, "create ACL").len() as u64, EACH);
    let summaries = trail(&node, "to log each");
    assert!(
        summaries.iter().all(|it| it["principal"] == "User:alice" && it["outcome"] == "denied")
    );
    let counted: u64 = summaries.iter().map(|it| it["count"].as_u64().unwrap()).sum();
    assert!(counted > 0);
    assert_eq!(trail(&node, "delete topic").len() as u64 + counted, EACH);
}

#[test]
fn a_client_that_keeps_asking_for_a_deleted_topic_does_not_bury_who_deleted_it() {
    let mut node = node();
    connect(node.address()).call(5, &deletion("orders")).unwrap();
    let asked = MetadataRequestTopic::default().with_name(Some(text("orders")));
    let request = MetadataRequest::default().with_topics(Some(vec![asked]));
    let mut alice = connect_as(&node, "alice");
    for _ in 0..10 {
        alice.call(12, &request).unwrap();
    }
    node.stop();
    assert_eq!(trail(&node, "auto-create topic").len(), 1);
    let counts = trail(&node, "to log each").into_iter().map(|it| it["count"].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), 9);
}

#[test]
fn a_long_change_is_logged_whole_unless_it_is_refused() {
    let mut node = node();
    let topic = DeleteRecordsTopic::default().with_name(text("orders"));
    let topic = topic.with_partitions(vec![DeleteRecordsPartition::default(); 300]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    connect(node.address()).call(2, &request).unwrap();
    connect_as(&node, "alice").call(2, &request).unwrap();
    node.stop();
    let lines = trail(&node, "delete records");
    let named = |line: &Value| line["detail"].as_str().unwrap().matches("orders-0").count();
    let (denied, succeeded) = lines.split_last().unwrap();
    assert!(succeeded.iter().all(|it| it["outcome"] == "succeeded" && named(it) < 100));
    assert_eq!(succeeded.iter().map(named).sum::<usize>(), 300);
    let rest = format!(" and {} more", 300 - named(denied));
    assert!(denied["detail"].as_str().unwrap().ends_with(&rest), "{denied}");
}

#[test]
fn resets_and_removals_are_audited_but_not_what_consumers_do_all_day() {
    let mut node = node();
    node.client().commit("other", 0, 0);
    let commit = |client: &mut Connection, offset| {
        let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default().with_name(text("orders"));
        let request = OffsetCommitRequest::default().with_group_id(text("billing"));
        let request = request.with_topics(vec![topic.with_partitions(vec![partition])]);
        check(client.call(8, &request).unwrap().topics[0].partitions[0].error_code).unwrap();
    };
    let mut consumer = connect(node.address());
    [1, 2, 2, 3, 4, 0, 1].into_iter().for_each(|offset| commit(&mut consumer, offset));
    commit(&mut connect(node.address()), 9);

    let leave = |member: MemberIdentity| {
        LeaveGroupRequest::default().with_group_id(text("billing")).with_members(vec![member])
    };
    consumer.call(4, &HeartbeatRequest::default().with_group_id(text("billing"))).unwrap();
    consumer.call(4, &leave(MemberIdentity::default().with_member_id(text("itself")))).unwrap();
    let other = MemberIdentity::default().with_group_instance_id(Some(text("host-7")));
    connect(node.address()).call(4, &leave(other)).unwrap();
    node.stop();
    let details = |action| {
        let lines = trail(&node, action).into_iter().filter(|it| it["resource"] == "billing");
        Vec::from_iter(lines.map(|it| it["detail"].clone()))
    };
    assert_eq!(details("set group offsets"), ["orders-0 to 1", "orders-0 to 0", "orders-0 to 9"]);
    assert_eq!(details("remove group members"), ["host-7"]);
}

#[test]
fn events_and_levels_need_permissions_on_the_cluster() {
    let node = node();
    let as_alice = |line: &str| {
        let line = format!("{line} --bootstrap {} --user alice", second_listener(&node));
        Skidway::new(&line).with(|it| it.env("SKIDWAY_CLIENT_PASSWORD", PASSWORD))
    };
    let allow = |operation| {
        let request = samples::grant("User:alice", "", &[(operation, ResourceType::Cluster)]);
        connect(node.address()).call(3, &request).unwrap();
    };
    allow(Operation::Describe);
    as_alice("events").fails(1, &["needs the permission Alter on the cluster"]);
    as_alice("log-level show").fails(1, &["Authorization failed"]);
    allow(Operation::DescribeConfigs);
    assert!(as_alice("log-level show").text().contains("ERROR"));
    as_alice("log-level set debug").fails(1, &["Authorization failed"]);
    allow(Operation::AlterConfigs);
    as_alice("log-level set warn").text();
    allow(Operation::Alter);
    eventually(|| {
        let shown = as_alice("events --audit principal=User:alice").text();
        ensure!(shown.contains(r#"detail="root=WARN" outcome=succeeded"#), "{shown}");
        ensure!(!shown.contains("ANONYMOUS"), "{shown}");
        Ok(())
    });
}
