use fastrand::Rng;

use super::*;

fn member(id: &str, topics: &[&str]) -> Subscription {
    let topics = topics.iter().map(|&topic| topic.into()).collect();
    Subscription { member_id: id.to_owned(), topics, ..Subscription::default() }
}

fn shares(assignor: Assignor, members: &mut [Subscription], counts: &[(&str, i32)]) -> Vec<String> {
    let counts = counts.iter().map(|&(topic, count)| (topic.into(), count));
    let shares = assignor.assign(members, &counts.collect());
    let describe = |(member, share): (&Subscription, Vec<TopicPartition>)| {
        let share: Vec<_> = share.iter().map(ToString::to_string).collect();
        format!("{}: {}", member.member_id, share.join(" "))
    };
    members.iter().zip(shares).map(describe).collect()
}

/// Rounds until nobody lets go of anything, each checked for a partition with two owners.
fn settle(members: &mut [Subscription], counts: &PartitionCounts, seed: u64) -> usize {
    for round in 1.. {
        let shares = Assignor::CooperativeSticky.assign(members, counts);
        let mut anyone_let_go = false;
        for (index, share) in shares.iter().enumerate() {
            let others = members.iter().enumerate().filter(|it| it.0 != index);
            let mut theirs = others.flat_map(|(_, other)| &other.owned);
            assert!(!theirs.any(|it| share.contains(it)), "seed {seed}");
            anyone_let_go |= members[index].owned.iter().any(|it| !share.contains(it));
        }
        for (member, share) in members.iter_mut().zip(shares) {
            member.owned = share;
        }
        if !anyone_let_go {
            return round;
        }
        assert!(round < 10, "seed {seed}");
    }
    unreachable!()
}

#[test]
fn range_splits_topics_alike_and_orders_static_members_by_instance() {
    let mut members = ["x", "y", "z"].map(|id| member(id, &["a", "b"]));
    members[2].instance_id = Some("first".to_owned());
    assert_eq!(
        shares(Assignor::Range, &mut members, &[("a", 4), ("b", 2)]),
        ["z: a-0 a-1 b-0", "x: a-2 b-1", "y: a-3"]
    );
}

#[test]
fn round_robin_continues_from_topic_to_topic_and_skips_members_that_do_not_subscribe() {
    let mut members =
        [member("x", &["a", "b", "c"]), member("y", &["a", "b"]), member("z", &["b", "c"])];
    let counts = [("a", 1), ("b", 3), ("c", 2), ("unread", 1)];
    assert_eq!(
        shares(Assignor::RoundRobin, &mut members, &counts),
        ["x: a-0 b-2 c-1", "y: b-0", "z: b-1 c-0"]
    );
}

#[test]
fn sticky_trusts_the_later_generation_and_neither_of_a_tie() {
    let mut members = ["x", "y"].map(|id| member(id, &["a"]));
    for member in &mut members {
        member.owned = vec![TopicPartition::new("a", 0)];
    }
    let sticky = |members: &mut [_]| shares(Assignor::CooperativeSticky, members, &[("a", 1)]);
    assert_eq!(sticky(&mut members), ["x: ", "y: "]);
    members[1].generation = 1;
    assert_eq!(sticky(&mut members), ["x: ", "y: a-0"]);
}

#[test]
fn sticky_gives_out_everything_evenly_and_never_what_another_has() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let counts: PartitionCounts =
            (["a", "b", "c"].map(|it| (it.into(), rng.i32(0..12)))).into();
        let alike = rng.bool();
        let mut members: Vec<Subscription> = Vec::new();
        for step in 0..8 {
            if !members.is_empty() && rng.u8(..3) == 0 {
                members.remove(rng.usize(..members.len()));
            } else {
                let topics = ["a", "b", "c"].into_iter().filter(|_| alike || rng.bool());
                members.push(member(&format!("m{step}"), &Vec::from_iter(topics)));
            }
            let before = members.clone();
            let rounds = settle(&mut members, &counts, seed);

            for (topic, &count) in &counts {
                let owners = |it| members.iter().filter(|m| m.owned.contains(&it)).count();
                let expected = usize::from(!subscribers(&members, topic).is_empty());
                let mut owners = partitions_of(topic, count).map(owners);
                assert!(owners.all(|owners| owners == expected), "seed {seed}");
            }
            for (donor, taker) in members.iter().flat_map(|a| members.iter().map(move |b| (a, b))) {
                let could_give = donor.owned.iter().any(|it| taker.topics.contains(it.topic()));
                let is_uneven = donor.owned.len() > taker.owned.len() + 1;
                assert!(!(could_give && is_uneven), "seed {seed}");
            }
            // Among members that are alike, nobody both gives and takes.
            for (old, new) in before.iter().zip(&members).filter(|_| alike) {
                let kept = old.owned.iter().filter(|it| new.owned.contains(it)).count();
                assert_eq!(kept, old.owned.len().min(new.owned.len()), "seed {seed}");
                assert!(rounds <= 2, "seed {seed}");
            }
        }
    }
}
