//! Limits that hold for the whole node, however many shards it has.

use std::time::Duration;

use futures::future::{join, join_all};
use skidway_protocol::ResponseError::{InvalidCommitOffsetSize, PolicyViolation};
use skidway_protocol::StrBytes;
use skidway_protocol::messages::FetchRequest;
use skidway_records::{CheckedBatch, Codecs, Compression, MAX_INFLATED_SIZE};
use skidway_simulator::{Acks, ClientError, Cluster, Coordinator, NodeSpec, commit_request};

use crate::fetching::{fetch, fetch_during, sizes};
use crate::raw_client::RawClient;
use crate::{MINUTE, ONE, ORDERS, batch_of, orders};

const SHARDS: [usize; 3] = [1, 8, 64];
const PARTITIONS: i32 = 32;
const SECOND: Duration = Duration::from_secs(1);

fn node(shards: usize, change: impl FnOnce(NodeSpec) -> NodeSpec) -> Cluster {
    let spec = NodeSpec { open_files: 1 << 16, ..NodeSpec::alone(1).shards(shards) };
    Cluster::with_nodes([change(spec)], 7).with_topic(orders().partitions(PARTITIONS))
}

fn write(cluster: &Cluster, partitions: impl IntoIterator<Item = i32>, batch: &CheckedBatch) {
    for index in partitions {
        cluster
            .block_on(cluster.client().produce(ONE, (ORDERS.0, index), batch, Acks::All))
            .unwrap();
    }
}

fn long_poll() -> FetchRequest {
    fetch(PARTITIONS).with_min_bytes(1).with_max_wait_ms(20_000)
}

/// Has `count` clients send `request` at once, and read nothing.
fn send_from_many(cluster: &Cluster, count: usize, request: &FetchRequest) -> Vec<RawClient> {
    let clients = Vec::from_iter((0..count).map(|_| RawClient::connect(cluster, ONE, "app")));
    cluster.block_on(join_all(clients.iter().map(|it| it.send(it.frame(12, request)))));
    clients
}

/// The bytes that a new client fetches with `request`, and how long that takes.
async fn timed(
    cluster: &Cluster,
    mut client: RawClient,
    request: FetchRequest,
) -> (usize, Duration) {
    let start = cluster.client().host().now();
    let reply = client.call(12, &request).await.unwrap();
    (sizes(&reply).iter().sum(), cluster.client().host().now() - start)
}

fn gauge(cluster: &Cluster, name: &str) -> usize {
    cluster.run_for(SECOND);
    cluster.node(ONE).metric(name) as usize
}

fn fetched_bytes(cluster: &Cluster) -> usize {
    cluster.counts().get("fetched_bytes") as usize
}

#[test]
fn a_waiting_fetch_is_charged_the_same_few_kibibytes_until_its_client_leaves() {
    let charged = SHARDS.map(|shards| {
        let cluster = node(shards, |spec| spec);
        let waiting = send_from_many(&cluster, 20, &long_poll());
        let each = gauge(&cluster, "reply_memory_bytes") / waiting.len();
        drop(waiting);
        assert_eq!(gauge(&cluster, "reply_memory_bytes"), 0);
        write(&cluster, 0..PARTITIONS, &batch_of(100).finish());
        assert_eq!(fetched_bytes(&cluster), 0, "{shards} shards read for clients that had left");
        each
    });
    assert!((4 << 10..11 << 10).contains(&charged[0]), "{charged:?}");
    assert_eq!(charged, [charged[0]; 3]);
}

#[test]
fn a_fetch_with_no_room_to_wait_gets_records_at_once_and_an_empty_reply_after_a_pause() {
    const MEMORY: usize = 8 << 20;
    for shards in SHARDS {
        let cluster = node(shards, |spec| spec.memory(MEMORY));
        let endless = long_poll().with_min_bytes(1 << 20);
        let _waiting = send_from_many(&cluster, 100, &endless);
        let charged = gauge(&cluster, "reply_memory_bytes");
        assert!((MEMORY / 14..MEMORY / 10).contains(&charged), "{shards} shards: {charged}");

        let poll = || timed(&cluster, RawClient::connect(&cluster, ONE, "app"), long_poll());
        let (bytes, took) = cluster.block_on(poll());
        assert!(bytes == 0 && (SECOND / 2..SECOND).contains(&took), "{shards} shards: {took:?}");
        write(&cluster, [5], &batch_of(100).finish());
        let (bytes, took) = cluster.block_on(poll());
        assert!(bytes > 0 && took < SECOND / 10, "{shards} shards: {took:?}");
    }
}

