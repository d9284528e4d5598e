//! A broker's registration and heartbeats.

use skidway_metadata::{BrokerState, Generation, Reply, Request, Sender};
use skidway_records::NodeId;

use crate::cluster::{Cluster, SECOND};

const BROKER: NodeId = NodeId(4);

#[test]
fn a_broker_stays_fenced_until_its_shards_have_its_registration() {
    let mut cluster = Cluster::formed(1, 3);
    cluster.start(4);
    let node = cluster.node(4);
    node.broker.slow.set(true);
    cluster.sim.run_for(5 * SECOND);
    let image = node.control.image();
    assert_eq!(image.broker(BROKER).map(|broker| broker.epoch), node.control.broker_epoch());
    assert_eq!(image.broker(BROKER).unwrap().state, BrokerState::Fenced);

    cluster.on(4, async |node| node.control.shards_applied(node.control.index()));
    cluster.wait(SECOND / 10, || node.control.image().is_active(BROKER));
}

#[test]
fn a_broker_whose_shards_stall_is_fenced_until_they_move_again() {
    let cluster = Cluster::formed(2, 4);
    let is_active = || cluster.node(1).control.image().is_active(BROKER);
    cluster.node(4).broker.stalled.set(true);
    cluster.wait(2 * SECOND, || !is_active());
    cluster.node(4).broker.stalled.set(false);
    cluster.wait(SECOND, is_active);
}

#[test]
fn a_restarted_broker_gets_a_new_epoch_without_waiting_for_its_old_session() {
    let mut cluster = Cluster::formed(3, 4);
    let (old, start) = (cluster.node(4).control.broker_epoch(), cluster.sim.elapsed());
    cluster.crash(4);
    cluster.start(4);
    cluster.settle();
    assert!(cluster.node(4).control.broker_epoch() > old);
    assert!(cluster.sim.elapsed() - start < SECOND / 2);
}

#[test]
fn requests_made_at_once_each_see_the_ones_before() {
    let cluster = Cluster::formed(4, 4);
    let replies = cluster.on(4, async |node| {
        let epoch = node.control.broker_epoch().unwrap();
        let request = Request::AllocateProducerIds(Sender { node: BROKER, epoch });
        futures::future::join_all((0..20).map(|_| node.control.ask(&request, node.deadline())))
            .await
    });
    let block = |reply| match reply {
        Ok((Reply::ProducerIds(block), _)) => block,
        other => panic!("{other:?}"),
    };
    let blocks: Vec<_> = replies.into_iter().map(block).collect();
    assert!(blocks.is_sorted_by(|earlier, later| earlier.end <= later.start), "{blocks:?}");
}

#[test]
fn a_running_node_halts_when_the_metadata_has_a_generation_that_it_never_reached() {
    let cluster = Cluster::formed(5, 4);
    cluster.node(4).control.reached_generation(Generation(10));
    for (generation, halts) in [(10, false), (11, true)] {
        let request = Request::RecordGeneration(BROKER, Generation(generation));
        let recorded =
            cluster.on(1, async move |node| node.control.ask(&request, node.deadline()).await);
        recorded.unwrap();
        cluster.sim.run_for(SECOND);
        assert_eq!(cluster.machine(4).halted().is_some(), halts);
    }
}
