//! Going on from one survivor's metadata.

use super::*;
use crate::admin::{Recovered, recover};

const NOW: i64 = 1_800_000_000_000;
const STRICT: &[(&str, &str)] = &[("min.insync.replicas", "2")];

/// Ends every broker, recovers from `survivor`, and starts that one.
fn recover_from(rig: &mut Rig, survivor: i32) -> Recovered {
    let recovered = recover(&rig.image, NodeId(survivor), NOW);
    check_invariants(&rig.image, &recovered.image);
    rig.image = recovered.image.clone();
    rig.running.clear();
    rig.controller = Controller::new(settings(&[]), 8, rig.now);
    rig.activate();
    rig.start(survivor);
    // A broker reports wherever the controller waits for logs.
    for (id, _) in rig.image.clone().partitions() {
        rig.report(survivor, id, log(&[(0, 0)], 5));
    }
    recovered
}

/// The ISR, and the least that takes `acks=all`.
fn durability(rig: &Rig, id: PartitionId) -> (Vec<i32>, u16) {
    (sorted(&rig.state(id).isr), rig.state(id).min_isr)
}

#[test]
fn old_and_new_topics_take_writes_alone_and_regain_their_minimum_as_brokers_return() {
    let mut rig = Rig::new(3);
    let old = rig.partition_on(&[1, 2, 3], STRICT);
    recover_from(&mut rig, 2);
    let both = [old, rig.create_next(counted(1, 3), STRICT)];
    for (node, isr, min_isr) in
        [(None, vec![2], 1), (Some(1), vec![1, 2], 2), (Some(3), vec![1, 2, 3], 2)]
    {
        node.into_iter().for_each(|node| rig.start_wiped(node));
        rig.catch_up();
        rig.run(SESSION);
        for id in both {
            assert_eq!(durability(&rig, id), (isr.clone(), min_isr));
        }
    }
    assert_eq!(rig.state(old).replicas, nodes(&[1, 2, 3]));
    assert!(both.iter().all(|&id| !rig.state(id).is_reassigning()));
}

#[test]
fn brokers_with_other_ids_take_the_place_of_lost_ones_that_are_unregistered() {
    let (mut rig, id) = Rig::with_partition(3, STRICT);
    recover_from(&mut rig, 1);
    for (lost, new) in [(2, 4), (3, 5)] {
        rig.start(new);
        rig.unregister(lost);
    }
    rig.run(SESSION);
    rig.catch_up();
    assert_eq!(durability(&rig, id), (vec![1, 4, 5], 2));
    assert_eq!(sorted(&rig.state(id).replicas), [1, 4, 5]);
}

#[test]
fn it_names_the_partitions_that_the_survivor_lagged_in_or_lacks() {
    let mut rig = Rig::new(4);
    let [whole, lagging, leaving] = [(); 3].map(|()| rig.partition_on(&[2, 3, 1], &[]));
    let elsewhere = rig.partition_on(&[2, 3], &[]);
    rig.set_isr(lagging, &[2, 3]);
    rig.reassign(leaving, &[2, 3, 4]).unwrap();
    let recovered = recover_from(&mut rig, 1);
    assert_eq!((recovered.out_of_sync, recovered.absent), (vec![lagging], vec![elsewhere]));
    assert_eq!([whole, lagging, leaving].map(|id| rig.leader(id)), [Some(1); 3]);

    // The survivor may not have heard that broker 2 had left the ISR.
    rig.start(2);
    rig.report(2, elsewhere, log(&[(0, 0)], 5));
    assert_eq!(rig.leader(elsewhere), None);
    rig.start(3);
    rig.report(3, elsewhere, log(&[(0, 0)], 9));
    assert_eq!(rig.leader(elsewhere), Some(3));
}

#[test]
fn no_number_that_the_lost_majority_gave_out_is_given_out_again() {
    let mut rig = Rig::new(3);
    let id = rig.partition_on(&[1, 2], &[]);
    let stale = rig.image.clone();
    for _ in 0..20 {
        rig.ask(Request::AllocateProducerIds(rig.sender(2)));
        rig.start(1);
        rig.catch_up();
    }
    let numbers = |image: &Image| {
        let epoch = image.partition(id).unwrap().leader_epoch.0;
        [image.next_producer_id().0, image.next_broker_epoch().0, epoch.into()]
    };
    let is_ahead =
        |new, old| numbers(new).into_iter().zip(numbers(old)).all(|(new, old)| new > old);
    let [without_a_clock, first, a_day_later] =
        [0, NOW, NOW + 86_400_000].map(|now| recover(&stale, NodeId(3), now).image);
    assert!(is_ahead(&without_a_clock, &rig.image) && is_ahead(&first, &rig.image));
    assert!(is_ahead(&a_day_later, &first));
}

#[test]
fn from_any_state_the_survivor_leads_what_it_holds_and_the_rest_catch_up() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let some_brokers = |rng: &mut fastrand::Rng| {
            let mut all = vec![1, 2, 3, 4];
            rng.shuffle(&mut all);
            all.split_off(rng.usize(..4))
        };
        let mut rig = Rig::new(4);
        let id = rig.partition_on(&some_brokers(&mut rng), STRICT);
        for _ in 0..rng.usize(..6) {
            match rng.u8(..4) {
                0 => rig.lose(&[rng.i32(1..=4)]),
                1 => rig.start_wiped(rng.i32(1..=4)),
                _ => rig.reassign(id, &some_brokers(&mut rng)).unwrap(),
            }
        }
        let before = rig.state(id);
        let survivor = before.replicas[rng.usize(..before.replicas.len())].0;
        recover_from(&mut rig, survivor);
        assert_eq!(durability(&rig, id), (vec![survivor], 1), "seed {seed}");
        (1..=4).filter(|&it| it != survivor).for_each(|it| rig.start_wiped(it));
        rig.catch_up();
        assert_eq!(rig.state(id).replicas, before.target(), "seed {seed}");
        assert_eq!(usize::from(rig.state(id).min_isr), before.target().len().min(2));
    }
}
