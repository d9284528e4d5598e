//! TLS on a listener.

use std::time::{Duration, SystemTime};

use skidway_protocol::messages::FetchRequest;
use skidway_protocol::shards::ConnectionShard;
use skidway_security::acl::Operation::Describe;
use skidway_security::acl::ResourceType::Topic;
use skidway_test_kit::client::{
    PRODUCE_VERSION, batch_of, check, encode_request, fetch_request, produce_request, records_in,
    shard_request,
};
use skidway_test_kit::samples::grant;
use skidway_test_kit::{CertificateAuthority, Node, eventually};

use super::{
    connect, connect_tls, install_certificate, log_in, second_listener, set, with_acls,
    with_listener, write,
};

fn node(protocol: &str, authority: &CertificateAuthority) -> Node {
    let mut node = with_listener(Node::isolated(), protocol);
    install_certificate(&mut node, authority);
    node
}

#[test]
fn records_pass_whole_while_the_connection_moves_and_its_reader_lags() {
    let authority = CertificateAuthority::new();
    let node = node("SASL_SSL", &authority).started();
    node.create_topic(1, &[]);
    let mut connection =
        log_in(connect_tls(second_listener(&node), &authority, None).unwrap(), "alice");
    let value = |size: usize| Vec::from_iter((0..size).map(|at| (at % 251) as u8));
    let sizes = [1, 16_384, 900_000, 70_000];
    for (shard, size) in [0, 1, 0, 1].into_iter().zip(sizes) {
        let moved = connection.call(3, &shard_request(Some(shard))).unwrap();
        assert_eq!(ConnectionShard::read(&moved).unwrap().shard, shard);
        let request = produce_request([(0, batch_of(&value(size)).finish().into_bytes())]);
        eventually(|| {
            let response = connection.call(PRODUCE_VERSION, &request)?;
            check(response.responses[0].partition_responses[0].error_code)
        });
    }
    // Far more than the kernel holds, so the node must stop in the middle of a record.
    let fetch = encode_request(12, 0, &fetch_request(0, 0)).unwrap();
    let fetches = 20;
    connection.send_bytes(&fetch.repeat(fetches)).unwrap();
    for _ in 0..fetches {
        let mut response = connection.receive::<FetchRequest>(12, 0).unwrap();
        let records = response.responses[0].partitions[0].records.take().unwrap();
        assert!(records_in(records) == Vec::from_iter((0..).zip(sizes.map(value))));
    }
    assert!(connect(second_listener(&node)).metadata().is_err());
    node.await_line("a client's TLS handshake failed");
}

#[test]
fn a_certificate_of_the_right_authority_names_its_user() {
    let (authority, impostor) = (CertificateAuthority::new(), CertificateAuthority::new());
    let rules = "ssl.principal.mapping.rules=RULE:CN=app-(.*)/$1/L";
    let node = with_acls(node("SSL", &authority));
    let node = set(node, &["ssl.client.auth=required", rules]).started();
    node.create_topic(1, &[]);
    let describe = grant("User:alice", "orders", &[(Describe, Topic)]);
    connect(node.address()).call(3, &describe).unwrap();
    let topics = |issuer: Option<&CertificateAuthority>, name| {
        let identity = issuer.map(|it| it.issue(name, node.address().ip()));
        let connection = connect_tls(second_listener(&node), &authority, identity.as_deref());
        connection.and_then(|mut connection| Ok(connection.metadata()?.topics.len())).ok()
    };
    assert_eq!(topics(Some(&authority), "app-Alice"), Some(1));
    assert_eq!(topics(Some(&authority), "app-bob"), Some(0));
    assert_eq!(topics(Some(&authority), "alice"), None);
    assert_eq!(topics(Some(&impostor), "app-alice"), None);
    assert_eq!(topics(None, ""), None);
}

