//! Clusters whose nodes make sure of each other.

use std::fs;

use skidway_protocol::ResponseError;
use skidway_test_kit::client::TopicClient;
use skidway_test_kit::{CertificateAuthority, Cluster, Node};

use super::{connect_as, second_listener, set, with_listener, write};
use crate::load::Load;

/// Two voters and a third node, none of them running.
fn three_nodes() -> [Node; 3] {
    let cluster = Cluster::isolated(&[Cluster::COMBINED; 2]);
    let third = Node::isolated().member(3, "broker", &cluster.voters);
    let [first, second] = cluster.nodes.try_into().unwrap();
    [first, second, third].map(|node| node.without("--roles"))
}

/// Starts all three, and checks that the first two replicate and keep the third out.
fn assert_third_is_kept_out(nodes: &mut [Node; 3], cause: &str) {
    nodes.iter_mut().for_each(Node::spawn);
    nodes[..2].iter_mut().for_each(Node::await_ready);
    let mut client = TopicClient::new(vec![nodes[0].address()]);
    client.create(2, 2, &[("min.insync.replicas", "2")]);
    for partition in 0..2 {
        client.write(partition, &[7; 500_000]);
    }
    nodes[0].await_line(cause);
    assert_eq!(client.metadata().unwrap().brokers.len(), 2);
}

#[test]
fn nodes_that_share_a_secret_keep_others_out() {
    let mut nodes = three_nodes();
    for (node, secret) in nodes.iter_mut().zip(["1", "1", "2"]) {
        let file = write(node, "secret", &secret.repeat(16));
        node.change("--peer-secret-file", file);
    }
    assert_third_is_kept_out(&mut nodes, "holds another secret");
}

#[test]
fn the_secret_is_rotated_under_load_without_a_restart_and_the_old_one_then_opens_nothing() {
    let (old, new) = ("1".repeat(16), "2".repeat(16));
    let mut cluster = Cluster::isolated(&[Cluster::COMBINED; 3]);
    let mut stranger = Node::isolated().member(4, "broker", &cluster.voters);
    for node in cluster.nodes.iter_mut().chain([&mut stranger]) {
        let file = write(node, "secret", &old);
        node.change("--peer-secret-file", file);
    }
    let mut cluster = cluster.started();
    let mut client = TopicClient::new(cluster.addresses.clone());
    client.create(3, 3, &[("min.insync.replicas", "3")]);
    let load = Load::start(&client, 3);

    write(&cluster.nodes[0], "secret.next", "short");
    cluster.nodes[0].await_line("the node keeps the peer secrets that it has");
    for node in &cluster.nodes {
        write(node, "secret.next", &new);
    }
    for node in &cluster.nodes {
        node.await_line("also accepts the next secret");
    }
    for node in &cluster.nodes {
        let path = |name| node.directory().join(name);
        fs::rename(path("secret.next"), path("secret")).unwrap();
        node.await_line("no longer accepts the old secret");
        load.advance(20);
    }
    stranger.spawn();
    stranger.await_line("holds another secret");
    write(&stranger, "secret.next", &new);
    stranger.await_ready();
    load.advance(20);
    load.stop().assert_kept(&mut client);
    cluster.check().unwrap();
}

#[test]
fn nodes_with_certificates_keep_out_one_that_has_only_a_client_certificate() {
    let (for_nodes, for_clients) = (CertificateAuthority::new(), CertificateAuthority::new());
    let mut issuers = [&for_nodes, &for_nodes, &for_clients].into_iter();
    let mut nodes = three_nodes().map(|node| {
        let identity = issuers.next().unwrap().issue("node", node.address().ip());
        let file = |key: &str, pem: String| format!("{key}={}", write(&node, key, &pem));
        let files = [
            file("ssl.keystore.location", identity),
            file("ssl.truststore.location", for_clients.certificate()),
            file("listener.name.controller.ssl.truststore.location", for_nodes.certificate()),
        ];
        let node = set(node, &files.each_ref().map(String::as_str));
        node.with("--set", "listener.security.protocol.map=CONTROLLER:SSL")
    });
    assert_third_is_kept_out(&mut nodes, "no authority that is trusted here has signed it");
}

#[test]
fn a_client_hears_only_of_the_brokers_that_have_its_listener() {
    let [first, mut second, _] = three_nodes();
    second.spawn();
    let first = with_listener(first, "SASL_PLAINTEXT").started();
    second.await_ready();
    first.create_topic(2, &[]);
    let metadata = connect_as(&first, "bob").metadata().unwrap();
    let brokers = metadata.brokers.iter().map(|it| (it.node_id.0, it.port as u16));
    assert_eq!(Vec::from_iter(brokers), [(1, second_listener(&first).port())]);
    let partitions = metadata.topics[0].partitions.iter();
    let mut leaders = Vec::from_iter(partitions.map(|it| (it.leader_id.0, it.error_code)));
    leaders.sort();
    assert_eq!(leaders, [(-1, ResponseError::ListenerNotFound.code()), (1, 0)]);
}

#[test]
fn an_open_port_for_peers_is_refused_and_one_for_clients_is_warned_of() {
    // An address that no machine has, so that the test opens nothing.
    let mut node = Node::isolated().with("--peer-listen", "192.0.2.1:0");
    node.change("--listen", "192.0.2.1:0");
    node.assert_refuses_to_start(&["peer.secret.file", "--peer-allow-unauthenticated"]);
    node.spawn_with(|command| _ = command.arg("--peer-allow-unauthenticated"));
    node.await_line("the listener PLAINTEXT is open");
}
