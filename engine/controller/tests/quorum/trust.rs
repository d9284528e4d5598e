//! Nodes that know each other by a shared secret.

use skidway_controller::StartError;
use skidway_host::Signal;
use skidway_peer::{ConnectionError, Limits, PeerConnection, Purpose};
use skidway_records::NodeId;
use skidway_security::Secret;

use crate::cluster::{Cluster, SECOND, SHARD};

const SECRET: &str = "peer.secret.file";
const CLOSED: (&str, &str) = ("peer.allow.unauthenticated", "false");

/// Why `from` can't open a replication connection to `to`, if it can't.
fn dial(cluster: &Cluster, from: i32, to: i32) -> Option<String> {
    cluster.on(from, async move |node| {
        let (me, address) = (node.control.identity(), format!("n{to}:9093"));
        let dialed =
            skidway_peer::dial(&node.host, &me, SHARD, Purpose::Replication, NodeId(to), &address);
        dialed.await.err().map(|error| error.to_string())
    })
}

#[test]
fn only_a_node_with_the_secret_joins_or_replicates() {
    let mut cluster = Cluster::new(1, &[1, 2, 3]);
    for id in 1..=4 {
        cluster.try_start(id, &[(SECRET, "right"), CLOSED]).unwrap();
    }
    cluster.settle();
    assert_eq!(dial(&cluster, 4, 1), None);

    cluster.try_start(5, &[(SECRET, "wrong")]).unwrap();
    cluster.start(6);
    cluster.sim.run_for(10 * SECOND);
    for (from, to, words) in [
        (5, 2, "holds another secret"),
        (2, 5, "holds another secret"),
        (6, 2, "this node has none"),
    ] {
        let refusal = dial(&cluster, from, to).unwrap();
        assert!(refusal.contains(words), "{from} to {to}: {refusal}");
    }
    assert!(dial(&cluster, 2, 6).is_some());
    for stranger in [5, 6] {
        assert_eq!(cluster.node(stranger).control.image().cluster_id(), None);
    }
    assert_eq!(cluster.node(2).control.image().brokers().count(), 4);
    assert!(cluster.node(2).broker.accepted.borrow().is_empty());
}

#[test]
fn a_peer_port_that_other_machines_reach_is_not_opened_unprotected() {
    let mut cluster = Cluster::formed(2, 3);
    cluster.crash(1);
    // Even the port that only its log remembers.
    cluster.voters.clear();
    let started = cluster.try_start(1, &[CLOSED]);
    assert!(matches!(started, Err(StartError::Unprotected(_))));
}

#[test]
fn nodes_reach_each_other_all_through_a_rotation_which_then_cuts_off_the_old_secret() {
    let mut cluster = Cluster::new(3, &[1, 2, 3]);
    for id in 1..=4 {
        cluster.try_start(id, &[(SECRET, "old"), CLOSED]).unwrap();
    }
    cluster.settle();
    let (old, new) = (Secret::new("old"), Secret::new("new"));
    for (current, next) in [(&old, Some(&new)), (&new, None)] {
        // Node 4 is left out, as one that has fallen into the wrong hands would be.
        for id in 1..=3 {
            cluster.secrets[&id].replace(current.clone(), next.cloned());
            cluster.sim.run_for(SECOND);
            for (from, to) in [(1, 2), (2, 1), (1, 3), (3, 1), (2, 3), (3, 2)] {
                assert_eq!(dial(&cluster, from, to), None, "{from} to {to}");
            }
            cluster.fill(id, 1);
        }
        assert_eq!(dial(&cluster, 4, 1).is_none(), next.is_some());
    }
    let index = cluster.node(4).control.index();
    cluster.fill(1, 3);
    cluster.sim.run_for(5 * SECOND);
    assert_eq!(cluster.node(4).control.index(), index);

    cluster.secrets[&4].replace(old, Some(Secret::new("guessed")));
    assert!(dial(&cluster, 4, 1).unwrap().contains("holds another secret"));
}

#[test]
fn a_shards_connection_lasts_as_long_as_the_secret_that_opened_it() {
    let mut cluster = Cluster::new(4, &[1, 2]);
    for id in 1..=2 {
        cluster.try_start(id, &[(SECRET, "old"), CLOSED]).unwrap();
    }
    cluster.settle();
    let secrets = cluster.secrets[&1].clone();
    cluster.on(1, async move |node| {
        let (host, me) = (&node.host, node.control.identity());
        let dialed =
            skidway_peer::dial(host, &me, SHARD, Purpose::Replication, NodeId(2), "n2:9093");
        let limits = Limits { header: 0, payload: 0 };
        let (connection, work) =
            (PeerConnection::new(host, dialed.await.unwrap(), limits), Signal::default());
        let end = || host.within(SECOND, connection.keep_alive(&work, Vec::new()));
        secrets.replace(Secret::new("old"), Some(Secret::new("new")));
        assert!(end().await.is_none());
        secrets.replace(Secret::new("new"), None);
        assert!(matches!(end().await, Some(Err(ConnectionError::SecretRetired))));
    });
}