#[test]
fn new_certificates_take_over_without_a_restart_and_bad_ones_do_not() {
    let (old, new) = (CertificateAuthority::new(), CertificateAuthority::new());
    let mut node = set(node("SSL", &old), &["ssl.client.auth=required"]).started();
    let (address, ip) = (second_listener(&node), node.address().ip());
    let open = |trusted, issuer: &CertificateAuthority| {
        connect_tls(address, trusted, Some(&issuer.issue("a", ip)))
    };
    let mut early = open(&old, &old).unwrap();

    write(&node, "node.pem", "half written");
    node.await_line("keeping the earlier certificates");
    open(&old, &old).unwrap();

    install_certificate(&mut node, &new);
    eventually(|| open(&new, &new));
    assert!(open(&old, &new).is_err() && open(&new, &old).is_err());
    early.metadata().unwrap();
}

const HOUR: Duration = Duration::from_secs(3600);

fn hours_to_expiry(node: &Node) -> i64 {
    let page = node.metrics().unwrap();
    let series = r#"skidway_certificate_expiry_seconds{port="SSL"} "#;
    let seconds = page.lines().find_map(|line| line.strip_prefix(series));
    (seconds.unwrap().parse::<f64>().unwrap() / 3600.0).round() as i64
}

fn renew(node: &Node, authority: &CertificateAuthority, from: SystemTime, until: SystemTime) {
    let keys = authority.issue_for(from..until, "node", node.address().ip());
    write(node, "node.pem", &keys);
}

#[test]
fn a_certificate_takes_over_only_while_it_is_valid() {
    let (authority, now) = (CertificateAuthority::new(), SystemTime::now());
    let node = node("SSL", &authority);
    renew(&node, &authority, now - HOUR, now + 5 * HOUR);
    let node = node.started();
    for (from, until, reason) in [
        (now - 2 * HOUR, now - HOUR, "certificate 1 expired at "),
        (now + HOUR, now + 9 * HOUR, "1 is not valid until "),
    ] {
        renew(&node, &authority, from, until);
        assert!(node.await_line(reason).contains("keeping the earlier"));
        connect_tls(second_listener(&node), &authority, None).unwrap();
        assert_eq!(hours_to_expiry(&node), 5);
    }
    assert!(!node.log().contains("reloaded"));

    let soon = SystemTime::now() + Duration::from_secs(3);
    renew(&node, &authority, soon, now + 9 * HOUR);
    node.await_line("reloaded the certificates of SSL");
    connect_tls(second_listener(&node), &authority, None).unwrap();
    assert_eq!(hours_to_expiry(&node), 9);
}

#[test]
fn an_expired_certificate_fails_a_check_and_stops_only_a_node_that_could_serve_nobody() {
    let (authority, now) = (CertificateAuthority::new(), SystemTime::now());
    let mut node = node("SSL", &authority);
    renew(&node, &authority, now - 2 * HOUR, now - HOUR);
    node.spawn_with(|command| _ = command.arg("--check"));
    node.assert_refuses(&["node.pem", "expired at"]);

    node.start();
    assert!(node.await_line("expired at").contains("connections to SSL"));
    assert_eq!(hours_to_expiry(&node), -1);
    node.kill();

    node.change("--set", format!("listeners=SSL://{}", second_listener(&node)));
    node.assert_refuses_to_start(&["node.pem", "expired at"]);
}

#[test]
fn an_invalid_key_store_is_named_with_its_fault() {
    let authority = CertificateAuthority::new();
    let mut node = node("SSL", &authority);
    let [one, other] = ["a", "b"].map(|name| authority.issue(name, node.address().ip()));
    let split = |pem: &str| pem.find("-----BEGIN CERT").unwrap();
    let (key, certificate) = (&one[..split(&one)], &other[split(&other)..]);
    for (contents, fault) in [
        (key.into(), "no certificate"),
        (certificate.into(), "ssl.key.location"),
        ([key, certificate].concat(), "not the private key's"),
        (one.replace("PRIVATE", "ENCRYPTED PRIVATE"), "ssl.key.password"),
    ] {
        write(&node, "node.pem", &contents);
        node.assert_refuses_to_start(&["node.pem", fault]);
        assert!(!node.log().contains("BEGIN"));
    }
}
