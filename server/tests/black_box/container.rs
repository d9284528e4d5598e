//! `skidway --container`. The interop suite `containers` runs whole compose files.

use skidway_test_kit::Node;

fn spawned_with(variables: &[(&str, &str)]) -> Node {
    let mut node = Node::isolated().in_container();
    node.spawn_with(|command| _ = command.envs(variables.iter().copied()));
    node
}

#[test]
fn kafkas_variables_count_only_in_a_container_and_below_our_own() {
    let variables = [
        ("KAFKA_NODE_ID", "7"),
        ("KAFKA_BROKER_RACK", "theirs"),
        ("SKIDWAY_BROKER_RACK", "ours"),
        ("KAFKA_HEAP_OPTS", "-Xmx1G"),
        ("KAFKA_CONFLUENT_LICENSE_TOPIC", "a"),
    ];
    let mut node = spawned_with(&variables);
    node.await_ready();
    let broker = node.client().metadata().unwrap().brokers.remove(0);
    assert_eq!((broker.node_id.0, broker.rack.as_deref()), (7, Some("ours")));
    assert_eq!(node.await_line("no meaning here: "), "KAFKA_CONFLUENT_LICENSE_TOPIC");

    let mut outside = Node::isolated();
    outside.spawn_with(|command| _ = command.envs(variables));
    assert_eq!(outside.await_line(", node "), "1");
}

#[test]
fn a_variable_that_cannot_be_honoured_is_named() {
    let jaas = "-Djava.security.auth.login.config=/a";
    for (variable, words) in [
        (("KAFKA_NUM_PARTITIONS", "many"), "KAFKA_NUM_PARTITIONS"),
        (("KAFKA_ZOOKEEPER_CONNECT", "zoo:2181"), "KAFKA_ZOOKEEPER_CONNECT"),
        (("KAFKA_SASL_KERBEROS_SERVICE_NAME", "a"), "security setting"),
        (("KAFKA_SSL_KEY_CREDENTIALS", "absent"), "/etc/kafka/secrets/absent"),
        (("KAFKA_OPTS", jaas), "SKIDWAY_SASL_FIRST_USERS_FILE"),
    ] {
        spawned_with(&[variable]).assert_refuses(&[words]);
    }
}

#[test]
fn the_peer_port_of_a_cluster_that_protects_its_clients_needs_a_secret() {
    let mut node = spawned_with(&[
        ("KAFKA_CONTROLLER_LISTENER_NAMES", "CONTROLLER"),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@a.invalid:9093,2@b.invalid:9093"),
        ("KAFKA_LISTENERS", "SASL_PLAINTEXT://:9092,CONTROLLER://:9093"),
        ("KAFKA_ADVERTISED_LISTENERS", "SASL_PLAINTEXT://a.invalid:9092"),
    ]);
    node.assert_refuses(&["peer.secret.file"]);
}