#[test]
fn a_fetch_that_waits_for_min_bytes_reads_each_byte_once() {
    let size = batch_of(100).size();
    for shards in SHARDS {
        let cluster = node(shards, |spec| spec);
        let request = fetch(PARTITIONS).with_min_bytes(4 * size as i32).with_max_wait_ms(2000);
        let (sizes, intervals) = fetch_during(&cluster, request, &[3, 3, 20, 3]);
        assert_eq!((sizes[3], sizes[20], intervals), (3 * size, size, 4), "{shards} shards");
        assert_eq!(fetched_bytes(&cluster), 4 * size, "{shards} shards");
    }
}

#[test]
fn a_reply_is_filled_in_the_order_asked_and_nothing_more_is_read() {
    let (batch, size) = (batch_of(100).finish(), batch_of(100).size());
    for shards in SHARDS {
        let cluster = node(shards, |spec| spec);
        let batches_fetched = |request: FetchRequest| {
            let before = fetched_bytes(&cluster);
            let sizes = sizes(&cluster.call(ONE, 12, &request).unwrap());
            assert_eq!(fetched_bytes(&cluster) - before, sizes.iter().sum::<usize>());
            let batches = sizes.into_iter().map(|bytes| bytes / size).enumerate();
            Vec::from_iter(batches.filter(|&(_, count)| count > 0))
        };
        let at_most = |batches| fetch(PARTITIONS).with_max_bytes(batches * size as i32);
        write(&cluster, [31; 3], &batch);
        assert_eq!(batches_fetched(at_most(3)), [(31, 3)], "{shards} shards");

        write(&cluster, (2..31).chain(2..31), &batch);
        assert_eq!(batches_fetched(at_most(5)), [(2, 2), (3, 2), (4, 1)], "{shards} shards");
        assert_eq!(batches_fetched(at_most(0)), [(2, 1)], "{shards} shards");
        let mut narrow = fetch(PARTITIONS);
        narrow.topics[0].partitions.iter_mut().for_each(|it| it.partition_max_bytes = 1);
        assert_eq!(batches_fetched(narrow), [(2, 1)], "{shards} shards");
    }
}

#[test]
fn fetches_share_the_reply_memory_and_one_that_lacks_it_goes_on_when_any_shard_frees_some() {
    const REPLIES: usize = 1 << 20;
    for shards in SHARDS {
        let cluster = node(shards, |spec| spec.memory(8 * REPLIES));
        write(&cluster, 0..PARTITIONS, &batch_of(20_000).finish());
        cluster.sim().network().set_socket_buffer(4 << 10);
        let first = send_from_many(&cluster, 1, &fetch(PARTITIONS));
        cluster.run_for(SECOND / 5);
        let held = fetched_bytes(&cluster);
        assert!((REPLIES / 5 * 2..=REPLIES / 2).contains(&held), "{shards} shards: {held}");

        let many = send_from_many(&cluster, 40, &fetch(PARTITIONS));
        cluster.run_for(SECOND / 5);
        let held = fetched_bytes(&cluster);
        assert!((REPLIES..=REPLIES / 2 * 3).contains(&held), "{shards} shards: {held}");
        let starved = timed(&cluster, RawClient::connect(&cluster, ONE, "app"), long_poll());
        let leave = async {
            cluster.client().host().sleep(SECOND / 2).await;
            drop((first, many));
        };
        let ((bytes, took), ()) = cluster.block_on(join(starved, leave));
        assert!(bytes > 0 && (SECOND / 2..2 * SECOND).contains(&took), "{shards} shards: {took:?}");
    }
}

