//! Too many clients, and clients that stall while they hold memory.

use std::time::Duration;

use skidway_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use skidway_protocol::messages::{
    ApiVersionsRequest, FindCoordinatorRequest, GroupId, JoinGroupRequest, MetadataRequest,
};
use skidway_simulator::{Cluster, NodeSpec};

use crate::administering::alter_request;
use crate::raw_client::{RawClient, fetch, produce};
use crate::{ONE, orders};

/// A connection from `machine`, if the broker keeps it.
fn admitted(cluster: &Cluster, machine: &str) -> Option<RawClient> {
    let mut client = RawClient::connect_from(cluster, machine, ONE, "app");
    let reply = cluster.block_on(client.call(0, &ApiVersionsRequest::default()));
    reply.map(|_| client)
}

fn set(cluster: &Cluster, name: &str, value: String) {
    const ALL_BROKERS: (i8, &str) = (4, "");
    let request = alter_request(ALL_BROKERS, &[(0, name, &value)]);
    let reply = cluster.call(ONE, 1, &request).unwrap();
    assert_eq!(reply.responses[0].error_code, 0, "{reply:?}");
}

#[test]
fn limits_on_connections_bind_each_address_and_all_and_change_while_running() {
    let cluster = Cluster::with_nodes([NodeSpec::alone(1).set("max.connections.per.ip", 2)], 7);
    let connect_many = |machine| Vec::from_iter((0..6).filter_map(|_| admitted(&cluster, machine)));
    let (mut greedy, modest) = (connect_many("greedy"), connect_many("modest"));
    assert_eq!((greedy.len(), modest.len()), (2, 2));
    assert_eq!(cluster.counts().get("refused_connections"), 8);

    greedy.pop();
    cluster.run_for(Duration::from_millis(100));
    greedy.extend(connect_many("greedy"));
    assert_eq!(greedy.len(), 2);

    let ip = cluster.sim().machine("proxy").ip();
    set(&cluster, "max.connections.per.ip.overrides", format!("{ip}:5"));
    let proxied = connect_many("proxy");
    assert_eq!(proxied.len(), 5);

    // The story's own client has one too.
    set(&cluster, "max.connections", (2 + 2 + 5 + 1 + 1).to_string());
    assert_eq!(connect_many("late").len(), 1);
}

#[test]
fn a_connection_is_closed_only_once_it_has_been_idle_for_too_long() {
    let spec = NodeSpec::alone(1).set("connections.max.idle.ms", 10_000);
    let cluster = Cluster::with_nodes([spec], 7);
    let mut client = admitted(&cluster, "client").unwrap();
    for (seconds, is_open) in [(9, true), (9, true), (11, false)] {
        cluster.run_for(Duration::from_secs(seconds));
        let reply = cluster.block_on(client.call(0, &ApiVersionsRequest::default()));
        assert_eq!(reply.is_some(), is_open);
    }
}

/// Every test of scarce memory must give the same outcome on each of these.
const SHARDS: [usize; 3] = [1, 8, 64];

/// It has 1 MiB for requests and as much for replies. Sockets hold little.
fn short_of_memory(shards: usize, partitions: i32) -> Cluster {
    let spec = NodeSpec::alone(1).shards(shards).memory(8 << 20);
    let spec = spec.set("offsets.topic.num.partitions", 1);
    let cluster = Cluster::with_nodes([spec], 7).with_topic(orders().partitions(partitions));
    cluster.sim().network().set_socket_buffer(8 << 10);
    cluster
}

/// Has `count` clients send `bytes` each, or as much as their sockets take, and do no more.
fn stall(
    cluster: &Cluster,
    count: usize,
    bytes: impl Fn(&RawClient) -> bytes::Bytes,
) -> Vec<RawClient> {
    let clients = Vec::from_iter((0..count).map(|_| RawClient::connect(cluster, ONE, "stalled")));
    let sent = futures::future::join_all(clients.iter().map(|it| it.send(bytes(it))));
    let (host, pause) = (cluster.client().host(), Duration::from_millis(200));
    cluster.block_on(host.within(pause, sent));
    cluster.run_for(pause);
    clients
}

