//! Replicas that move between a node's shards, whatever else is going on.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, join, select};
use skidway_protocol::StrBytes;
use skidway_records::{BatchBuilder, Outcome, PartitionId, Sequence, Timestamp};
use skidway_sim::Outage;
use skidway_simulator::{
    Acks, Cluster, Coordinator, NewTopic, NodeId, NodeSpec, Offset, Protocol, TopicPartition,
    TransactionalProducer,
};

use crate::raw_client::{RawClient, fetch, produce_repeatedly};
use crate::{MINUTE, ONE, ORDERS, batch_of, orders, trio_with};

const SHARDS: usize = 3;
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// Where the second partition of the first topic goes.
const SECOND_DIR: &str = "/second";
const ON_SECOND_DIR: TopicPartition<'_> = ("orders", 1);

fn trio() -> Cluster {
    let spec = |it: NodeSpec| it.shards(SHARDS).set("transaction.state.log.num.partitions", 1);
    trio_with(spec, orders())
}

fn with_two_dirs(spec: NodeSpec) -> NodeSpec {
    spec.shards(SHARDS).set("log.dirs", [NodeSpec::DATA_DIR, SECOND_DIR].join(","))
}

pub(crate) fn id_of(cluster: &Cluster, (topic, index): TopicPartition<'_>) -> PartitionId {
    let image = cluster.node(ONE).handle().unwrap().image().unwrap();
    PartitionId { topic: image.topic_named(topic).unwrap().id, index }
}

/// It asks for every shard, of which the first that does not have the replica gets it.
fn start_move(cluster: &Cluster, node: NodeId, id: PartitionId) {
    (0..SHARDS).for_each(|shard| cluster.node(node).handle().unwrap().move_replica(id, shard));
}

/// Runs `work`, while each replica of [`ORDERS`] is sent to a random shard every few milliseconds.
fn while_moving<F: Future>(cluster: &Cluster, work: F) -> F::Output {
    let (id, mut rng) = (id_of(cluster, ORDERS), cluster.sim().rng());
    let moves = async {
        loop {
            cluster.client().host().sleep(MILLISECOND * rng.u32(1..4)).await;
            let node = cluster.node(NodeId(rng.i32(1..=3)));
            node.handle().unwrap().move_replica(id, rng.usize(..SHARDS));
        }
    };
    match cluster.block_on(select(pin!(work), pin!(moves))) {
        Either::Left((output, _)) => output,
        Either::Right(_) => unreachable!("the moves never end"),
    }
}

fn numbered(mut batch: BatchBuilder, number: usize) -> skidway_records::CheckedBatch {
    batch.push(Timestamp(-1), None, Some(number.to_string().as_bytes()), &[]);
    batch.finish()
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|it| it.to_string()).collect()
}

#[test]
fn a_pipelining_producer_and_a_consumer_notice_no_move() {
    const COUNT: usize = 300;
    const IN_FLIGHT: usize = 8;
    for acks in [0, 1, -1] {
        let cluster = trio();
        let (before, leader) = (cluster.partition(ORDERS), cluster.leader_of(ORDERS));
        let mut producer = RawClient::connect(&cluster, leader, "producer");
        let mut consumer = RawClient::connect(&cluster, leader, "consumer");
        let produce = async {
            for number in 0..COUNT {
                let batch = numbered(BatchBuilder::new(), number).into_bytes();
                let request = produce_repeatedly(batch, 1).with_acks(acks).with_timeout_ms(5000);
                if acks == 0 || number < IN_FLIGHT {
                    producer.send(producer.frame(9, &request)).await.unwrap();
                    cluster.client().host().sleep(MILLISECOND / 2).await;
                } else {
                    let reply = producer.call(9, &request).await.unwrap();
                    let reply = &reply.responses[0].partition_responses[0];
                    assert_eq!(
                        (reply.error_code, reply.base_offset),
                        (0, (number - IN_FLIGHT) as i64)
                    );
                }
            }
        };
        let consume = async {
            let mut end = 0;
            while end < COUNT as i64 {
                let reply = consumer.call(12, &fetch(end)).await.unwrap();
                let reply = &reply.responses[0].partitions[0];
                assert!(reply.error_code == 0 && reply.high_watermark >= end, "{reply:?}");
                end = reply.high_watermark;
            }
        };
        while_moving(&cluster, join(produce, consume));

        cluster.run_for(2 * SECOND);
        for node in cluster.nodes() {
            assert!(node.metric("moved_replicas") >= 3, "acks={acks}");
            assert_eq!(cluster.log_at(node.spec.id, ORDERS).unwrap().texts(), numbers(COUNT));
        }
        assert_eq!((cluster.partition(ORDERS), cluster.counts().get("isr_changes")), (before, 0));
    }
}

