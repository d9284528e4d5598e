//! Who is shown names on the HTTP port.

use anyhow::Result;
use base64::prelude::*;
use skidway_security::acl::Operation::Describe;
use skidway_security::acl::ResourceType::{Group, Topic};
use skidway_test_kit::client::Transport;
use skidway_test_kit::http::{exchange_over, get};
use skidway_test_kit::samples::{grant, revoke};
use skidway_test_kit::{CertificateAuthority, HANG_TIMEOUT, Node, eventually, wait_until};

use super::logins::delete_user;
use super::{PASSWORD, connect, install_certificate, set, with_acls, with_listener};

const NAMES: [&str; 3] = ["orders", "readers", "__consumer_offsets"];
pub(super) const FOREIGN: &str = "Host: pages.example.org:21644\r\n";

/// The status, and the whole response.
pub(super) fn ask_over(stream: Transport, path: &str, headers: &str) -> Result<(u16, String)> {
    let request = format!("GET {path} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n");
    exchange_over(stream, request.as_bytes())
}

pub(super) fn ask(node: &Node, path: &str, headers: &str) -> (u16, String) {
    let stream = Transport::open(node.http_address(), HANG_TIMEOUT);
    ask_over(stream.unwrap(), path, headers).unwrap()
}

pub(super) fn login(user: &str, password: &str) -> String {
    let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
    format!("Authorization: Basic {encoded}\r\n")
}

fn names_in(response: &str) -> Vec<&'static str> {
    let is_named = |name: &&str| response.contains(&format!("{name:?}"));
    Vec::from_iter(NAMES.into_iter().filter(is_named))
}

/// The names that both the metrics and the console have. Neither may have more.
fn names_shown(node: &Node, headers: &str) -> Vec<&'static str> {
    let in_metrics = names_in(&ask(node, "/metrics", headers).1);
    wait_until("the console has the same names", || {
        let lists = ["/api/topics", "/api/groups"].map(|path| ask(node, path, headers).1);
        names_in(&lists.concat()) == in_metrics
    });
    in_metrics
}

/// Makes the [`NAMES`], and waits until a request with these headers is shown them.
fn populate(node: &Node, headers: &str) {
    node.create_topic(1, &[]).commit("readers", 0, 0);
    wait_until("all names are shown", || names_in(&ask(node, "/metrics", headers).1) == NAMES);
}

/// Its super user is alice.
fn node_with_logins() -> Node {
    let node = with_acls(with_listener(Node::isolated(), "SASL_PLAINTEXT"));
    let node = set(node, &["super.users=User:ANONYMOUS;User:alice"]).started();
    populate(&node, &login("alice", PASSWORD));
    node
}

#[test]
fn with_an_authorizer_names_need_a_login_and_health_and_other_metrics_do_not() {
    let node = node_with_logins();
    assert_eq!(names_shown(&node, &login("alice", PASSWORD)), NAMES);
    assert!(names_shown(&node, "").is_empty());
    let (status, metrics) = ask(&node, "/metrics", "");
    assert!(status == 200 && metrics.contains("\nskidway_ready 1\n"));
    assert!(metrics.contains("\nskidway_group_topics_omitted 0\n"));
    for path in ["/", "/status.json"] {
        let (status, response) = ask(&node, path, "");
        assert!(status == 401 && response.contains("Www-Authenticate: Basic"));
        // Another site's page must not make the browser ask for a password.
        assert_eq!(ask(&node, path, FOREIGN).0, 403);
    }
    for wrong in [login("alice", "hunter2"), login("hunter2", PASSWORD)] {
        assert_eq!(ask(&node, "/metrics", &wrong).0, 401);
        assert_eq!(ask(&node, "/health/ready", &wrong).0, 200);
    }
    assert!(node.await_line("an HTTP login failed").contains("alice"));
    assert!(!node.log().contains("hunter2"));
    let scraper = login("alice", PASSWORD) + FOREIGN;
    assert_eq!(names_shown(&node, &scraper), NAMES);
}

