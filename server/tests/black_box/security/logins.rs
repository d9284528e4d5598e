//! SASL, and the users that it knows.

use skidway_protocol::ResponseError::{self, SaslAuthenticationFailed, UnsupportedSaslMechanism};
use skidway_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use skidway_protocol::messages::describe_configs_request::DescribeConfigsResource;
use skidway_protocol::messages::*;
use skidway_security::scram::{ClientLogin, Hash};
use skidway_security::{Mechanism, Secret};
use skidway_test_kit::client::{
    Connection, authenticate_request, fetch_request, handshake_request, shard_request,
};
use skidway_test_kit::samples::{deletion, upsertion};
use skidway_test_kit::{Node, files_under, wait_until};

use super::{PASSWORD, connect, connect_as, second_listener, set, with_listener};

const EVERY_MECHANISM: &str = "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512";
const SCRAM: Mechanism = Mechanism::Scram(Hash::Sha256);

fn node(settings: &[&str]) -> Node {
    set(with_listener(Node::isolated(), "SASL_PLAINTEXT"), settings)
}

/// Deletes and sets passwords in one request, and gives each user's error code.
fn alter_users(
    node: &Node,
    deletions: Vec<ScramCredentialDeletion>,
    upsertions: Vec<ScramCredentialUpsertion>,
) -> Vec<i16> {
    let request = AlterUserScramCredentialsRequest::default().with_deletions(deletions);
    let response = connect(node.address()).call(0, &request.with_upsertions(upsertions));
    response.unwrap().results.iter().map(|it| it.error_code).collect()
}

pub(super) fn delete_user(node: &Node, user: &str) {
    assert_eq!(alter_users(node, Hash::ALL.map(|hash| deletion(user, hash)).into(), vec![]), [0]);
}

/// A connection to the second listener that has chosen SCRAM.
fn after_handshake(node: &Node) -> Connection {
    let mut connection = connect(second_listener(node));
    connection.call(1, &handshake_request(SCRAM.name())).unwrap();
    connection
}

fn error_of(login: anyhow::Result<i64>) -> ResponseError {
    login.unwrap_err().downcast().unwrap()
}

#[test]
fn each_mechanism_lets_in_only_the_right_password_and_shows_it_nowhere() {
    let mut node = node(&[EVERY_MECHANISM]);
    node.start_with(|command| _ = command.env("RUST_LOG", "skidway=trace"));
    for (version, mechanism) in [0, 1].into_iter().flat_map(|v| Mechanism::ALL.map(|it| (v, it))) {
        let mut connection = connect(second_listener(&node));
        assert_eq!(connection.log_in(version, mechanism, "alice", PASSWORD).unwrap(), 0);
        let port = connection.metadata().unwrap().brokers[0].port;
        assert_eq!(port, i32::from(second_listener(&node).port()));
        for (user, password) in [("alice", "hunter2"), ("hunter2", PASSWORD)] {
            let mut connection = connect(second_listener(&node));
            let login = connection.log_in(version, mechanism, user, password);
            match version {
                0 => assert!(login.is_err()),
                _ => assert_eq!(error_of(login), SaslAuthenticationFailed),
            }
            assert!(connection.is_closed());
        }
    }
    let broker = DescribeConfigsResource::default().with_resource_type(4);
    let broker = broker.with_resource_name("1".into()).with_configuration_keys(None);
    let request = DescribeConfigsRequest::default().with_resources(vec![broker]);
    let configs = format!("{:?}", connect(node.address()).call(4, &request).unwrap());
    let metrics = node.metrics().unwrap();
    assert!(configs.contains("sasl.first.users.file") && metrics.contains("failed_logins"));
    node.await_line("SCRAM-SHA-512 login as");
    let files = files_under(&node.data_dir().join("metadata")).into_iter();
    let stored = Vec::from_iter(files.flat_map(|path| std::fs::read(path).unwrap()));
    for shown in [configs, metrics, node.log(), String::from_utf8_lossy(&stored).into()] {
        assert!(!shown.contains("hunter2"));
    }
}

#[test]
fn before_its_login_a_client_may_send_little_and_only_in_order() {
    let node = node(&[]).started();
    let mut connection = connect(second_listener(&node));
    connection.call(0, &ApiVersionsRequest::default()).unwrap();
    let login = connection.log_in(1, Mechanism::Plain, "alice", PASSWORD);
    assert_eq!(error_of(login), UnsupportedSaslMechanism);
    assert!(connection.is_closed());

    let handshake = handshake_request(SCRAM.name());
    for version in [None, Some(0), Some(1)] {
        let mut connection = connect(second_listener(&node));
        version.inspect(|&version| drop(connection.call(version, &handshake).unwrap()));
        connection.send_bytes(&(16 * 1024 + 1_u32).to_be_bytes()).unwrap();
        assert!(connection.is_closed());
    }
    assert!(after_handshake(&node).metadata().is_err());
    let unannounced = connect(second_listener(&node)).call(2, &SaslAuthenticateRequest::default());
    assert!(unannounced.is_err());
}

