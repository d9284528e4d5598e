//! Addresses as people write them. Wildcards are in the interop suite `containers`, which has
//! networks of its own.

use skidway_test_kit::{Node, wait_until};

#[test]
fn a_lone_voter_with_a_name_that_only_its_container_knows_serves_and_can_grow_later() {
    let mut node = Node::isolated().with("--voters", "1@kafka.invalid:9093");
    node.change("--advertise", format!("localhost:{}", node.address().port()));
    node.start();
    node.await_line("opens no peer port");
    assert_eq!(&*node.client().metadata().unwrap().brokers[0].host, "localhost");
    node.stop();

    let mut node = node.without("--advertise").started();
    node.create_topic(1, &[]).write(0, b"kept");
    node.stop();

    let voters = format!("1@{}", node.peer_address());
    let node = node.with("--voters", &voters).started();
    let _other = Node::isolated().member(2, "broker", &voters).started();
    // Each node applies new metadata in its own time.
    wait_until("both are listed", || node.client().metadata().unwrap().brokers.len() == 2);
    assert_eq!(node.client().read(0, 1), [b"kept"]);
}

#[test]
fn a_listen_address_that_is_not_local_is_refused_with_a_hint_of_advertise() {
    let mut node = Node::isolated().with("--listen", "192.0.2.1:9092");
    node.assert_refuses_to_start(&["192.0.2.1:9092", "--advertise"]);
}
