//! One node or one link is broken for good, under default timeouts. The rest must carry on.

use std::time::Duration;

use futures::future::{join, join_all};
use skidway_protocol::ResponseError::{self, *};
use skidway_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use skidway_protocol::messages::{FindCoordinatorRequest, GroupId, JoinGroupRequest};
use skidway_sim::Outage;
use skidway_simulator::{Acks, Client, Cluster, NodeId, NodeSpec, Offset, Probe};

use crate::{ORDERS, batch_of, orders, trio_with};

const LIMIT: Duration = Duration::from_secs(5);
const LIMIT_FOR_A_DISK: Duration = Duration::from_secs(20);

const CUT_OFF: &str = "cut off from the active controller";
const DISK_STALLED: &str = "its disk does not answer";

fn cluster_with(change: impl Fn(NodeSpec) -> NodeSpec) -> Cluster {
    trio_with(change, orders().partitions(3))
}

/// Three nodes that each lead a partition: the active controller, and then the other two.
fn trio() -> (Cluster, [NodeId; 3]) {
    let cluster = cluster_with(|spec| spec.set("offsets.topic.num.partitions", 1));
    let (controller, mut nodes) = cluster.quorum();
    nodes.sort_by_key(|&node| node != controller);
    (cluster, nodes.try_into().unwrap())
}

fn led_by(cluster: &Cluster, node: NodeId) -> (&'static str, i32) {
    let mut partitions = (0..3).map(|index| ("orders", index));
    partitions.find(|&it| cluster.leader_of(it) == node).unwrap()
}

/// Injects a fault. No producer may wait longer than `limit`, and no leader may move after that.
#[track_caller]
fn survives(cluster: &Cluster, limit: Duration, inject: impl FnOnce()) {
    let probe = Probe::start(cluster, &cluster.settled().unwrap(), "orders");
    cluster.run_for(Duration::from_secs(1));
    inject();
    cluster.run_for(limit + Duration::from_secs(2));
    let epochs = || [0, 1, 2].map(|index| cluster.partition(("orders", index)).epoch);
    let before = epochs();
    cluster.run_for(Duration::from_secs(12));
    assert_eq!(probe.check(limit), Ok(()));
    assert_eq!(epochs(), before, "leadership goes back and forth");
    cluster.client().close_idle();
}

/// Requires that `broken`, and no other node, is unready for `reason` and has `gauge` raised.
#[track_caller]
fn assert_only_unready(cluster: &Cluster, broken: NodeId, reason: &str, gauge: &str) {
    for node in cluster.nodes() {
        let is_broken = node.spec.id == broken;
        let expected = if is_broken { Err(reason.into()) } else { Ok(()) };
        assert_eq!(node.readiness(), expected, "node {}", node.spec.id);
        assert_eq!(node.metric(gauge) > 0, is_broken, "node {}", node.spec.id);
    }
}

/// Requires that every node is ready again, and leads what it first led.
#[track_caller]
fn assert_recovers(cluster: &Cluster) {
    let is_restored = || {
        let metadata = cluster.settled()?;
        let is_restored = metadata.partitions().all(|(_, it)| it.leader == Some(it.replicas[0]));
        is_restored.then_some(()).ok_or(format!("{metadata:?}"))
    };
    cluster.eventually(is_restored).unwrap();
}

fn long_timeout_client(cluster: &Cluster) -> Client {
    Client::new(cluster.client().host().clone(), Duration::from_secs(30))
}

#[test]
fn a_leader_that_is_cut_off_from_the_controller_alone_sends_its_clients_away() {
    let (cluster, [controller, broken, _]) = trio();
    let (partition, network) = (led_by(&cluster, broken), cluster.sim().network());
    survives(&cluster, LIMIT, || network.cut(cluster.machine(controller), cluster.machine(broken)));
    assert_only_unready(&cluster, broken, CUT_OFF, "cut_off");

    for acks in [Acks::All, Acks::Leader] {
        let refusal = cluster.produce_at(broken, partition, "lost", acks);
        assert_eq!(refusal.unwrap_err().code(), Some(NotLeaderOrFollower));
    }
    let metadata = cluster.block_on(cluster.client().metadata(broken)).unwrap();
    assert!(!metadata.brokers.contains(&broken));
    assert!(metadata.partitions().all(|it| it.1.leader != Some(broken)));

    cluster.heal();
    assert_recovers(&cluster);
}

#[test]
fn a_leader_that_is_cut_off_from_every_node_sends_its_clients_away() {
    for position in 0..2 {
        let (cluster, nodes) = trio();
        survives(&cluster, LIMIT, || cluster.isolate(nodes[position]));
        assert_only_unready(&cluster, nodes[position], CUT_OFF, "cut_off");
        cluster.heal();
        assert_recovers(&cluster);
    }
}

#[test]
fn the_survivor_of_two_crashes_serves_what_it_can_and_stays_ready() {
    let (mut cluster, [first, survivor, second]) = trio();
    let partition = led_by(&cluster, survivor);
    let offset = cluster.produce(partition, "paid", Acks::All).unwrap();
    cluster.crash(first);
    cluster.crash(second);
    cluster.run_for(Duration::from_secs(10));

    assert_eq!(cluster.read(partition, offset), "paid");
    cluster.produce(partition, "noted", Acks::Leader).unwrap();
    assert_eq!(cluster.node(survivor).readiness(), Ok(()));
}

