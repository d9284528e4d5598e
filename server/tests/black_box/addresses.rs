//! Addresses as people write them. Wildcards are in the interop suite `containers`, which has
//! networks of its own.

use crate::client::batch_of;
use crate::node::Node;

#[test]
fn a_lone_voter_with_a_name_that_only_its_container_knows_serves_and_can_grow_later() {
    let mut node = Node::new().with("--voters", "1@kafka.invalid:9093");
    node.change(
        "--advertise",
        format!("localhost:{}", node.address().port()),
    );
    node.start();
    node.await_line("opens no peer port");
    assert_eq!(
        &*node.client().metadata().unwrap().brokers[0].host,
        "localhost"
    );
    node.stop();

    let mut node = node.without("--advertise").started();
    node.client().create(1, 1, &[]);
    node.client().produce(0, &batch_of(b"kept").finish());
    node.stop();

    let other = Node::new().with("--node-id", 2).with("--roles", "broker");
    let voters = format!("1@{}", node.peer_address());
    let node = node.with("--voters", &voters).started();
    let peer_port = other.peer_address();
    let _other = (other
        .with("--voters", &voters)
        .with("--peer-listen", peer_port))
    .started();
    assert_eq!(node.client().metadata().unwrap().brokers.len(), 2);
    assert_eq!(node.client().read(0, 1), [b"kept"]);
}

#[test]
fn an_address_that_only_leads_to_this_machine_is_refused_with_the_flag_for_it() {
    let mut node = Node::new().with("--listen", "192.0.2.1:9092");
    node.spawn();
    node.assert_refuses(&["192.0.2.1:9092", "--advertise"]);
}