#[test]
fn a_node_has_its_fetch_session_slots_and_a_session_keeps_its_own() {
    for shards in SHARDS {
        let cluster = node(shards, |spec| spec.set("max.incremental.fetch.session.cache.slots", 3));
        let call = |client: &mut RawClient, request: FetchRequest| {
            let reply = cluster.block_on(client.call(12, &request)).unwrap();
            assert_eq!(reply.error_code, 0);
            reply.session_id
        };
        let open = || {
            let mut client = RawClient::connect(&cluster, ONE, "app");
            (call(&mut client, fetch(PARTITIONS).with_session_epoch(0)), client)
        };
        let mut sessions = Vec::from_iter((0..6).map(|_| open()).filter(|&(id, _)| id != 0));
        assert_eq!(sessions.len(), 3, "{shards} shards");
        for (id, client) in &mut sessions {
            let next = FetchRequest::default().with_session_id(*id).with_session_epoch(1);
            assert_eq!(call(client, next), *id);
        }
        sessions.pop();
        cluster.run_for(SECOND / 10);
        assert_ne!(open().0, 0);
    }
}

#[test]
fn all_shards_inflate_into_one_large_buffer_which_is_charged_and_then_freed() {
    let bomb = batch_of(5 << 20).compress(Compression::Zstd(1), &mut Codecs::default());
    for shards in SHARDS {
        let cluster = node(shards, |spec| spec.memory(256 << 20));
        write(&cluster, 0..8, &bomb);
        cluster.run_for(SECOND);
        let memory = cluster.node(ONE).handle().unwrap().memory();
        assert_eq!(memory.inflation.size(), MAX_INFLATED_SIZE);
        assert!(memory.whole.used() >= MAX_INFLATED_SIZE);
        cluster.run_for(10 * SECOND);
        assert_eq!(memory.inflation.size(), 0);
        assert!(memory.whole.used() < MAX_INFLATED_SIZE);
    }
}

/// Calls `add` with ever new names until it fails, and gives the error.
fn add_until_refused(
    cluster: &Cluster,
    kind: Coordinator,
    add: impl Fn(StrBytes) -> Result<(), ClientError>,
) -> ClientError {
    let name = |number: usize| StrBytes::from_string(format!("{number:01000}"));
    cluster
        .eventually(|| cluster.block_on(cluster.client().coordinator(ONE, kind, &name(0))))
        .unwrap();
    cluster.run_for(SECOND);
    (0..1000).find_map(|number| add(name(number)).err()).expect("there is a limit")
}

/// New groups and ids may have three quarters of a mebibyte.
fn assert_is_full(cluster: &Cluster, name: &str) {
    let used = gauge(cluster, name);
    assert!((760 << 10..=(768 + 40) << 10).contains(&used), "{name} is {used}");
}

#[test]
fn groups_may_fill_group_memory_from_one_shard_or_from_many() {
    for (shards, partitions) in [(1, 4), (8, 8), (64, 1)] {
        let limited = |spec: NodeSpec| {
            spec.set("group.memory", "1MiB").set("offsets.topic.num.partitions", partitions)
        };
        let cluster = node(shards, limited);
        let commit = |group| {
            let mut request = commit_request(group, ORDERS, 1);
            request.topics[0].partitions[0].committed_metadata = Some("x".repeat(4000).into());
            let reply = cluster.call(ONE, 9, &request)?;
            ClientError::check(reply.topics[0].partitions[0].error_code, None)
        };
        let refusal = add_until_refused(&cluster, Coordinator::Group, commit);
        assert_eq!(refusal.code(), Some(InvalidCommitOffsetSize));
        assert_is_full(&cluster, "group_memory_bytes");
    }
}

#[test]
fn transactional_ids_may_fill_transaction_memory_from_one_shard_or_from_many() {
    for (shards, partitions) in [(1, 4), (8, 8), (64, 1)] {
        let limited = |spec: NodeSpec| {
            spec.set("transaction.memory", "1MiB")
                .set("transaction.state.log.num.partitions", partitions)
        };
        let cluster = node(shards, limited);
        let init = |id| {
            cluster.block_on(cluster.client().init_transactions(ONE, &id, MINUTE, None)).map(drop)
        };
        let refusal = add_until_refused(&cluster, Coordinator::Transaction, init);
        assert_eq!(refusal.code(), Some(PolicyViolation));
        assert_is_full(&cluster, "transaction_memory_bytes");
    }
}
