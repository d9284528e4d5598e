//! Keeping each partition's replicas in different racks.

use std::collections::BTreeSet;

use super::*;

/// Long enough for a broker that has started to count as steady.
const A_WHILE: Duration = Duration::from_secs(5);

/// Broker `n` is in the rack that the `n`th letter names.
fn rig_with_racks(racks: &str) -> Rig {
    let mut rig = Rig::with_settings(0, &[("replica.heal.after.ms", "10000")]);
    for (node, rack) in (1..).zip(racks.chars()) {
        start_in(&mut rig, node, rack);
    }
    rig
}

fn start_in(rig: &mut Rig, node: i32, rack: char) {
    rig.start_with(node, |it| it.profile.rack = Some(rack.into()));
}

/// How many racks each partition spans, without repeats.
fn spans(rig: &Rig) -> BTreeSet<usize> {
    let rack = |&node: &NodeId| &rig.image.broker(node).unwrap().profile.rack;
    let span = |it: &Partition| BTreeSet::from_iter(it.replicas.iter().map(rack)).len();
    rig.image.partitions().map(|(_, it)| span(it)).collect()
}

fn run_and_catch_up(rig: &mut Rig, rounds: usize) {
    for _ in 0..rounds {
        rig.run(ROUND);
        rig.catch_up();
    }
}

#[test]
fn replicas_share_no_rack_while_there_is_another() {
    let mut rig = rig_with_racks("aaabbc");
    rig.create("orders", counted(24, 3), &[]).unwrap();
    assert_eq!(spans(&rig), [3].into());
}

#[test]
fn a_new_partition_spans_a_rack_that_is_down_unless_it_could_then_take_no_records() {
    let mut rig = rig_with_racks("aabbc");
    rig.lose(&[5]);
    rig.create_next(counted(4, 3), &[]);
    assert_eq!(spans(&rig), [3].into());
    let strict = rig.create_next(counted(1, 3), &[("min.insync.replicas", "3")]);
    assert_eq!(rig.state(strict).isr.len(), 3);
    rig.lose(&[3, 4]);
    let one_rack_left = rig.create_next(counted(1, 3), &[]);
    assert_eq!(sorted(&rig.state(one_rack_left).isr), [1, 2]);
}

#[test]
fn what_healing_doubled_up_is_spread_again_a_few_at_a_time_when_the_rack_returns() {
    let mut rig = rig_with_racks("aabbc");
    rig.create_next(counted(20, 3), &[]);
    rig.lose(&[5]);
    run_and_catch_up(&mut rig, 11);
    assert_eq!(spans(&rig), [2].into());

    start_in(&mut rig, 5, 'c');
    rig.run(ROUND);
    assert_eq!(rig.moving(), 0, "the broker may be about to fail again");
    rig.run(A_WHILE);
    assert_eq!(rig.moving(), 16);
    run_and_catch_up(&mut rig, 2);
    assert_eq!((spans(&rig), rig.moving()), ([3].into(), 0));
    for load in (1..=4).map(|node| rig.image.load(NodeId(node))) {
        assert!(load.replicas.abs_diff(10) <= 2, "{load:?}");
    }
    assert!(rig.image.load(NodeId(5)).preferred >= 3);
}

#[test]
fn healing_waits_for_a_broker_that_restarts_in_the_rack_that_it_needs() {
    let mut rig = rig_with_racks("aabcc");
    let id = rig.partition_on(&[1, 3, 4], &[]);
    rig.lose(&[4]);
    rig.run(A_WHILE);
    rig.lose(&[5]);
    rig.run(A_WHILE);
    assert_eq!(rig.moving(), 0);
    start_in(&mut rig, 5, 'c');
    rig.run(ROUND);
    assert_eq!(rig.state(id).adding, nodes(&[5]));
}

#[test]
fn a_topic_that_grew_within_one_rack_moves_into_those_that_join_later() {
    let mut rig = rig_with_racks("a");
    rig.create_next(counted(3, None), &[]);
    for (node, rack) in (2..).zip("aabc".chars()) {
        start_in(&mut rig, node, rack);
        run_and_catch_up(&mut rig, 6);
    }
    assert_eq!(spans(&rig), [3].into());
}

#[test]
fn an_operators_assignment_stays_until_healing_has_changed_it() {
    let mut rig = rig_with_racks("aaabc");
    let created = rig.partition_on(&[1, 2, 3], &[]);
    let reassigned = rig.create_next(counted(1, 3), &[]);
    rig.reassign(reassigned, &[1, 2, 4]).unwrap();
    run_and_catch_up(&mut rig, 6);
    assert_eq!(rig.state(created).replicas, nodes(&[1, 2, 3]));
    assert_eq!(rig.state(reassigned).replicas, nodes(&[1, 2, 4]));

    rig.lose(&[3]);
    run_and_catch_up(&mut rig, 12);
    assert_eq!(sorted(&rig.state(created).replicas)[1..], [4, 5]);
}

#[test]
fn a_move_that_an_operator_cancels_is_not_started_again() {
    let mut rig = rig_with_racks("aa");
    let id = rig.create_next(counted(1, 2), &[]);
    start_in(&mut rig, 3, 'b');
    rig.run(A_WHILE);
    rig.cancel(id).unwrap();
    rig.run(A_WHILE);
    assert_eq!(rig.moving(), 0);
}

#[test]
fn nothing_moves_until_every_broker_names_its_rack() {
    let mut rig = Rig::new(4);
    rig.create_next(counted(6, 2), &[]);
    for (node, rack) in (1..).zip("aab".chars()) {
        start_in(&mut rig, node, rack);
        rig.catch_up();
        rig.run(A_WHILE);
        assert_eq!(rig.moving(), 0);
    }
    start_in(&mut rig, 4, 'b');
    run_and_catch_up(&mut rig, 6);
    assert_eq!(spans(&rig), [2].into());
}

#[test]
fn any_cluster_that_grows_ends_with_its_racks_even_and_then_moves_nothing() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let racks = Vec::from_iter((0..rng.usize(5..8)).map(|_| rng.char('a'..='d')));
        let mut rig = rig_with_racks(&String::from_iter(&racks[..4]));
        rig.create_next(counted(4, rng.i16(2..=4)), &[]);
        for (node, &rack) in (5..).zip(&racks[4..]) {
            start_in(&mut rig, node, rack);
        }
        run_and_catch_up(&mut rig, 8);
        rig.run(ROUND);
        assert_eq!(rig.moving(), 0, "seed {seed}");
        for (_, partition) in rig.image.partitions() {
            let rack = |node: i32| racks[node as usize - 1];
            let held = sorted(&partition.replicas);
            let count = |node| held.iter().filter(|&&it| rack(it) == rack(node)).count();
            let most = held.iter().map(|&node| count(node)).max().unwrap();
            let mut free = (1..=racks.len() as i32).filter(|node| !held.contains(node));
            assert!(free.all(|node| count(node) + 1 >= most), "seed {seed}");
        }
    }
}
