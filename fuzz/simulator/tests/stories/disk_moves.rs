//! Replicas that move between a node's data directories, at an operator's request or by themselves.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use skidway_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use skidway_protocol::messages::{DescribeLogDirsRequest, IncrementalAlterConfigsRequest};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{BatchBuilder, Outcome, Sequence, Timestamp};
use skidway_sim::Outage;
use skidway_simulator::{
    Acks, Cluster, Coordinator, NewTopic, NodeId, NodeSpec, Offset, Protocol, TopicPartition,
    TransactionalProducer,
};

use crate::{MINUTE, ONE, ORDERS, batch_of, orders, send_sequence, trio_with};

const MAIN: &str = NodeSpec::DATA_DIR;
const SECOND: &str = "/second";
const THIRD: &str = "/third";
const RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
const MILLISECOND: Duration = Duration::from_millis(1);
const A_WHILE: Duration = Duration::from_secs(5);

fn with_dirs(spec: NodeSpec) -> NodeSpec {
    spec.set("log.dirs", [MAIN, SECOND, THIRD].join(","))
        .set("balancer.interval.ms", 500)
        .set("log.retention.check.interval.ms", 1000)
        .set("log.cleaner.backoff.ms", 1000)
        .set("transaction.state.log.num.partitions", 1)
}

/// One node, whose first partition is in [`MAIN`].
fn alone(topic: NewTopic) -> Cluster {
    Cluster::with_nodes([with_dirs(NodeSpec::alone(1))], 7).with_topic(topic)
}

/// Writes numbered records of about a kilobyte, and gives them.
fn fill(cluster: &Cluster, partition: TopicPartition<'_>, count: usize) -> Vec<String> {
    let values = Vec::from_iter((0..count).map(|it| format!("{it:1000}")));
    for value in &values {
        cluster.block_on(cluster.client().produce_value(ONE, partition, value, Acks::All)).unwrap();
    }
    values
}

fn ask(cluster: &Cluster, partition: TopicPartition<'_>, path: &str) -> Option<ResponseError> {
    let code = cluster.block_on(cluster.client().move_to_directory(ONE, partition, path));
    ResponseError::try_from_code(code.unwrap())
}

fn configure(cluster: &Cluster, name: &'static str, value: impl ToString) {
    let value = Some(value.to_string().into());
    let config = AlterableConfig::default().with_name(name.into()).with_value(value);
    let broker = AlterConfigsResource::default().with_resource_type(4);
    // The balancer's settings are for all brokers.
    let id = if name.starts_with("balancer.") { "" } else { "1" };
    let broker = broker.with_resource_name(id.into()).with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![broker]);
    assert_eq!(cluster.call(ONE, 1, &request).unwrap().responses[0].error_code, 0);
}

/// The directory, the size and the lag of a replica, or of its copy that `is_future`.
fn listed(
    cluster: &Cluster,
    (topic, index): TopicPartition<'_>,
    is_future: bool,
) -> Option<(String, i64, i64)> {
    let request = DescribeLogDirsRequest::default().with_topics(None);
    cluster.call(ONE, 4, &request).unwrap().results.into_iter().find_map(|dir| {
        let mut all = dir.topics.iter().find(|it| it.name.as_str() == topic)?.partitions.iter();
        let found = all.find(|it| (it.partition_index, it.is_future_key) == (index, is_future))?;
        Some((dir.log_dir.to_string(), found.partition_size, found.offset_lag))
    })
}

/// The directory of a replica, once no move and no leftover remains.
#[track_caller]
fn home(cluster: &Cluster, partition: TopicPartition<'_>) -> String {
    cluster.eventually(|| cluster.disks_settled(ONE)).unwrap();
    let files = cluster.machine(ONE).disk().files();
    assert!(files.iter().all(|(path, _)| !path.iter().any(|it| it == "set-aside")), "{files:?}");
    listed(cluster, partition, false).unwrap().0
}

#[track_caller]
fn move_to(cluster: &Cluster, partition: TopicPartition<'_>, path: &str) {
    assert_eq!(ask(cluster, partition, path), None);
    assert_eq!(home(cluster, partition), path);
}

