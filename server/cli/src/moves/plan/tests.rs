use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn layout(racks: &[&str], topics: &[&[&[i32]]]) -> Layout {
    let broker =
        |rack: &&str| Broker { rack: Some(rack.to_string()), is_live: true, is_cordoned: false };
    let partitions = topics.iter().enumerate().flat_map(|(topic, partitions)| {
        (0..).zip(*partitions).map(move |(index, replicas)| Assignment {
            id: TopicPartition::new(topic.to_string(), index),
            replicas: replicas.to_vec(),
            in_sync: replicas.to_vec(),
            bytes: 100 - index as u64,
            is_pinned: false,
        })
    });
    Layout {
        brokers: (1..).zip(racks.iter().map(broker)).collect(),
        partitions: partitions.collect(),
    }
}

/// Brokers from 1 on, whose replicas lie anyhow and mostly on the first few.
fn random(seed: u64, racks: usize, with_problems: bool) -> Layout {
    let rng = &mut fastrand::Rng::with_seed(seed);
    let count = rng.usize(1..8);
    let mut layout = layout(&[], &[]);
    for id in 1..=count as i32 {
        let rack = Some(rng.usize(..racks).to_string());
        let is_live = !with_problems || rng.u8(..6) > 0;
        layout
            .brokers
            .insert(id, Broker { rack, is_live, is_cordoned: with_problems && rng.u8(..6) == 0 });
    }
    for topic in 0..rng.u8(1..6) {
        let factor = rng.usize(1..=count.min(4));
        let mut pool = Vec::from_iter(1..=rng.usize(factor..=count) as i32);
        for index in 0..rng.i32(1..14) {
            rng.shuffle(&mut pool);
            layout.partitions.push(Assignment {
                id: TopicPartition::new(topic.to_string(), index),
                replicas: pool[..factor].to_vec(),
                in_sync: pool[if with_problems { rng.usize(..factor) } else { 0 }..factor].to_vec(),
                bytes: rng.u64(..1000),
                is_pinned: with_problems && rng.u8(..8) == 0,
            });
        }
    }
    layout
}

/// Also checks what must hold of every move.
fn after(before: &Layout, moves: &[Move]) -> Layout {
    let mut after = before.clone();
    for it in moves {
        let partition = after.partitions.iter_mut().find(|p| p.id == it.id).unwrap();
        assert_eq!(partition.replicas, it.from);
        assert_ne!(it.to, it.from);
        assert_eq!(BTreeSet::from_iter(&it.to).len(), it.from.len());
        assert!(it.adding().all(|id| before.brokers[&id].takes_replicas()), "{it:?}");
        partition.replicas.clone_from(&it.to);
    }
    after
}

fn racks_of<'a>(layout: &Layout, brokers: impl IntoIterator<Item = &'a i32>) -> usize {
    BTreeSet::from_iter(brokers.into_iter().map(|id| &layout.brokers[id].rack)).len()
}

/// How many more replicas of `topic`, or of all, the fullest broker has than the emptiest.
fn spread(layout: &Layout, topic: Option<&str>) -> usize {
    let counted = layout.partitions.iter().filter(|it| topic.is_none_or(|t| it.id.topic() == t));
    let load = |id| counted.clone().filter(|it| it.replicas.contains(id)).count();
    let loads = layout.brokers.keys().map(load);
    loads.clone().max().unwrap() - loads.min().unwrap()
}

#[test]
fn a_new_broker_gets_its_share_and_no_more_is_copied_than_that() {
    let before = layout(&["a"; 3], &[&[&[1, 2][..]; 6]]);
    let moves = rebalance(&before);
    let copied =
        Vec::from_iter(moves.iter().flat_map(|it| it.adding().map(|to| (it.id.partition(), to))));
    assert_eq!(copied, [(2, 3), (3, 3), (4, 3), (5, 3)], "the smallest move");
    let mut leaders =
        Vec::from_iter(after(&before, &moves).partitions.iter().map(|it| it.replicas[0]));
    leaders.sort();
    assert_eq!(leaders, [1, 1, 2, 2, 3, 3]);
}

#[test]
fn a_broker_alone_in_its_rack_keeps_more_than_its_share() {
    let before = layout(&["a", "b", "b", "b"], &[&[&[1, 2][..]; 6]]);
    let after = after(&before, &rebalance(&before));
    let load = |id| after.partitions.iter().filter(|it| it.replicas.contains(&id)).count();
    assert_eq!([1, 2, 3, 4].map(load), [6, 2, 2, 2]);
}

