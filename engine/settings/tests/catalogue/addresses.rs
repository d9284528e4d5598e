use skidway_settings::SettingsError;

use crate::{error_message, node};

/// What is advertised to clients and to peers, when their ports are bound to 1 and 2.
fn advertised(line: &str) -> String {
    let settings = node(line).unwrap();
    let both = [settings.advertised(&settings.listeners()[0], 1), settings.advertised_to_peers(2)];
    both.map(|address| address.map_or("-".into(), |it| it.to_string())).join(" ")
}

#[test]
fn a_node_advertises_the_ports_that_it_bound() {
    assert_eq!(advertised("listen=[::1]:0"), "[::1]:1 -");
    assert_eq!(advertised("listen=a:0 peer.listen=b:0"), "a:1 b:2");
    assert_eq!(advertised("listen=a:0 advertise=b:7"), "b:7 -");
}

#[test]
fn a_wildcard_advertises_the_address_by_which_the_node_is_reached() {
    assert_eq!(advertised("listen=0.0.0.0:9092"), "- -");
    let voter = "listen=0.0.0.0:9092 controller.quorum.voters=1@a:2,2@b:2";
    assert_eq!(advertised(voter), "a:1 a:2");
    assert_eq!(advertised(&format!("{voter} peer.listen=:5")), "a:1 a:2");
}

#[test]
fn an_address_that_others_could_not_use_is_refused() {
    let observer = "node.id=4 controller.quorum.voters=1@10.0.0.1:2";
    for (line, advice) in [
        ("advertise=0.0.0.0:1", "--advertise"),
        ("controller.quorum.voters=1@a:1,2@b:1", "--advertise"),
        ("controller.quorum.voters=1@a:1,2@b:1 listen=:1 advertise=localhost:1", "--advertise"),
        ("controller.quorum.voters=1@a:1,2@0.0.0.0:1", "Nobody can connect"),
        ("controller.quorum.voters=2@:1 peer.listen=a:1", "nobody can connect"),
        ("controller.quorum.voters=1@localhost:1,2@b:1", "--peer-advertise"),
        (observer, "--peer-listen"),
        (&format!("{observer} peer.listen=[::]:1"), "--peer-advertise"),
        ("process.roles=broker", "--voters"),
        ("process.roles=broker controller.quorum.voters=1@a:1", "--node-id"),
        ("controller.quorum.voters=1@a:1,1@b:1", "twice"),
        ("controller.quorum.voters=1@a:0", "Nobody can connect"),
        ("listen=::1:9092", "HOST:PORT"),
    ] {
        assert!(error_message(line).contains(advice), "{line}: {}", error_message(line));
    }
}

#[test]
fn a_controller_needs_no_address_for_clients() {
    node("process.roles=controller controller.quorum.voters=1@a:1").unwrap();
}

#[test]
fn kafkas_listeners_set_the_addresses_unless_ours_do() {
    let kafka = "listeners=PLAINTEXT://:9092,CONTROLLER://:9093 controller.listener.names=CONTROLLER \
                 advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093 \
                 listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL";
    let settings = node(kafka).unwrap();
    assert_eq!(settings.listen.to_string(), "[::]:9092");
    assert_eq!(advertised(kafka), "localhost:9092 -");
    let protected = format!("{kafka} peer.secret.file=a");
    let peer_port = node(&protected).unwrap().peer_listen.unwrap();
    assert_eq!(peer_port.to_string(), "[::]:9093");
    assert_eq!(advertised(&protected), "localhost:9092 localhost:9093");
    let ours = node(&format!("{kafka} listen=a:5")).unwrap();
    assert_eq!(ours.listen.to_string(), "a:5");
    assert!(error_message("listeners=PLAINTEXT://a:1,PLAINTEXT://b:2").contains("different name"));
}

#[test]
fn a_node_that_was_meant_to_join_a_quorum_does_not_start_its_own() {
    let servers = |list| format!("controller.quorum.bootstrap.servers={list}");
    for list in ["a:9093", "localhost:9093,localhost:9094"] {
        assert_eq!(node(&servers(list)), Err(SettingsError::VotersWithoutIds));
    }
    node(&servers("localhost:9093")).unwrap();
    node(&servers("a:9093 listen=b:1 controller.quorum.voters=1@a:9093")).unwrap();
}

#[test]
fn an_address_is_read_however_kafka_lets_it_be_written() {
    for (written, meant) in [
        (":1", "[::]:1"),
        (":::1", "[::]:1"),
        ("0.0.0.0:1", "0.0.0.0:1"),
        ("::1:1", "[::1]:1"),
        ("[0:0:0:0:0:0:0:1]:1", "[::1]:1"),
        ("[::ffff:10.0.0.1]:1", "10.0.0.1:1"),
        ("[fe80::1%eth0]:1", "[fe80::1%eth0]:1"),
        ("Kafka_1.example.com.:1", "Kafka_1.example.com.:1"),
    ] {
        let settings = node(&format!("listeners=PLAINTEXT://{written}")).unwrap();
        assert_eq!(settings.listen.to_string(), meant);
    }
    for written in ["*:1", "a", "[::1]", "[a]:1", "a:65536", "[::1%]:1"] {
        assert!(error_message(&format!("listen={written}")).contains("HOST:PORT"), "{written}");
    }
}

#[test]
fn a_lone_node_opens_no_peer_port_that_would_be_unprotected() {
    for voter in ["kafka:9093", "0.0.0.0:9093", ":9093"] {
        let line = format!("controller.quorum.voters=1@{voter} advertise=localhost:9092");
        assert!(node(&line).unwrap().keeps_peer_port_closed());
        assert_eq!(advertised(&line), "localhost:9092 -");
    }
    let lone = "controller.quorum.voters=1@kafka:9093 advertise=localhost:9092";
    for more in ["peer.secret.file=a", "peer.listen=kafka:9093", "process.roles=controller"] {
        let settings = node(&format!("{lone} {more}")).unwrap();
        assert_eq!(settings.peer_listen.unwrap().to_string(), "kafka:9093");
    }
}

#[test]
fn a_broker_without_a_controller_listener_uses_the_voters_port_number() {
    let broker = "node.id=4 process.roles=broker controller.listener.names=CONTROLLER \
                  listeners=OUT://:9092,IN://:9093 inter.broker.listener.name=IN \
                  listener.security.protocol.map=OUT:PLAINTEXT,IN:PLAINTEXT \
                  advertised.listeners=OUT://localhost:29092,IN://b:9093";
    let line = format!("{broker} controller.quorum.voters=1@a:9093");
    assert_eq!(node(&line).unwrap().peer_listen.unwrap().to_string(), "[::]:9094");
    assert_eq!(advertised(&line), "localhost:29092 b:9094");
    let on_a_voters_host = format!("{broker} controller.quorum.voters=1@b:1");
    assert!(error_message(&on_a_voters_host).contains("--peer-listen"));
}