#[test]
fn a_producer_notices_no_move_of_a_leader_or_a_follower() {
    for is_alone in [true, false] {
        let cluster = if is_alone { alone(orders()) } else { trio_with(with_dirs, orders()) };
        let (client, before) = (cluster.client(), cluster.partition(ORDERS));
        let (leader, ids, mut rng) = (before.leader.unwrap(), cluster.ids(), cluster.sim().rng());
        let values = Vec::from_iter((0..200).map(|it| format!("{it:500}")));
        let produce = async {
            for value in &values {
                let began = cluster.sim().elapsed();
                client.produce_value(leader, ORDERS, value, Acks::All).await.unwrap();
                assert!(cluster.sim().elapsed() - began < 100 * MILLISECOND);
                client.host().sleep(5 * MILLISECOND).await;
            }
        };
        let moves = async {
            for path in [SECOND, THIRD, MAIN].into_iter().cycle() {
                client.host().sleep(MILLISECOND * rng.u32(20..120)).await;
                for &node in &ids {
                    assert_eq!(client.move_to_directory(node, ORDERS, path).await.unwrap(), 0);
                }
            }
        };
        assert!(matches!(cluster.block_on(select(pin!(produce), pin!(moves))), Either::Left(_)));
        cluster.run_for(A_WHILE);
        for node in ids {
            assert!(cluster.node(node).metric("disk_moves") >= 3);
            assert_eq!(cluster.disks_settled(node), Ok(()));
            assert_eq!(cluster.log_at(node, ORDERS).unwrap().texts(), values);
        }
        assert_eq!((cluster.partition(ORDERS), cluster.counts().get("isr_changes")), (before, 0));
    }
}

/// Interrupts one move after another, each a little later, until one has ended in time. A record is
/// on its way meanwhile. `interrupt` is given the two directories, and leaves the node running.
fn at_every_step(interrupt: impl Fn(&mut Cluster, [&str; 2])) {
    let mut cluster = alone(orders());
    let mut values = fill(&cluster, ORDERS, 3);
    cluster.machine(ONE).disk().set_latency(MILLISECOND..MILLISECOND + Duration::from_micros(1));
    // Into the main directory and out of it, since the roster does not list what is there.
    let mut routes = [[MAIN, SECOND], [SECOND, THIRD], [THIRD, MAIN]].into_iter().cycle();
    for step in 0.. {
        let [from, to] = routes.next().unwrap();
        move_to(&cluster, ORDERS, from);
        let ended = cluster.node(ONE).metric("disk_moves");
        assert_eq!(ask(&cluster, ORDERS, to), None);
        let (client, value) = (cluster.client(), step.to_string());
        let mut is_acknowledged = false;
        let produce = async {
            client.host().sleep(MILLISECOND * step / 2).await;
            is_acknowledged = client.produce_value(ONE, ORDERS, &value, Acks::All).await.is_ok();
            std::future::pending::<()>().await
        };
        cluster.block_on(client.host().within(MILLISECOND * step, produce));
        let has_ended = cluster.node(ONE).metric("disk_moves") > ended;
        interrupt(&mut cluster, [from, to]);
        cluster.settle();
        assert!([from, to].contains(&&*home(&cluster, ORDERS)), "step {step}");
        let found = cluster.read_all(ORDERS);
        if is_acknowledged || found.len() > values.len() {
            values.push(value);
        }
        assert_eq!(found, values, "step {step}");
        if has_ended {
            return assert!(step > 20, "a move has more steps");
        }
    }
}

#[test]
fn a_crash_at_any_step_loses_nothing_and_the_move_ends_afterwards() {
    at_every_step(|cluster, [_, to]| {
        cluster.restart(ONE);
        cluster.settle();
        assert_eq!(home(cluster, ORDERS), to);
    });
}

#[test]
fn a_power_loss_at_any_step_loses_nothing() {
    at_every_step(|cluster, _| {
        cluster.lose_power(ONE);
        cluster.restart(ONE);
    });
}

#[test]
fn a_disk_that_fails_at_any_step_and_is_missing_at_the_next_start_loses_nothing() {
    for side in [0, 1] {
        at_every_step(|cluster, dirs| {
            let dir = if dirs[side] == MAIN { dirs[1 - side] } else { dirs[side] };
            cluster.machine(ONE).disk().cut_off(dir, Outage::Errors);
            cluster.run_for(50 * MILLISECOND);
            cluster.restart(ONE);
            cluster.eventually(|| cluster.node(ONE).readiness()).unwrap();
            cluster.lose_power(ONE);
            cluster.machine(ONE).disk().reconnect();
            cluster.restart(ONE);
        });
    }
}