#[test]
fn a_drained_replica_goes_to_the_rack_that_its_partition_would_lose() {
    let before = layout(&["a", "b", "b", "a"], &[&[&[1, 2]], &[&[4], &[4]]]);
    let moves = drain(&before, &[1]).unwrap();
    assert_eq!(Vec::from_iter(moves.iter().flat_map(Move::adding)), [4]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn within_one_rack_a_rebalance_evens_each_topic_and_all_together(seed: u64) {
        let before = random(seed, 1, false);
        let after = after(&before, &rebalance(&before));
        prop_assert!(spread(&after, None) <= 1);
        for partition in &after.partitions {
            prop_assert!(spread(&after, Some(partition.id.topic())) <= 1);
        }
    }

    #[test]
    fn a_rebalance_spans_racks_spares_what_it_must_and_then_has_no_more_to_do(seed: u64) {
        let before = random(seed, 3, true);
        let after = after(&before, &rebalance(&before));
        let open = Vec::from_iter(before.brokers.iter().filter(|it| it.1.takes_replicas()).map(|it| *it.0));
        for (old, new) in before.partitions.iter().zip(&after.partitions) {
            if old.is_pinned || !old.replicas.iter().all(|id| open.contains(id)) {
                prop_assert_eq!(&old.replicas, &new.replicas);
            } else {
                let most = racks_of(&before, &open).min(old.replicas.len());
                prop_assert_eq!(racks_of(&after, &new.replicas), most);
            }
        }
        prop_assert_eq!(rebalance(&after), []);
    }

    #[test]
    fn a_new_replication_factor_keeps_the_replicas_in_sync_and_the_racks(seed: u64, count in 1..5_usize, is_sick: bool) {
        let before = random(seed, 3, is_sick);
        let open = BTreeSet::from_iter(before.brokers.iter().filter(|it| it.1.takes_replicas()).map(|it| it.0));
        let usable = |it: &'_ Assignment| BTreeSet::from_iter(it.replicas.iter().chain(open.iter().copied()).copied());
        let mut named = before.partitions.iter().filter(|it| it.id.topic() == "0");
        let Ok(moves) = resize(&before, "0", count) else {
            prop_assert!(named.any(|it| usable(it).len() < count));
            return Ok(());
        };
        let resized = Vec::from_iter(named.filter(|it| it.replicas.len() != count));
        prop_assert_eq!(resized.len(), moves.len());
        for (old, it) in resized.iter().zip(&moves) {
            prop_assert_eq!(BTreeSet::from_iter(&it.to).len(), count);
            prop_assert_eq!(it.adding().count(), count.saturating_sub(old.replicas.len()));
            prop_assert!(it.adding().all(|id| open.contains(&id)));
            let in_sync = it.to.iter().filter(|id| old.in_sync.contains(id)).count();
            prop_assert_eq!(in_sync, old.in_sync.len().min(count));
            if !is_sick {
                let pool = if count > it.from.len() { usable(old) } else { it.from.iter().copied().collect() };
                let most = racks_of(&before, &it.from) + it.adding().count();
                prop_assert_eq!(racks_of(&before, &it.to), racks_of(&before, &pool).min(count).min(most));
                prop_assert_eq!(it.to[0], it.from[0]);
            }
        }
    }

    #[test]
    fn a_drain_replaces_just_the_drained_replicas_in_the_best_racks(seed: u64, a in 1..8, b in 1..20) {
        let (before, drained) = (random(seed, 3, true), [a, b]);
        let open = before.brokers.iter().filter(|it| it.1.takes_replicas() && !drained.contains(it.0));
        let open = BTreeSet::from_iter(open.map(|it| *it.0));
        let staying = |it: &Assignment| BTreeSet::from_iter(it.replicas.iter().copied().filter(|id| !drained.contains(id)));
        let has_room = |it: &Assignment| (&open | &staying(it)).len() >= it.replicas.len();
        let Ok(moves) = drain(&before, &drained) else {
            prop_assert!(!before.partitions.iter().all(has_room));
            return Ok(());
        };
        for (old, new) in before.partitions.iter().zip(&after(&before, &moves).partitions) {
            let (kept, replaced) = (staying(old), old.replicas.len() - staying(old).len());
            prop_assert!(!new.replicas.iter().any(|id| drained.contains(id)));
            prop_assert!(kept.iter().all(|id| new.replicas.contains(id)));
            prop_assert!(replaced > 0 || old.replicas == new.replicas);
            let most = racks_of(&before, &(&open | &kept)).min(racks_of(&before, &kept) + replaced);
            prop_assert_eq!(racks_of(&before, &new.replicas), most);
        }
    }
}
