//! The HTTP port.

use std::io::Write;
use std::net::TcpStream;

use anyhow::{Context, ensure};
use skidway_test_kit::client::{TopicClient, batch_of};
use skidway_test_kit::http::{exchange, get};
use skidway_test_kit::{Cluster, Node, eventually, wait_until};

#[test]
fn metrics_count_what_each_shard_did() {
    let node = Node::isolated().started();
    let mut client = node.create_topic(2, &[]);
    for partition in [0, 1, 1] {
        client.write(partition, b"counted");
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

/// Waits until `/metrics` has all of these lines.
fn await_samples(node: &Node, samples: &[&str]) -> String {
    eventually(|| {
        let page = node.metrics()?;
        for sample in samples {
            ensure!(page.lines().any(|it| it == *sample), "no {sample} in {page}");
        }
        Ok(page)
    })
}

#[test]
fn metrics_give_latencies_traffic_and_lag() {
    let node = Node::isolated().started();
    let mut client = node.create_topic(2, &[]);
    let batch = batch_of(b"counted").finish();
    for partition in [0, 0, 0, 1, 1] {
        client.produce(partition, &batch);
    }
    client.fetch(1, 0).unwrap();
    client.commit("readers", 0, 1);
    client.commit("readers", 1, 1);
    let size = batch.bytes().len();
    await_samples(
        &node,
        &[
            r#"skidway_group_lag{group="readers",topic="orders"} 3"#,
            r#"skidway_group_committed_offsets{group="readers",topic="orders"} 2"#,
            r#"skidway_topic_produced_records_total{topic="orders"} 5"#,
            &format!(r#"skidway_topic_fetched_bytes_total{{topic="orders"}} {}"#, 2 * size),
            r#"skidway_request_duration_seconds_count{api="Fetch"} 1"#,
            r#"skidway_request_duration_seconds_bucket{le="+Inf",api="Fetch"} 1"#,
        ],
    );
    for series in [
        r#"skidway_request_duration_seconds_sum{api="Produce"} "#,
        r#"skidway_disk_duration_seconds_sum{operation="write"} "#,
        r#"skidway_busy_seconds_total{shard="1"} "#,
        "process_resident_memory_bytes ",
        &format!("skidway_disk_available_bytes{{directory={:?}}} ", node.data_dir()),
    ] {
        // A scrape leaves out a disk that is slow to report its size.
        let value: f64 = eventually(|| {
            let page = node.metrics()?;
            let value = page.lines().find_map(|line| line.strip_prefix(series));
            Ok(value.context("it is missing")?.parse()?)
        });
        assert!(value > 0.0, "{series}");
    }
}

#[test]
fn lag_includes_the_partitions_of_other_nodes() {
    let cluster = Cluster::isolated(&[Cluster::COMBINED; 2]).started();
    let mut client = TopicClient::new(cluster.addresses.clone());
    client.create(2, 1, &[]);
    let leaders = client.partitions().unwrap();
    assert_ne!(leaders[0].leader_id, leaders[1].leader_id);
    for partition in [0, 0, 1, 1, 1] {
        client.write(partition, b"unread");
        client.commit("readers", partition, 1);
    }
    let lag = "skidway_group_lag{group=\"readers\",topic=\"orders\"} 3\n";
    let pages = || String::from_iter(cluster.nodes.iter().map(|it| it.metrics().unwrap()));
    wait_until("exactly one node shows the lag", || pages().matches(lag).count() == 1);
}

#[test]
fn no_group_can_forge_a_sample_or_spoil_a_scrape() {
    let node = Node::isolated().started();
    let mut client = node.create_topic(3, &[]);
    for partition in 0..3 {
        client.commit(r#"a"} 1\"#, partition, i64::MAX);
    }
    client.commit("b\nskidway_forged 1\x1b[2J", 0, 0);
    client.commit(&"c".repeat(1000), 0, -1);
    let huge =
        r#"skidway_group_committed_offsets{group="a\"} 1\\",topic="orders"} 9223372036854775807"#;
    let page = eventually(|| {
        let page = await_samples(&node, &[huge]);
        ensure!(page.matches("skidway_group_lag{").count() == 3);
        Ok(page)
    });
    for line in page.lines() {
        let is_harmless = line.len() < 500 && !line.contains(char::is_control);
        assert!(is_harmless && !line.starts_with("skidway_forged"), "{line}");
    }
}

#[test]
fn series_stay_bounded_however_many_groups_there_are() {
    let node = Node::isolated().started();
    let mut client = node.create_topic(1, &[]);
    client.write(0, b"unread");
    std::thread::scope(|scope| {
        for first in 0..20 {
            let mut client = client.another();
            let groups = (first..1020).step_by(20);
            scope.spawn(move || groups.for_each(|it| client.commit(&it.to_string(), 0, 1)));
        }
    });
    client.commit("slow", 0, 0);
    let slow = r#"skidway_group_lag{group="slow",topic="orders"} 1"#;
    let page = await_samples(&node, &[slow, "skidway_group_topics_omitted 21"]);
    assert_eq!(page.matches("skidway_group_lag{").count(), 1000);
}

#[test]
fn a_node_that_waits_for_its_quorum_is_live_but_not_ready() {
    let (node, absent) = (Node::isolated(), Node::isolated());
    let voters = format!("1@{},2@{}", node.peer_address(), absent.peer_address());
    let mut node = node.with("--voters", voters);
    node.spawn();
    node.await_line("listening for peers on ");
    let status = |path| get(node.http_address(), path).unwrap().0;
    assert_eq!((status("/health/live"), status("/health/ready")), (200, 503));
    assert_eq!((status("/metrics"), status("/status.json")), (200, 200));
    node.stop();
}

#[test]
fn a_wrong_request_gets_its_status() {
    let node = Node::isolated().started();
    let answer = |request: &[u8]| exchange(node.http_address(), request).unwrap();
    assert_eq!(answer(b"GET /nothing HTTP/1.0\r\n\r\n").0, 404);
    assert_eq!(answer(b"POST /metrics HTTP/1.0\r\n\r\n").0, 405);
    assert_eq!(answer(b"\x16\x03\x01").0, 400);
    assert_eq!(answer(&[b'G'; 16 << 10]).0, 431);
    assert_eq!(answer(b"HEAD /metrics HTTP/1.0\r\n\r\n"), (200, "".into()));
    let broken = b"GET /api/topics?filter=%ff%&page&unknown=-1 HTTP/1.0\r\n\r\n";
    assert_eq!(answer(broken).0, 200);
}

#[test]
fn a_connection_serves_several_requests_and_is_closed_once_it_stalls() {
    let node = Node::isolated().started();
    let probe = "GET /health/live HTTP/1.1\r\n\r\n";
    let requests = format!("{probe}{probe}GET /metr");
    let (_, rest) = exchange(node.http_address(), requests.as_bytes()).unwrap();
    assert_eq!(rest.matches("live\n").count(), 2);
}

#[test]
fn clients_that_hang_do_not_keep_a_probe_out() {
    let node = Node::isolated().started();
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