#[test]
fn a_session_ends_unless_the_same_user_logs_in_again() {
    let lasting = node(&["connections.max.reauth.ms=3600000"]).started();
    let mut connection = connect_as(&lasting, "alice");
    assert_eq!(connection.log_in(1, SCRAM, "alice", PASSWORD).unwrap(), 3_600_000);
    connection.metadata().unwrap();
    assert_eq!(error_of(connection.log_in(1, SCRAM, "bob", PASSWORD)), SaslAuthenticationFailed);
    assert!(connection.is_closed());

    let brief = node(&["connections.max.reauth.ms=1"]).started();
    let mut connection = connect_as(&brief, "alice");
    connection.log_in(1, SCRAM, "alice", PASSWORD).unwrap();
    wait_until("the session ends", || connection.metadata().is_err());
    brief.await_line("its session expired");
}

#[test]
fn changed_users_outlast_a_restart_and_the_file_of_first_users() {
    let mut node = node(&[]).started();
    let new = upsertion("alice", Hash::Sha256, "new");
    let weak = new.clone().with_iterations(1);
    assert_eq!(alter_users(&node, vec![deletion("alice", Hash::Sha512)], vec![weak]), [93]);
    let of_bob = Hash::ALL.map(|hash| deletion("bob", hash));
    assert_eq!(alter_users(&node, of_bob.into(), vec![new]), [0, 0]);
    node.kill();
    node.start();
    let works = |mechanism, user, password| {
        connect(second_listener(&node)).log_in(1, mechanism, user, password).is_ok()
    };
    assert!(works(SCRAM, "alice", "new") && !works(SCRAM, "alice", PASSWORD));
    assert!(works(Mechanism::Scram(Hash::Sha512), "alice", PASSWORD));
    assert!(!works(SCRAM, "bob", PASSWORD));
}

#[test]
fn a_deleted_users_connections_are_closed_whatever_they_are_doing() {
    let node = node(&[]).started();
    node.create_topic(1, &[]);
    let [idle, mut waiting, mut moved] = [(); 3].map(|()| connect_as(&node, "alice"));
    let mut bob = connect_as(&node, "bob");
    let fetch = fetch_request(0, 0).with_min_bytes(1).with_max_wait_ms(i32::MAX);
    waiting.send(12, &fetch).unwrap();
    for shard in [0, 1] {
        moved.call(3, &shard_request(Some(shard))).unwrap();
    }
    let mut halfway = after_handshake(&node);
    let mut say = |token| halfway.call(2, &authenticate_request(token)).unwrap();
    let (greeting, first) = ClientLogin::new(Hash::Sha256, "alice", &[7; 24]);
    let task = greeting.read_challenge(&say(first).auth_bytes).unwrap();
    let salted = task.derive(&Secret::new(PASSWORD)).finish();

    delete_user(&node, "alice");
    for mut connection in [idle, waiting, moved] {
        assert!(connection.is_closed());
    }
    let refused = say(task.prove(&salted).1).error_code;
    assert_eq!(refused, SaslAuthenticationFailed.code());
    bob.metadata().unwrap();
    node.await_line("its user was deleted");
}

#[test]
fn a_session_outlasts_a_new_password_but_not_a_new_user_of_its_name() {
    let node = node(&[]).started();
    let mut connection = connect_as(&node, "alice");
    let alter = |deleted: &[Hash], new: &[Hash], password| {
        let deletions = deleted.iter().map(|&hash| deletion("alice", hash));
        let upsertions = new.iter().map(|&hash| upsertion("alice", hash, password));
        assert_eq!(alter_users(&node, deletions.collect(), upsertions.collect()), [0]);
    };
    alter(&[Hash::Sha512], &[Hash::Sha256], "second");
    alter(&[Hash::Sha256], &[Hash::Sha512], "third");
    connection.metadata().unwrap();

    alter(&[Hash::Sha512], &[], "");
    alter(&[], &[Hash::Sha512], "third");
    assert!(connection.metadata().is_err());
}

#[test]
fn a_challenge_does_not_tell_whether_its_user_exists() {
    let node = node(&[]).started();
    let salt_and_iterations = |user| {
        let (_, first) = ClientLogin::new(Hash::Sha256, user, &[7; 24]);
        let reply = after_handshake(&node).call(2, &authenticate_request(first));
        let challenge = reply.unwrap().auth_bytes;
        let (_, rest) = str::from_utf8(&challenge).unwrap().split_once(',').unwrap();
        rest.to_owned()
    };
    let [real, unknown, again, other] = ["bob", "carol", "carol", "dave"].map(salt_and_iterations);
    assert!(unknown == again && unknown != other && unknown != real);
    assert!(unknown.len() == real.len() && unknown.ends_with(",i=4096"));
}