#[test]
fn a_throttled_move_shows_its_lag_and_can_be_cancelled_or_sped_up() {
    let cluster = alone(orders());
    let values = fill(&cluster, ORDERS, 100);
    configure(&cluster, RATE, 10_000);
    assert_eq!(ask(&cluster, ORDERS, SECOND), None);
    cluster.run_for(A_WHILE);
    let (path, bytes, lag) = listed(&cluster, ORDERS, true).unwrap();
    assert!(path == SECOND && (35_000..55_000).contains(&bytes), "{path} {bytes}");
    assert!((45..70).contains(&lag), "{lag}");
    move_to(&cluster, ORDERS, MAIN);
    assert_eq!(listed(&cluster, ORDERS, true), None);

    configure(&cluster, RATE, 0);
    assert_eq!(ask(&cluster, ORDERS, THIRD), None);
    cluster.run_for(A_WHILE);
    assert_eq!(listed(&cluster, ORDERS, true), Some((THIRD.into(), 0, 100)));
    configure(&cluster, RATE, 1_000_000);
    assert_eq!((home(&cluster, ORDERS), cluster.read_all(ORDERS)), (THIRD.into(), values));
}

#[test]
fn a_replica_that_has_not_arrived_goes_to_the_directory_named_for_it() {
    let cluster = trio_with(with_dirs, orders().replicas(1).partitions(3));
    assert_eq!(ask(&cluster, ("later", 0), THIRD), Some(ResponseError::UnknownTopicOrPartition));
    cluster.create_topic(NewTopic::named("later")).unwrap();
    assert_eq!(home(&cluster, ("later", 0)), THIRD);

    let mut partitions = (0..3).map(|index| (ORDERS.0, index));
    let elsewhere = partitions.find(|&it| cluster.leader_of(it) != ONE).unwrap();
    assert_eq!(ask(&cluster, elsewhere, THIRD), Some(ResponseError::ReplicaNotAvailable));
    cluster.block_on(cluster.client().reassign(ONE, elsewhere, Some(&[ONE]))).unwrap();
    cluster.run_for(A_WHILE);
    assert_eq!((home(&cluster, elsewhere), cluster.counts().get("disk_moves")), (THIRD.into(), 0));
}

#[test]
fn a_directory_that_is_unknown_cordoned_too_small_or_offline_is_refused() {
    let cluster = alone(orders());
    fill(&cluster, ORDERS, 100);
    assert_eq!(ask(&cluster, ORDERS, "/fourth"), Some(ResponseError::LogDirNotFound));
    configure(&cluster, "cordoned.log.dirs", SECOND);
    assert_eq!(ask(&cluster, ORDERS, SECOND), Some(ResponseError::InvalidReplicaAssignment));
    cluster.create_topic(NewTopic::named("later").partitions(4)).unwrap();
    assert!((0..4).all(|index| home(&cluster, ("later", index)) != SECOND));

    configure(&cluster, "cordoned.log.dirs", "");
    cluster.machine(ONE).disk().set_volume(SECOND, used(&cluster, SECOND) + 50_000);
    assert_eq!(ask(&cluster, ORDERS, SECOND), Some(ResponseError::KafkaStorageError));
    cluster.machine(ONE).disk().cut_off(THIRD, Outage::Errors);
    assert_eq!(ask(&cluster, ORDERS, THIRD), Some(ResponseError::KafkaStorageError));
    assert_eq!(listed(&cluster, ORDERS, true), None);
}

fn used(cluster: &Cluster, dir: &str) -> u64 {
    let files = cluster.machine(ONE).disk().files().into_iter();
    files.filter(|it| it.0.starts_with(dir)).map(|it| it.1.next_multiple_of(4096)).sum()
}

#[test]
fn a_move_to_a_disk_that_fills_is_given_up() {
    let mut cluster = alone(orders());
    let values = fill(&cluster, ORDERS, 100);
    configure(&cluster, RATE, 50_000);
    assert_eq!(ask(&cluster, ORDERS, SECOND), None);
    cluster.machine(ONE).disk().set_volume(SECOND, used(&cluster, SECOND) + 50_000);
    assert_eq!(home(&cluster, ORDERS), MAIN);
    assert_eq!(cluster.node(ONE).metric("disk_move_failures"), 1);
    cluster.machine(ONE).disk().mend();
    cluster.restart(ONE);
    cluster.settle();
    assert_eq!((home(&cluster, ORDERS), cluster.read_all(ORDERS)), (MAIN.into(), values));
}

