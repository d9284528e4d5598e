//! Finding the cluster, or saying why not. Every address is on a node's own loopback IP.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::thread;

use skidway_test_kit::Node;

use super::{Skidway, skidway_at};

const COMMANDS: [&str; 5] =
    ["topic list", "produce a", "consume a", "group list", "cluster status"];

#[test]
fn a_broker_that_is_not_running_is_named() {
    let address = Node::isolated().address();
    for command in COMMANDS {
        skidway_at(address, command).fails(3, &[&address.to_string(), "refused"]);
    }
}

#[test]
fn a_broker_that_advertises_the_wrong_address_is_explained() {
    let node = Node::isolated();
    let wrong = SocketAddr::new(node.address().ip(), 21099).to_string();
    let node = node.with("--advertise", &wrong).started();
    for command in COMMANDS {
        skidway_at(node.address(), command).fails(3, &[&wrong, "--advertise"]);
    }
}

#[test]
fn a_server_that_is_silent_or_no_broker_is_given_up() {
    let listener = TcpListener::bind((Node::isolated().address().ip(), 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        (listener, stream)
    });
    skidway_at(address, "topic list").fails(1, &[&address.to_string()]);
    let _silent = server.join().unwrap();
    Skidway::new(&format!("topic list --bootstrap {address} --timeout 100ms"))
        .fails(3, &[&address.to_string()]);
}

#[test]
fn the_variable_that_names_the_cluster_yields_to_the_flag_and_is_no_setting() {
    let (mut node, absent) = (Node::isolated(), Node::isolated().address().to_string());
    node.start_with(|it| _ = it.env("SKIDWAY_BOOTSTRAP", &absent));
    let listing = skidway_at(node.address(), "topic list");
    assert_eq!(listing.with(|it| it.env("SKIDWAY_BOOTSTRAP", &absent)).text(), "");
}