#[test]
fn a_fetch_with_records_of_another_partition_has_the_offsets_of_the_moving_one() {
    let cluster = trio_with(|it| it.shards(SHARDS), orders().partitions(2));
    for partition in [ORDERS, (ORDERS.0, 1)] {
        cluster.produce(partition, "paid", Acks::All).unwrap();
    }
    cluster.run_for(SECOND);
    let leader = cluster.leader_of(ORDERS);
    let (mut consumer, mut request) = (RawClient::connect(&cluster, leader, "consumer"), fetch(1));
    let with_records = fetch(0).topics[0].partitions[0].clone().with_partition(1);
    request.topics[0].partitions.push(with_records);
    while_moving(&cluster, async {
        for _ in 0..2000 {
            let reply = consumer.call(12, &request).await.unwrap();
            let answers = reply.responses[0].partitions.iter();
            let offsets = answers.map(|it| (it.error_code, it.high_watermark, it.log_start_offset));
            assert_eq!(Vec::from_iter(offsets), [(0, 1, 0); 2]);
        }
    });
    assert!(cluster.node(leader).metric("moved_replicas") >= 10);
}

#[test]
fn an_acknowledgement_that_waits_for_a_follower_outlasts_its_leaders_moves() {
    let cluster = trio();
    let (id, leader, host) =
        (id_of(&cluster, ORDERS), cluster.leader_of(ORDERS), cluster.client().host());
    let (slow, batch) = (cluster.others(leader)[0], batch_of(10).finish());
    cluster.machine(slow).disk().stall(SECOND);
    let began = host.now();
    let moves = async {
        for _ in 0..2 {
            host.sleep(100 * MILLISECOND).await;
            start_move(&cluster, leader, id);
        }
        host.sleep(100 * MILLISECOND).await;
        assert!(cluster.node(leader).metric("moved_replicas") >= 2);
    };
    let produce = async {
        let offset = cluster.client().produce(leader, ORDERS, &batch, Acks::All).await;
        (offset.unwrap(), host.now() - began >= SECOND)
    };
    assert_eq!(cluster.block_on(join(produce, moves)).0, (Offset(0), true));
}

#[test]
fn transactions_stay_whole_and_offsets_are_listed_across_moves() {
    let cluster = trio();
    let (client, id, leader) =
        (cluster.client(), StrBytes::from("till"), cluster.leader_of(ORDERS));
    let init = async || {
        let node = client.coordinator(ONE, Coordinator::Transaction, &id).await?;
        client.init_transactions(node, &id, MINUTE, None).await.map(|it| (it, node))
    };
    let (producer, coordinator) = cluster.eventually(|| cluster.block_on(init())).unwrap();
    let mut by = TransactionalProducer { id: id.clone(), producer, protocol: Protocol::Bumping };
    let transactions = async {
        for (round, outcome) in [Outcome::Commit, Outcome::Abort].repeat(8).into_iter().enumerate()
        {
            let batches = Vec::from_iter((0..4).map(|sequence| {
                let batch = BatchBuilder::new().producer(by.producer, Sequence(sequence));
                numbered(batch.transactional(), round / 2 * 4 + sequence as usize)
            }));
            let offsets = client.produce_in(leader, &by, ORDERS, &batches).await.unwrap();
            assert!(offsets.iter().all(Result::is_ok), "{offsets:?}");
            by.producer = client.end_transaction(coordinator, &by, outcome).await.unwrap();
            // Until its marker is written, the coordinator would refuse the next transaction.
            let end = Offset(5 * (round as i64 + 1));
            while client.list_offset(leader, ORDERS, None, -1).await.unwrap() < end {}
            client.host().sleep(50 * MILLISECOND).await;
        }
    };
    while_moving(&cluster, transactions);

    assert!(cluster.node(leader).metric("moved_replicas") >= 10);
    let read = cluster.block_on(client.read_committed(leader, ORDERS, Offset(0))).unwrap();
    assert_eq!(read.stable, read.end);
    assert_eq!(Vec::from_iter(read.values.into_iter().map(|(_, it)| it)), numbers(32));
}