/// How long a new client takes to write a record of `size` bytes and to read it back.
fn round_trip(cluster: &Cluster, size: usize) -> Duration {
    round_trip_of(&mut RawClient::connect(cluster, ONE, "app"), cluster, size)
}

fn round_trip_of(client: &mut RawClient, cluster: &Cluster, size: usize) -> Duration {
    let host = cluster.client().host();
    let start = host.now();
    cluster.block_on(async {
        let written = client.call(9, &produce(size)).await.unwrap();
        let request = fetch(written.responses[0].partition_responses[0].base_offset);
        loop {
            let read = &client.call(12, &request).await.unwrap().responses[0].partitions[0];
            assert_eq!(read.error_code, 0);
            if read.records.as_ref().unwrap().len() > size {
                return host.now() - start;
            }
        }
    })
}

#[test]
fn stalled_readers_get_only_so_many_records_and_hold_up_no_smaller_ones() {
    for shards in SHARDS {
        let cluster = short_of_memory(shards, 1);
        round_trip(&cluster, 100_000);
        let before = cluster.counts().get("fetched_bytes");
        let _stalled = stall(&cluster, 100, |it| it.frame(12, &fetch(0)));
        let held = cluster.counts().get("fetched_bytes") - before;
        assert!((1024 << 10..=1536 << 10).contains(&held), "they got {held}");

        assert!(round_trip(&cluster, 1000) < Duration::from_millis(100));
        assert_eq!(cluster.counts().get("dropped_connections"), 0);
        assert!(round_trip(&cluster, 100_000) < Duration::from_secs(3));

        // Eleven got a reply. They go, on whichever shard, until the rest hold under half of the memory.
        cluster.run_for(Duration::from_secs(10));
        let dropped = cluster.counts().get("dropped_connections");
        assert!((6..=11).contains(&dropped), "{dropped} were dropped");
    }
}

#[test]
fn clients_that_never_read_their_metadata_get_only_so_much_and_are_dropped() {
    for shards in SHARDS {
        let cluster = short_of_memory(shards, 1500);
        let before = cluster.counts().get("requests");
        let everything = MetadataRequest::default().with_topics(None);
        let _stalled = stall(&cluster, 60, |it| it.frame(12, &everything));
        // A reply has 39 kB, in a buffer of up to twice that.
        let answered = cluster.counts().get("requests") - before;
        assert!((20..=42).contains(&answered), "{answered} were answered");
        assert!(admitted(&cluster, "client").is_some());

        cluster.run_for(Duration::from_secs(15));
        assert_eq!(cluster.counts().get("requests") - before, 60 + 1);
        assert!(round_trip(&cluster, 100_000) < Duration::from_secs(1));
    }
}

#[test]
fn a_writer_waits_behind_stalled_ones_only_until_they_are_dropped_by_the_dozen() {
    for shards in SHARDS {
        let cluster = short_of_memory(shards, 1);
        let half = |it: &RawClient| it.frame(9, &produce(30_000)).slice(..15_000);
        let _stalled = stall(&cluster, 100, half);
        assert!(round_trip(&cluster, 1000) < Duration::from_millis(100));
        let waited = round_trip(&cluster, 30_000);
        assert!(waited < Duration::from_secs(15), "it waited {waited:?}");
        assert!(cluster.counts().get("dropped_connections") > 30);
    }
}

#[test]
fn a_client_that_has_been_at_work_waits_for_no_stalled_one_whatever_their_size() {
    const SIZE: usize = 60_000;
    for shards in SHARDS {
        let cluster = short_of_memory(shards, 1);
        let mut regular = RawClient::connect(&cluster, ONE, "app");
        let alone = round_trip_of(&mut regular, &cluster, SIZE);
        let _readers = stall(&cluster, 100, |it| it.frame(12, &fetch(0)));
        let half = |it: &RawClient| it.frame(9, &produce(SIZE)).slice(..SIZE / 2);
        let _writers = stall(&cluster, 100, half);
        for _ in 0..5 {
            let crowded = round_trip_of(&mut regular, &cluster, SIZE);
            assert!(crowded < 3 * alone, "{crowded:?} against {alone:?}");
        }
        assert_eq!(cluster.counts().get("dropped_connections"), 0);
    }
}