#[test]
fn partitions_serve_while_every_controller_is_silent() {
    let cluster = crate::with_controllers(&[4, 5, 6], orders().partitions(3));
    survives(&cluster, Duration::from_secs(1), || {
        (4..=6).for_each(|id| cluster.machine(NodeId(id)).pause());
    });
    assert!((1..=3).all(|id| cluster.node(NodeId(id)).readiness().is_ok()));
}

#[test]
fn a_leader_that_cannot_dial_follows_until_it_can() {
    for position in 0..2 {
        let (cluster, nodes) = trio();
        let (broken, network) = (nodes[position], cluster.sim().network());
        survives(&cluster, LIMIT, || {
            for other in nodes.into_iter().filter(|&node| node != broken) {
                network.block_dialling(cluster.machine(broken), cluster.machine(other));
            }
        });
        let reason = "cannot connect to the other brokers";
        assert_only_unready(&cluster, broken, reason, "unreachable_brokers");
        for index in 0..3 {
            let state = cluster.partition(("orders", index));
            assert!(state.is_fully_replicated() && state.leader != Some(broken), "{state:?}");
        }
        cluster.heal();
        assert_recovers(&cluster);
    }
}

#[test]
fn the_third_broker_leads_while_the_link_between_two_is_broken() {
    for both_ways in [true, false] {
        let (cluster, [third, one, other]) = trio();
        let (network, partition) = (cluster.sim().network(), led_by(&cluster, one));
        let (one, other) = (cluster.machine(one), cluster.machine(other));
        survives(&cluster, LIMIT, || {
            network.cut_one_way(one, other);
            if both_ways {
                network.cut_one_way(other, one);
            }
        });
        let state = cluster.partition(partition);
        assert!(state.is_fully_replicated() && state.leader == Some(third), "{state:?}");
        cluster.heal();
        assert_recovers(&cluster);
    }
}

#[test]
fn a_node_whose_disk_hangs_holds_up_nobody_as_leader_or_as_follower() {
    for position in 0..2 {
        let (cluster, nodes) = trio();
        let disk = cluster.machine(nodes[position]).disk();
        survives(&cluster, LIMIT_FOR_A_DISK, || disk.stall(Duration::from_secs(40)));
        assert_only_unready(&cluster, nodes[position], DISK_STALLED, "disk_stalled");
        assert_recovers(&cluster);
    }
}

#[test]
fn a_second_disk_that_hangs_holds_up_nobody() {
    let cluster = cluster_with(|spec| spec.set("log.dirs", "/data,/second"));
    let disk = cluster.machine(NodeId(1)).disk();
    survives(&cluster, LIMIT_FOR_A_DISK, || disk.cut_off("/second", Outage::Silence));
    assert_eq!(cluster.node(NodeId(1)).metric("offline_directories"), 1);
}

#[test]
fn producers_that_are_not_being_read_for_a_hung_disk_are_told_to_move() {
    let cluster = cluster_with(|spec| NodeSpec { memory: 8 << 20, ..spec });
    let (leader, client) = (cluster.leader_of(ORDERS), long_timeout_client(&cluster));
    cluster.machine(leader).disk().stall(Duration::from_secs(60));
    let (batch, began) = (batch_of(200_000).finish(), cluster.sim().elapsed());
    // Far more than the node has memory for.
    let sends = (0..40).map(|_| client.produce(leader, ORDERS, &batch, Acks::All));
    let outcomes = cluster.block_on(join_all(sends));

    let codes = outcomes.into_iter().map(|it| it.unwrap_err().code());
    assert_eq!(Vec::from_iter(codes), [Some(NotLeaderOrFollower); 40]);
    assert!(cluster.sim().elapsed() - began < LIMIT_FOR_A_DISK);
}

#[test]
fn group_members_and_consumers_of_a_node_that_is_cut_off_are_told_to_move() {
    let (cluster, [first, ..]) = trio();
    let find = FindCoordinatorRequest::default().with_key("shop".into());
    let broken = NodeId(cluster.call(first, 3, &find).unwrap().node_id.0);
    let (partition, client) = (led_by(&cluster, broken), long_timeout_client(&cluster));
    let request = JoinGroupRequest::default()
        .with_group_id(GroupId("shop".into()))
        .with_session_timeout_ms(30_000)
        .with_rebalance_timeout_ms(30_000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())]);
    let join_group = async || {
        let reply = client.call(broken, 3, &request).await.unwrap();
        ResponseError::try_from_code(reply.error_code)
    };
    let join_first = || cluster.block_on(join_group()).map_or(Ok(()), Err);
    cluster.eventually(join_first).unwrap();

    // The second member waits for the first, which does not join again.
    cluster.isolate(broken);
    let poll = async {
        loop {
            match client.fetch(broken, partition, Offset(0)).await {
                Ok(_) => client.host().sleep(Duration::from_millis(100)).await,
                Err(error) => break error.code(),
            }
        }
    };
    let told = client.host().within(LIMIT, join(join_group(), poll));
    let expected = (Some(NotCoordinator), Some(NotLeaderOrFollower));
    assert_eq!(cluster.block_on(told), Some(expected));

    cluster.client().close_idle();
    let found = cluster.call(broken, 3, &find).unwrap();
    assert_eq!(found.error_code, CoordinatorNotAvailable.code());
}

#[test]
fn a_controller_that_nobody_can_connect_to_hands_over() {
    let cluster = crate::with_controllers(&[4, 5, 6], orders().partitions(3));
    let (broken, _) = cluster.quorum();
    survives(&cluster, LIMIT, || {
        for other in cluster.nodes().filter(|it| it.spec.id != broken) {
            cluster.sim().network().block_dialling(&other.machine, cluster.machine(broken));
        }
    });
    assert_ne!(cluster.quorum().0, broken);
}