#[test]
fn a_user_sees_what_it_may_describe_until_it_is_deleted() {
    let (node, bob) = (node_with_logins(), login("bob", PASSWORD));
    let mut admin = connect(node.address());
    assert!(names_shown(&node, &bob).is_empty());
    assert_eq!(ask(&node, "/", &bob).0, 200);

    let group = grant("User:bob", "readers", &[(Describe, Group)]);
    admin.call(3, &group).unwrap();
    assert_eq!(names_shown(&node, &bob), ["readers"]);
    // The filter must not tell which topics the group reads.
    assert!(names_in(&ask(&node, "/api/groups?filter=ord", &bob).1).is_empty());

    let topic = grant("User:bob", "orders", &[(Describe, Topic)]);
    admin.call(3, &topic).unwrap();
    assert_eq!(names_shown(&node, &bob), ["orders", "readers"]);
    assert!(ask(&node, "/metrics", &bob).1.contains("skidway_group_lag{"));

    admin.call(3, &revoke("User:bob")).unwrap();
    admin.call(3, &topic).unwrap();
    assert_eq!(names_shown(&node, &bob), ["orders"]);
    delete_user(&node, "bob");
    assert_eq!(ask(&node, "/metrics", &bob).0, 401);
}

#[test]
fn a_node_that_is_only_a_controller_asks_for_a_login_without_being_told_to() {
    let controller = Node::isolated().with("--roles", "controller");
    let voters = format!("1@{}", controller.peer_address());
    let mut controller = controller.with("--voters", &voters);
    controller.spawn();
    let broker = with_acls(with_listener(Node::isolated(), "SASL_PLAINTEXT"));
    let broker = broker.member(2, "broker", &voters).started();
    broker.create_topic(1, &[]);
    assert_eq!(ask(&controller, "/status.json", "").0, 401);
    let bob = login("bob", PASSWORD);
    assert_eq!(ask(&controller, "/status.json", &bob).0, 200);
}

#[test]
fn a_page_of_another_site_reads_no_name_while_probes_and_scrapes_go_on() {
    let node = set(Node::isolated(), &["http.allowed.hosts=kafka.example.com"]).started();
    populate(&node, "");
    for host in ["localhost:9644", "skidway.prod.svc", "kafka.example.com"] {
        assert_eq!(names_shown(&node, &format!("Host: {host}\r\n")), NAMES);
    }
    assert!(names_shown(&node, FOREIGN).is_empty());
    for path in ["/metrics", "/health/live", "/health/ready"] {
        assert_eq!(ask(&node, path, FOREIGN).0, 200);
    }
    let (status, response) = ask(&node, "/", FOREIGN);
    assert!(status == 403 && response.contains("http.allowed.hosts"));
    node.await_line("host=pages.example.org");
}

#[test]
fn over_tls_a_certificate_is_a_login_and_a_probe_needs_none() {
    let (authority, impostor) = (CertificateAuthority::new(), CertificateAuthority::new());
    let node = with_acls(with_listener(Node::isolated(), "SSL"));
    let mut node = set(node, &["http.tls=true", "ssl.client.auth=required"]);
    install_certificate(&mut node, &authority);
    node.spawn();
    let (address, ip) = (node.http_address(), node.address().ip());
    let ask = |trusted: &CertificateAuthority, path: &str, identity: Option<&str>| {
        ask_over(trusted.dial(address, identity)?, path, FOREIGN)
    };
    wait_until("it is ready", || {
        ask(&authority, "/health/ready", None).is_ok_and(|it| it.0 == 200)
    });
    assert!(get(address, "/health/ready").is_err());
    node.create_topic(1, &[]);
    let describe = grant("User:CN=alice", "orders", &[(Describe, Topic)]);
    connect(node.address()).call(3, &describe).unwrap();

    let [alice, bob] = ["alice", "bob"].map(|name| authority.issue(name, ip));
    let names = |identity| names_in(&ask(&authority, "/metrics", identity).unwrap().1);
    wait_until("alice sees the topic", || names(Some(&alice)) == ["orders"]);
    assert!(names(Some(&bob)).is_empty() && names(None).is_empty());
    assert!(ask(&authority, "/metrics", Some(&impostor.issue("alice", ip))).is_err());

    let renewed = CertificateAuthority::new();
    install_certificate(&mut node, &renewed);
    let (_, metrics) = eventually(|| ask(&renewed, "/metrics", None));
    assert!(metrics.contains(r#"skidway_certificate_expiry_seconds{port="http"} "#));
}
