//! A node whose standard error is a pipe that nobody reads.

use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;
use std::thread;

use serde_json::Value;
use skidway_test_kit::{HANG_TIMEOUT, Node};

/// A running node that has logged a line of over 100 bytes for each of `connections`.
fn node_with_an_unread_log(connections: usize) -> (Node, PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    let mut node = Node::isolated().with("--log-format", "json");
    node.start_with(|command| _ = command.env("RUST_LOG", "skidway=debug").stderr(writer));
    for _ in 0..connections {
        let mut stream = TcpStream::connect(node.address()).unwrap();
        stream.set_read_timeout(Some(HANG_TIMEOUT)).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(stream.read(&mut [0]).expect("the node is blocked"), 0);
    }
    (node, reader)
}

#[test]
fn a_node_serves_and_stops_while_its_log_is_not_read() {
    let (mut node, _unread) = node_with_an_unread_log(1000);
    assert_eq!(node.create_topic(1, &[]).write(0, b"paid"), 0);
    node.stop();
}

#[test]
fn a_reader_that_resumes_is_told_how_many_lines_it_missed_and_gets_the_last() {
    const CONNECTIONS: usize = 10_000;
    let (mut node, reader) = node_with_an_unread_log(CONNECTIONS);
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        for line in BufReader::new(reader).lines() {
            let line: Value = serde_json::from_str(&line.unwrap()).unwrap();
            sender.send(line).unwrap();
        }
    });
    let (mut seen, mut dropped) = (0, 0);
    while seen + dropped < CONNECTIONS {
        let line = lines.recv_timeout(HANG_TIMEOUT).expect("lines are missing");
        seen += usize::from(line["message"] == "a client's connection ended");
        dropped += line["lines"].as_u64().unwrap_or(0) as usize;
    }
    assert!(dropped > 0, "the queue has no bound");
    node.stop();
    // It holds the other end of the pipe too.
    drop(node);
    assert_eq!(lines.iter().last().unwrap()["message"], "stopped");
}
