//! Reassignment, healing and growth.

use super::*;

const HEAL: &[(&str, &str)] = &[("replica.heal.after.ms", "10000")];

#[test]
fn old_replicas_go_only_once_all_new_ones_are_in_sync() {
    let mut rig = Rig::new(4);
    let id = rig.partition_on(&[1, 2], &[]);
    rig.reassign(id, &[4, 3]).unwrap();
    rig.set_isr(id, &[1, 2, 3]);
    assert_eq!(rig.state(id).replicas, nodes(&[4, 3, 1, 2]));
    rig.set_isr(id, &[1, 2, 3, 4]);
    assert_eq!((rig.state(id).replicas, rig.leader(id)), (nodes(&[4, 3]), Some(4)));
}

#[test]
fn shrinking_waits_for_a_remaining_replica_to_be_in_sync() {
    let (mut rig, id) = Rig::with_partition(2, &[]);
    rig.set_isr(id, &[1]);
    rig.reassign(id, &[2]).unwrap();
    assert_eq!(rig.leader(id), Some(1));
    rig.catch_up();
    assert_eq!(rig.state(id).replicas, nodes(&[2]));
}

#[test]
fn cancelling_restores_the_original_replicas_even_after_a_change_of_target() {
    let mut rig = Rig::new(5);
    let id = rig.partition_on(&[1, 2], &[]);
    rig.reassign(id, &[3, 4]).unwrap();
    rig.set_isr(id, &[1, 2, 3]);
    rig.reassign(id, &[1, 5]).unwrap();
    assert_eq!(sorted(&rig.state(id).replicas), [1, 2, 3, 5]);
    rig.cancel(id).unwrap();
    assert_eq!(sorted(&rig.state(id).replicas), [1, 2]);
    assert_eq!(rig.cancel(id).unwrap_err().kind, ResponseError::NoReassignmentInProgress);
}

#[test]
fn cancelling_never_drops_the_only_complete_replica() {
    let mut rig = Rig::new(3);
    let id = rig.partition_on(&[1], &[]);
    rig.reassign(id, &[2, 3]).unwrap();
    rig.set_isr(id, &[1, 2]);
    rig.lose(&[1]);
    assert_eq!(rig.cancel(id).unwrap_err().kind, ResponseError::InvalidReplicaAssignment);
}

#[test]
fn a_lost_brokers_replicas_are_rebuilt_after_the_delay_and_a_few_at_a_time() {
    let mut rig = Rig::with_settings(3, HEAL);
    rig.create("orders", counted(40, 3), &[]).unwrap();
    rig.start(4);
    rig.lose(&[1]);
    rig.run(ROUND * 8);
    assert_eq!(rig.moving(), 0);
    rig.run(ROUND * 3);
    assert_eq!(rig.moving(), 32);
    rig.catch_up();
    rig.run(ROUND);
    rig.catch_up();
    assert!(rig.image.partitions().all(|(_, it)| sorted(&it.replicas) == [2, 3, 4]));
}

#[test]
fn healing_needs_a_leader_and_a_disk_with_room() {
    let mut rig = Rig::with_settings(3, HEAL);
    let (led, leaderless) = (rig.partition_on(&[1, 2], &[]), rig.partition_on(&[1], &[]));
    rig.beat(3, |it| it.has_room = false);
    rig.lose(&[1]);
    rig.run(ROUND * 12);
    assert_eq!(rig.moving(), 0);
    rig.beat(3, |it| it.has_room = true);
    rig.run(ROUND);
    assert_eq!(rig.state(led).adding, nodes(&[3]));
    assert_eq!(rig.state(leaderless).replicas, nodes(&[1]));
}

#[test]
fn an_unregistered_broker_is_replaced_at_once_and_so_is_its_lost_replacement() {
    let mut rig = Rig::new(3);
    let id = rig.partition_on(&[1, 2], &[]);
    let unregister = |rig: &mut Rig, node| {
        rig.running.remove(&node);
        rig.unregister(node);
        rig.run(ROUND * 2);
    };
    unregister(&mut rig, 1);
    assert_eq!(rig.state(id).adding, nodes(&[3]));
    rig.start(4);
    unregister(&mut rig, 3);
    rig.catch_up();
    assert_eq!(sorted(&rig.state(id).replicas), [2, 4]);
}

#[test]
fn a_topic_with_no_stated_factor_grows_to_three_replicas_and_spreads_its_leaders() {
    let mut rig = Rig::new(1);
    let grows = rig.create("grows", counted(12, None), &[]).unwrap();
    let fixed = rig.partition_on(&[1], &[]);
    (2..=4).for_each(|node| rig.start(node));
    rig.run(ROUND);
    assert!(rig.image.partitions().all(|(_, it)| !it.is_under_min_isr()));
    rig.catch_up();
    rig.run(ROUND * 4);
    let partitions = &rig.image.topic(grows).unwrap().partitions;
    assert!(partitions.iter().all(|it| (it.isr.len(), it.min_isr) == (3, 2)));
    for node in 1..=4 {
        let led = partitions.iter().filter(|it| it.leader == Some(NodeId(node)));
        assert!((2..=4).contains(&led.count()), "{partitions:?}");
    }
    assert_eq!(rig.state(fixed).replicas, nodes(&[1]));
}

#[test]
fn growth_does_not_undo_an_operators_choice() {
    let mut rig = Rig::new(3);
    let topic = rig.create("orders", counted(1, None), &[]).unwrap();
    rig.reassign(PartitionId { topic, index: 0 }, &[2]).unwrap();
    rig.run(ROUND * 2);
    assert_eq!(rig.moving(), 0);
}