#[test]
fn retention_compaction_and_deletion_go_on_during_a_move() {
    let compacted = orders().config("cleanup.policy", "compact");
    for topic in [orders().config("retention.bytes", 60_000), compacted] {
        let mut cluster = alone(topic);
        let write = |numbers: std::ops::Range<usize>| {
            for number in numbers {
                let (mut batch, value) = (BatchBuilder::new(), format!("{number:1000}"));
                batch.push(Timestamp(-1), Some(&[number as u8 % 50]), Some(value.as_bytes()), &[]);
                let batch = batch.finish();
                cluster.block_on(cluster.client().produce(ONE, ORDERS, &batch, Acks::All)).unwrap();
            }
        };
        write(0..60);
        configure(&cluster, RATE, 2000);
        assert_eq!(ask(&cluster, ORDERS, SECOND), None);
        cluster.run_for(A_WHILE);
        write(60..200);
        cluster.run_for(2 * A_WHILE);
        let values = cluster.read_all(ORDERS);
        assert!(values.len() < 150 && listed(&cluster, ORDERS, true).is_some());
        configure(&cluster, RATE, 1_000_000);
        assert_eq!(home(&cluster, ORDERS), SECOND);
        cluster.lose_power(ONE);
        cluster.restart(ONE);
        cluster.settle();
        assert_eq!(cluster.read_all(ORDERS), values);

        configure(&cluster, RATE, 2000);
        assert_eq!(ask(&cluster, ORDERS, THIRD), None);
        cluster.run_for(A_WHILE);
        let id = crate::moving::id_of(&cluster, ORDERS).topic;
        cluster.block_on(cluster.client().delete_topic(ONE, id)).unwrap();
        cluster.run_for(A_WHILE);
        let files = cluster.machine(ONE).disk().files();
        assert!(files.iter().all(|it| !it.0.to_string_lossy().contains("orders")), "{files:?}");
    }
}

#[test]
fn a_copy_loses_the_records_that_its_replica_truncates() {
    let mut cluster = trio_with(with_dirs, orders().partitions(3));
    let mut partitions = (0..3).map(|index| (ORDERS.0, index));
    let partition = partitions.find(|&it| cluster.leader_of(it) == ONE).unwrap();
    let to = if home(&cluster, partition) == THIRD { SECOND } else { THIRD };
    let mut values = fill(&cluster, partition, 5);
    configure(&cluster, RATE, 4000);
    cluster.isolate(ONE);
    for _ in 0..20 {
        cluster.produce_at(ONE, partition, &"doomed".repeat(500), Acks::Leader).unwrap();
    }
    assert_eq!(ask(&cluster, partition, to), None);
    cluster.run_for(A_WHILE);
    assert!(cluster.node(ONE).metric("disk_move_bytes") > 10_000);
    cluster.produce(partition, "kept", Acks::All).unwrap();
    values.push("kept".into());
    cluster.heal();
    assert_eq!(home(&cluster, partition), to);
    assert_eq!(cluster.node(ONE).metric("truncations"), 1);
    cluster.lose_power(ONE);
    cluster.restart(ONE);
    cluster.settle();
    assert_eq!(cluster.log_at(ONE, partition).unwrap().texts(), values);
    assert_eq!(
        (cluster.counts().get("damage_found"), cluster.node(ONE).metric("truncations")),
        (0, 0)
    );
}

#[test]
fn transactions_and_producers_survive_moves_of_their_partition_and_of_their_coordinator() {
    let mut cluster = alone(orders());
    let (client, id) = (cluster.client(), StrBytes::from("till"));
    let init = async || {
        client.coordinator(ONE, Coordinator::Transaction, &id).await?;
        client.init_transactions(ONE, &id, MINUTE, None).await
    };
    let producer = cluster.eventually(|| cluster.block_on(init())).unwrap();
    let mut till = TransactionalProducer { id, producer, protocol: Protocol::Bumping };
    // So many that the index of aborted transactions and the idle producers get files.
    let idle = Vec::from_iter((0..40).map(|_| cluster.block_on(client.new_producer(ONE)).unwrap()));
    let retry = |cluster: &Cluster, &it| cluster.block_on(send_sequence(cluster, ONE, (it, 0)));
    let offsets = Vec::from_iter(idle.iter().map(|it| retry(&cluster, it).unwrap()));
    for number in 0..12 {
        let batch = batch_of(number).producer(till.producer, Sequence(0)).transactional().finish();
        let batches = [batch];
        let write = || cluster.block_on(client.produce_in(ONE, &till, ORDERS, &batches))?.remove(0);
        cluster.eventually(write).unwrap();
        cluster.run_for(A_WHILE / 5);
        for partition in [ORDERS, ("__transaction_state", 0)] {
            move_to(&cluster, partition, [SECOND, THIRD, MAIN][number % 3]);
        }
        let outcome = if number == 5 { Outcome::Commit } else { Outcome::Abort };
        let end = || cluster.block_on(client.end_transaction(ONE, &till, outcome));
        till.producer = cluster.eventually(end).unwrap();
    }
    cluster.run_for(A_WHILE);
    move_to(&cluster, ORDERS, SECOND);
    let files = cluster.machine(ONE).disk().files();
    for extension in ["txn", "producers"] {
        assert!(files.iter().any(|it| it.0.extension() == Some(extension.as_ref())), "{extension}");
    }
    cluster.lose_power(ONE);
    cluster.restart(ONE);
    cluster.settle();
    assert_eq!(Vec::from_iter(idle.iter().map(|it| retry(&cluster, it).unwrap())), offsets);
    let read = cluster.block_on(cluster.client().read_committed(ONE, ORDERS, Offset(40))).unwrap();
    assert_eq!(Vec::from_iter(read.values.into_iter().map(|it| it.1)), ["xxxxx"]);
    assert_eq!(read.stable, read.end);
}

