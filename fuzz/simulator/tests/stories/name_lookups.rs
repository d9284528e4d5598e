//! Slow and failing name servers, and names with several addresses.

use std::time::Duration;

use skidway_client::{Admin, ErrorKind};
use skidway_sim::SimMachine;
use skidway_simulator::{Acks, Cluster, NodeId, Program};

use crate::{ORDERS, orders, program, with_orders};

/// Longer than every limit on connecting.
const SLOW: Duration = Duration::from_secs(8);

fn slow_down(cluster: &Cluster, machine: &SimMachine) {
    cluster.sim().network().set_lookup_time(machine, SLOW);
}

/// Gives each node's name six silent addresses ahead of its own.
fn add_silent_addresses(cluster: &Cluster) {
    let (sim, network) = (cluster.sim(), cluster.sim().network());
    let silent = Vec::from_iter((0..6).map(|index| sim.machine(&format!("silent{index}"))));
    silent.iter().for_each(|machine| network.isolate(machine));
    for node in cluster.nodes() {
        let machines = Vec::from_iter(silent.iter().chain([&node.machine]));
        network.set_addresses(node.machine.name(), &machines);
    }
}

/// Requires that the nodes find each other after a restart of all, and replicate a new topic.
#[track_caller]
fn assert_restarts_and_replicates(mut cluster: Cluster) {
    for node in cluster.ids() {
        cluster.crash(node);
        cluster.restart(node);
    }
    cluster.settle();
    cluster.create_topic(orders()).unwrap();
    cluster.produce(ORDERS, "paid", Acks::All).unwrap();
    assert_eq!(cluster.partition(ORDERS).isr.len(), 3);
}

fn timed<T>(cluster: &Cluster, action: impl FnOnce() -> T) -> (T, Duration) {
    let start = cluster.client().host().now();
    (action(), cluster.client().host().now() - start)
}

fn admin(cluster: &Cluster, program: &Program, limit: Duration) -> skidway_client::Result<Admin> {
    let builder = Admin::builder(&Program::bootstrap(&cluster.ids())).executor(program.executor());
    let builder = builder.connect_timeout(Duration::from_secs(1));
    cluster.block_on(builder.request_timeout(limit).connect())
}

#[test]
fn a_cluster_starts_and_replicates_while_every_lookup_is_slow() {
    let cluster = Cluster::with_brokers(3, 7);
    cluster.nodes().for_each(|node| slow_down(&cluster, &node.machine));
    assert_restarts_and_replicates(cluster);
}

#[test]
fn nodes_find_each_other_behind_silent_addresses() {
    let cluster = Cluster::with_brokers(3, 7);
    add_silent_addresses(&cluster);
    assert_restarts_and_replicates(cluster);
}

#[test]
fn a_new_leader_does_not_wait_for_the_resolver_to_reach_a_broker_that_it_never_dialled() {
    let mut cluster = crate::with_controllers(&[9], orders());
    cluster.nodes().for_each(|node| slow_down(&cluster, &node.machine));
    cluster.run_for(SLOW);
    cluster.crash(cluster.leader_of(ORDERS));
    let produce = || cluster.eventually(|| cluster.produce(ORDERS, "paid", Acks::All));
    let (produced, time) = timed(&cluster, produce);
    assert!(produced.is_ok() && time < SLOW / 2, "{produced:?} after {time:?}");
}

#[test]
fn nodes_reconnect_at_their_last_addresses_while_every_lookup_fails() {
    let cluster = with_orders(3);
    cluster.run_for(SLOW);
    let network = cluster.sim().network();
    for one in cluster.nodes() {
        network.set_addresses(one.machine.name(), &[]);
        for other in cluster.nodes() {
            network.reset_connections(&one.machine, &other.machine);
        }
    }
    cluster.run_for(SLOW);
    cluster.settle();
    cluster.produce(ORDERS, "paid", Acks::All).unwrap();
}

#[test]
fn a_client_waits_for_a_slow_lookup_once_and_not_when_it_reconnects() {
    let cluster = Cluster::with_brokers(1, 7);
    let (program, machine) = (program(&cluster), cluster.sim().machine("client"));
    slow_down(&cluster, &machine);
    let (admin, time) = timed(&cluster, || admin(&cluster, &program, SLOW * 2).unwrap());
    assert_eq!(time.as_secs(), SLOW.as_secs());

    let network = cluster.sim().network();
    network.reset_connections(&machine, cluster.machine(NodeId(1)));
    cluster.run_for(SLOW);
    let (topics, time) = timed(&cluster, || cluster.block_on(admin.topics()));
    assert!(topics.is_ok() && time < SLOW / 8, "{topics:?} after {time:?}");
}

#[test]
fn a_client_that_gives_up_on_a_lookup_says_so() {
    let cluster = Cluster::with_brokers(1, 7);
    slow_down(&cluster, &cluster.sim().machine("client"));
    let error = admin(&cluster, &program(&cluster), SLOW / 4).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("name server"), "{error}");
}

#[test]
fn a_client_finds_a_broker_behind_silent_addresses() {
    let cluster = Cluster::with_brokers(1, 7);
    add_silent_addresses(&cluster);
    let program = program(&cluster);
    let admin = admin(&cluster, &program, SLOW).unwrap();
    cluster.block_on(admin.topics()).unwrap();
}
