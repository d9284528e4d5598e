//! The HTTP port.

use std::io::Write;
use std::net::TcpStream;

use anyhow::ensure;

use crate::client::batch_of;
use crate::eventually;
use crate::node::{Node, exchange, get};

#[test]
fn metrics_count_what_each_shard_did() {
    let node = Node::new().started();
    let mut client = node.client();
    client.create(2, 1, &[]);
    for partition in [0, 1, 1] {
        client.produce(partition, &batch_of(b"counted").finish());
    }
    eventually(|| {
        let (_, page) = get(node.http_address(), "/metrics?from=test")?;
        assert!(page.ends_with("# EOF\n"));
        let start = "skidway_produced_records_total{shard=";
        let samples = page.lines().filter(|line| line.starts_with(start));
        let mut counts = Vec::from_iter(samples.filter_map(|line| line.rsplit(' ').next()));
        counts.sort();
        ensure!(counts == ["1", "2"], "{page}");
        Ok(())
    });
}

#[test]
fn a_node_that_waits_for_its_quorum_is_live_but_not_ready() {
    let (node, absent) = (Node::new(), Node::new());
    let voters = format!("1@{},2@{}", node.peer_address(), absent.peer_address());
    let mut node = node.with("--voters", voters);
    node.spawn();
    node.await_line("listening for peers on ");
    let status = |path| get(node.http_address(), path).unwrap().0;
    assert_eq!(
        (status("/health/live"), status("/health/ready")),
        (200, 503)
    );
    node.stop();
}

#[test]
fn a_wrong_request_gets_its_status() {
    let node = Node::new().started();
    let answer = |request: &[u8]| exchange(node.http_address(), request).unwrap();
    assert_eq!(answer(b"GET /<b> HTTP/1.0\r\n\r\n").0, 404);
    assert_eq!(answer(b"POST /metrics HTTP/1.1\r\n\r\n").0, 405);
    assert_eq!(answer(b"\x16\x03\x01").0, 400);
    assert_eq!(answer(&[b'G'; 16 << 10]).0, 400);
    assert_eq!(answer(b"HEAD /metrics HTTP/1.1\r\n\r\n"), (200, "".into()));
}

#[test]
fn clients_that_hang_do_not_keep_a_probe_out() {
    let node = Node::new().started();
    let hanging = [(); 100].map(|()| {
        let mut stream = TcpStream::connect(node.http_address()).unwrap();
        stream.write_all(b"GET /metr").unwrap();
        stream
    });
    assert_eq!(get(node.http_address(), "/health/live").unwrap().0, 200);
    let latest = hanging.last().unwrap();
    latest.set_nonblocking(true).unwrap();
    let still_open = latest.peek(&mut [0]).unwrap_err().kind() == std::io::ErrorKind::WouldBlock;
    assert!(still_open, "the probe waited until they timed out");
}