#[test]
fn damage_that_nobody_can_repair_moves_with_the_only_replica() {
    let mut cluster = alone(orders());
    let values = fill(&cluster, ORDERS, 100);
    cluster.shut_down(ONE);
    let disk = cluster.machine(ONE).disk().clone();
    let is_first = |it: &(std::path::PathBuf, u64)| it.0.ends_with(format!("{:020}.log", 0));
    let mut files = disk.files().into_iter().filter(|it| it.0.starts_with("/data/logs"));
    disk.shorten(files.find(is_first).unwrap().0, 5000);
    cluster.restart(ONE);
    cluster.settle();
    move_to(&cluster, ORDERS, SECOND);
    let read = |from| cluster.block_on(cluster.client().read_log(ONE, ORDERS, Offset(from)));
    assert!(read(10).is_err());
    assert_eq!(read(50).unwrap().texts(), values[50..]);
}

/// [`SECOND`] is nine tenths full, with the four equal partitions of [`ORDERS`], all pinned
/// before a restart.
fn with_a_filling_disk() -> (Cluster, Vec<String>) {
    let mut cluster = alone(orders().partitions(4));
    let mut values = Vec::new();
    for index in 0..4 {
        move_to(&cluster, (ORDERS.0, index), SECOND);
        values = fill(&cluster, (ORDERS.0, index), 100);
    }
    cluster.restart(ONE);
    cluster.run_for(A_WHILE);
    cluster.machine(ONE).disk().set_volume(SECOND, used(&cluster, SECOND) * 10 / 9);
    (cluster, values)
}

fn homes(cluster: &Cluster) -> [String; 4] {
    cluster.run_for(4 * A_WHILE);
    [0, 1, 2, 3].map(|index| home(cluster, (ORDERS.0, index)))
}

#[test]
fn a_filling_disk_sheds_only_what_no_operator_placed_and_then_rests() {
    let (cluster, values) = with_a_filling_disk();
    assert_eq!(homes(&cluster), [SECOND; 4]);
    assert_eq!(cluster.node(ONE).metric("filling_directories"), 1);
    cluster.create_topic(NewTopic::named("later").partitions(20)).unwrap();
    assert!((0..20).all(|index| home(&cluster, ("later", index)) != SECOND));

    configure(&cluster, "cordoned.log.dirs", MAIN);
    configure(&cluster, "balancer.enable", false);
    for index in 2..4 {
        assert_eq!(ask(&cluster, (ORDERS.0, index), "any"), None);
    }
    assert_eq!(homes(&cluster), [SECOND; 4]);
    configure(&cluster, "balancer.enable", true);
    let after = homes(&cluster);
    assert_eq!(after[..3], [SECOND, SECOND, THIRD]);
    let moves = cluster.node(ONE).metric("disk_moves");
    cluster.run_for(MINUTE);
    assert_eq!((homes(&cluster), cluster.node(ONE).metric("disk_moves")), (after, moves));
    assert_eq!(cluster.read_all((ORDERS.0, 2)), values);
}

#[test]
fn directories_on_one_file_system_shed_nothing_to_each_other() {
    let cluster = alone(orders());
    fill(&cluster, ORDERS, 100);
    cluster.run_for(A_WHILE);
    let disk = cluster.machine(NodeId(1)).disk();
    disk.set_capacity(Some(disk.used() * 10 / 9));
    cluster.run_for(MINUTE);
    assert_eq!(cluster.node(ONE).metric("disk_move_bytes"), 0);
}
