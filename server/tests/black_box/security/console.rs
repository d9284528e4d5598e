//! Who is shown records, configs, clients and events by the console.

use skidway_security::acl::Operation::{Alter, Describe, DescribeConfigs, Read};
use skidway_security::acl::ResourceType::{Cluster, Group, Topic};
use skidway_test_kit::http::exchange;
use skidway_test_kit::samples::{grant, revoke};
use skidway_test_kit::{CertificateAuthority, Node, wait_until};

use super::http::{FOREIGN, ask, ask_over, login};
use super::{PASSWORD, connect, install_certificate, log_in, set, with_acls, with_listener, write};

const RECORDS: &str = "/api/records?topic=orders";
const DETAILS: [&str; 3] = [RECORDS, "/api/clients", "/api/events"];
const PROXIED: &str = "X-Forwarded-For: 192.0.2.7\r\n";

fn statuses(node: &Node, headers: &str) -> [u16; 3] {
    DETAILS.map(|path| ask(node, path, headers).0)
}

/// Waits until the page at `path` has `words`.
fn await_words(node: &Node, path: &str, headers: &str, words: &str) {
    wait_until(words, || ask(node, path, headers).1.contains(words));
}

#[test]
fn each_part_takes_the_permission_that_the_protocol_asks_for() {
    let node = with_acls(with_listener(Node::isolated(), "SASL_PLAINTEXT"));
    let node = set(node, &["super.users=User:ANONYMOUS;User:alice"]).started();
    let mut client = node.create_topic(1, &[]);
    client.write(0, b"card number");
    client.commit("orders", 0, 0);
    let (mut admin, bob) = (connect(node.address()), login("bob", PASSWORD));
    let topic = "/api/topic?name=orders";
    for (path, needs, words) in [
        (topic, &[(Describe, Topic)][..], "replication_factor"),
        (topic, &[(Describe, Topic), (DescribeConfigs, Topic)], "cleanup.policy"),
        (RECORDS, &[(Read, Topic)], "card number"),
        ("/api/group?id=orders", &[(Describe, Group)], "lag_history"),
        ("/api/cluster", &[(Describe, Cluster)], "cpu_percent"),
        ("/api/brokers/1", &[(Describe, Cluster), (DescribeConfigs, Cluster)], "super.users"),
        ("/api/clients", &[(Describe, Cluster)], "client_id"),
        ("/api/events", &[(Describe, Cluster), (Alter, Cluster)], "is_audit"),
    ] {
        // What a super user has just been shown must not be reused for another.
        await_words(&node, path, &login("alice", PASSWORD), words);
        for &need in needs {
            assert!(!ask(&node, path, &bob).1.contains(words), "{path} without {need:?}");
            admin.call(3, &grant("User:bob", "orders", &[need])).unwrap();
        }
        await_words(&node, path, &bob, words);
        admin.call(3, &revoke("User:bob")).unwrap();
        wait_until("it is revoked", || !ask(&node, path, &bob).1.contains(words));
        assert_eq!(ask(&node, path, "").0, 401);
    }
    assert_eq!(statuses(&node, &bob), [403; 3]);
    assert_eq!(ask(&node, "/api/topic?name=absent", &bob).0, 403);
}

#[test]
fn without_a_login_details_go_only_to_the_nodes_own_machine() {
    let mut node = Node::isolated().started();
    node.create_topic(1, &[]).commit("readers", 0, 0);
    assert_eq!(statuses(&node, ""), [200; 3]);
    assert_eq!(statuses(&node, FOREIGN), [403; 3]);
    assert_eq!(statuses(&node, PROXIED), [403; 3]);
    let as_nginx_asks = format!("GET {RECORDS} HTTP/1.0\r\nHost: {}\r\n\r\n", node.http_address());
    assert_eq!(exchange(node.http_address(), as_nginx_asks.as_bytes()).unwrap().0, 403);
    for path in ["/api/topic?name=orders", "/api/brokers/1", "/api/group?id=readers"] {
        let (status, body) = ask(&node, path, PROXIED);
        assert!(status == 200 && body.contains("http.details=anywhere"), "{body}");
    }
    for (value, status) in [("anywhere", 200), ("off", 403)] {
        node.stop();
        node.change("--set", format!("http.details={value}"));
        node.start();
        wait_until(value, || [PROXIED, ""].map(|it| statuses(&node, it)) == [[status; 3]; 2]);
        assert_eq!(statuses(&node, FOREIGN), [403; 3]);
    }
}

#[test]
fn listeners_that_ask_for_a_password_guard_details_without_an_authorizer_and_on_a_controller() {
    let controller = Node::isolated().with("--roles", "controller");
    let voters = format!("1@{}", controller.peer_address());
    let mut controller = controller.with("--voters", &voters);
    controller.spawn();
    let broker = Node::isolated().member(2, "broker", &voters);
    let users = write(&broker, "users", &format!("alice={PASSWORD}"));
    let listeners = format!("listeners=SASL_PLAINTEXT://{}", broker.address());
    let mut broker = set(broker, &[&listeners, &format!("sasl.first.users.file={users}")]);
    broker.spawn();
    let alice = login("alice", PASSWORD);
    for node in [&broker, &controller] {
        node.await_line("listening for HTTP");
        wait_until("alice is let in", || statuses(node, &alice) == [404, 200, 200]);
        assert_eq!(statuses(node, ""), [401; 3]);
        assert_eq!(statuses(node, &login("alice", "wrong")), [401; 3]);
        assert_eq!(["", &alice].map(|it| ask(node, "/login", it).0), [401, 303]);
    }
    let _connected = log_in(connect(broker.address()), "alice");
    await_words(&broker, "/metrics", &alice, "User:alice");
    assert!(!ask(&broker, "/metrics", "").1.contains("User:alice"));
    assert_eq!(["/", "/api/topics"].map(|path| ask(&broker, path, "").0), [200; 2]);
}

#[test]
fn listeners_that_ask_for_a_certificate_guard_details_and_no_secret_is_shown() {
    let (authority, node) = (CertificateAuthority::new(), Node::isolated());
    let listeners = format!("listeners=SSL://{}", node.address());
    let secret = "ssl.truststore.password=hunter2";
    let mut node = set(node, &[&listeners, "http.tls=true", "ssl.client.auth=required", secret]);
    install_certificate(&mut node, &authority);
    node.spawn();
    let alice = authority.issue("alice", node.address().ip());
    let ask = |path: &str, identity: Option<&str>| {
        ask_over(authority.dial(node.http_address(), identity)?, path, "")
    };
    wait_until("alice sees the configs", || {
        ask("/api/brokers/1", Some(&alice)).is_ok_and(|it| it.1.contains("ssl.truststore.password"))
    });
    assert!(!ask("/api/brokers/1", Some(&alice)).unwrap().1.contains("hunter2"));
    assert!(!ask("/api/brokers/1", None).unwrap().1.contains("ssl.truststore"));
    for path in DETAILS {
        let (status, body) = ask(path, None).unwrap();
        assert!(status == 403 && body.contains("client certificate"), "{body}");
    }
}