#[test]
fn oversized_requests_on_all_shards_overdraw_the_budget_one_at_a_time() {
    const SIZE: usize = 900_000;
    let cluster = short_of_memory(64, 1);
    let most = |it: &RawClient| it.frame(9, &produce(SIZE)).slice(..SIZE - 1);
    let _stalled = stall(&cluster, 64, most);
    cluster.run_for(Duration::from_secs(1));
    let held = cluster.node(ONE).metric("request_memory_bytes") as usize;
    assert!((SIZE..(1 << 20) + SIZE + 64 * (32 << 10)).contains(&held), "they hold {held}");
}

#[test]
fn large_requests_that_wait_on_many_shards_are_all_served() {
    let cluster = short_of_memory(64, 1);
    let clients = (0..64).map(|_| RawClient::connect(&cluster, ONE, "app"));
    let writes = Vec::from_iter(clients.map(async |mut client| {
        let reply = client.call(9, &produce(300_000)).await.unwrap();
        reply.responses[0].partition_responses[0].base_offset
    }));
    let mut offsets = cluster.block_on(futures::future::join_all(writes));
    offsets.sort();
    assert_eq!(offsets, Vec::from_iter(0..64));
}

#[test]
fn a_reader_that_is_slow_but_steady_gets_its_whole_reply_while_memory_is_spent() {
    let spec = NodeSpec::alone(1).shards(32).memory(64 << 20);
    let cluster = Cluster::with_nodes([spec], 7).with_topic(orders());
    for _ in 0..4 {
        round_trip(&cluster, 900_000);
    }
    cluster.sim().network().set_socket_buffer(64 << 10);
    let mut everything = fetch(0).with_max_bytes(50 << 20);
    everything.topics[0].partitions[0].partition_max_bytes = 50 << 20;
    // 300 kB a second.
    let pause = Duration::from_millis(100);
    let mut readers = Vec::from_iter((0..12).map(|_| RawClient::connect(&cluster, ONE, "wan")));
    let reads = readers.iter_mut().map(async |reader| {
        loop {
            reader.send(reader.frame(12, &everything)).await?;
            let size = reader.receive_slowly(cluster.client().host(), 30_000, pause).await?.len();
            if size > 900_000 {
                return Some(size);
            }
        }
    });
    let sizes = cluster.block_on(futures::future::join_all(reads));
    assert!(sizes.iter().all(Option::is_some), "{sizes:?}");
    assert!(sizes.iter().flatten().any(|&size| size > 2_700_000), "{sizes:?}");
    assert!(cluster.counts().get("starved_fetches") > 0);
    assert_eq!(cluster.counts().get("dropped_connections"), 0);
}

#[test]
fn a_member_that_waits_for_its_group_is_not_taken_for_a_slow_client() {
    let spec = NodeSpec::alone(1).memory(8 << 20).set("offsets.topic.num.partitions", 1);
    let spec = spec.set("group.initial.rebalance.delay.ms", 20_000);
    let cluster = Cluster::with_nodes([spec], 7).with_topic(orders());
    cluster.sim().network().set_socket_buffer(8 << 10);
    round_trip(&cluster, 100_000);
    cluster.call(ONE, 3, &FindCoordinatorRequest::default().with_key("shop".into())).unwrap();
    cluster.run_for(Duration::from_secs(1));

    let protocol = JoinGroupRequestProtocol::default().with_metadata(vec![7; 10_000].into());
    let join = JoinGroupRequest::default()
        .with_group_id(GroupId("shop".into()))
        .with_session_timeout_ms(30_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![protocol.with_name("range".into())]);
    let mut member = RawClient::connect(&cluster, ONE, "member");
    cluster.block_on(member.send(member.frame(1, &join))).unwrap();
    cluster.run_for(Duration::from_secs(6));
    let _readers = stall(&cluster, 100, |it| it.frame(12, &fetch(0)));
    let joined = cluster.block_on(member.receive::<JoinGroupRequest>(1));
    assert_eq!(joined.map(|it| (it.error_code, it.generation_id)), Some((0, 1)));
    assert!(cluster.counts().get("dropped_connections") > 0);
}