#[test]
fn a_move_survives_whatever_comes_at_any_moment_of_it() {
    let mut cluster = Cluster::with_nodes([with_two_dirs(NodeSpec::alone(1))], 7);
    for step in 0..18 {
        let name = format!("topic{step}");
        let (topic, partition) =
            (cluster.create_topic(NewTopic::named(&name)).unwrap(), (&*name, 0));
        cluster.produce(partition, "paid", Acks::All).unwrap();
        start_move(&cluster, ONE, id_of(&cluster, partition));
        cluster.run_for(Duration::from_micros(30 << (step / 3)));
        match step % 3 {
            0 => cluster.shut_down(ONE),
            1 => cluster.lose_power(ONE),
            _ => {
                cluster.block_on(cluster.client().delete_topic(ONE, topic)).unwrap();
                cluster.run_for(5 * SECOND);
                let files = cluster.machine(ONE).disk().files();
                let is_left = |path: &str| path.contains(&format!("{name}-0"));
                assert!(
                    !files.iter().any(|(path, _)| is_left(&path.to_string_lossy())),
                    "{files:?}"
                );
                continue;
            }
        }
        cluster.restart(ONE);
        cluster.settle();
        assert_eq!(cluster.read_all(partition), ["paid"], "step {step}");
    }
}

#[test]
fn a_move_on_a_slow_disk_is_abandoned_and_what_it_held_back_is_appended() {
    let spec = NodeSpec::alone(1).shards(SHARDS);
    let cluster = Cluster::with_nodes([spec], 7).with_topic(orders());
    cluster.produce(ORDERS, "0", Acks::All).unwrap();
    cluster.machine(ONE).disk().stall(3 * SECOND);
    start_move(&cluster, ONE, id_of(&cluster, ORDERS));
    cluster.run_for(10 * MILLISECOND);
    let mut producer = RawClient::connect(&cluster, ONE, "producer");
    let request = produce_repeatedly(numbered(BatchBuilder::new(), 1).into_bytes(), 1);
    let reply = cluster.block_on(producer.call(9, &request.with_timeout_ms(5000))).unwrap();

    assert_eq!(reply.responses[0].partition_responses[0].error_code, 0);
    assert_eq!(cluster.read_all(ORDERS), numbers(2));
    assert_eq!(cluster.node(ONE).metric("moved_replicas"), 0);
}

#[test]
fn a_disk_that_hangs_in_a_move_or_a_deletion_holds_up_no_metadata() {
    let cluster = trio_with(with_two_dirs, orders().partitions(2));
    let (client, host) = (cluster.client(), cluster.client().host());
    cluster.produce(ON_SECOND_DIR, "paid", Acks::All).unwrap();
    let mut replicas = cluster.partition(ON_SECOND_DIR).replicas;
    let hung = replicas.pop().unwrap();
    cluster.machine(hung).disk().cut_off(SECOND_DIR, Outage::Silence);
    start_move(&cluster, hung, id_of(&cluster, ON_SECOND_DIR));

    let began = host.now();
    cluster.block_on(client.reassign(hung, ON_SECOND_DIR, Some(&replicas))).unwrap();
    cluster.block_on(client.create_topic(hung, &NewTopic::named("refunds"))).unwrap();
    assert!(cluster.block_on(client.metadata(hung)).unwrap().topics.contains_key("refunds"));
    assert!(host.now() - began < SECOND);

    // It comes back in the main directory, once the node has given the other up.
    replicas.push(hung);
    cluster.block_on(client.reassign(hung, ON_SECOND_DIR, Some(&replicas))).unwrap();
    cluster.settle();
    assert_eq!(cluster.log_at(hung, ON_SECOND_DIR).unwrap().texts(), ["paid"]);
}
