//! The consumer protocol.

use skidway_coordinator::consumer::{Heartbeat, Partitions};
use skidway_coordinator::{Description, MemberRef};
use skidway_protocol::ResponseError::*;

use crate::bench::*;

/// "x" has all of "a" at epoch 2, and has just been told to give half of it up to "y".
fn handover() -> Bench {
    let mut bench = Bench::new();
    assert_eq!(bench.beat(enter("x")).unwrap().assignment, Some(bench.partitions("a", 0..4)));
    assert_eq!(bench.beat(enter("y")).unwrap().assignment, Some(Partitions::new()));
    let told = bench.beat(beat("x", 2)).unwrap();
    assert_eq!((told.epoch, told.assignment), (2, Some(bench.partitions("a", 0..2))));
    bench
}

#[test]
fn a_partition_moves_only_once_its_owner_has_let_go_even_across_a_failover() {
    let mut bench = handover();
    bench.fail_over();
    assert_eq!(bench.beat(beat("y", 3)).unwrap().assignment, None);
    assert_eq!(bench.state(), "Reconciling");
    assert_eq!(bench.beat(owning("x", 2, bench.partitions("a", 0..2))).unwrap().epoch, 3);
    assert_eq!(bench.beat(beat("y", 3)).unwrap().assignment, Some(bench.partitions("a", 2..4)));
    assert_eq!(bench.state(), "Stable");
}

/// Java's consumer reports nothing while it looks up a topic's name, and then takes all it was given.
#[test]
fn a_member_that_is_still_acquiring_a_partition_has_not_let_it_go() {
    let mut bench = Bench::new();
    let (all, kept) = (bench.partitions("a", 0..4), bench.partitions("a", 0..2));
    bench.beat(enter("x")).unwrap();
    bench.beat(enter("y")).unwrap();
    let told = bench.beat(owning("x", 2, Partitions::new())).unwrap();
    assert_eq!((told.epoch, told.assignment), (2, Some(kept.clone())));
    for report in [beat("x", 2), owning("x", 2, all)] {
        assert_eq!(bench.beat(report).unwrap().epoch, 2);
        assert_eq!(bench.beat(beat("y", 3)).unwrap().assignment, None);
    }
    assert_eq!(bench.beat(owning("x", 2, kept)).unwrap().epoch, 3);
    assert_eq!(bench.beat(beat("y", 3)).unwrap().assignment, Some(bench.partitions("a", 2..4)));
}

#[test]
fn a_new_coordinator_assumes_that_a_member_is_still_acquiring() {
    let mut bench = Bench::new();
    bench.beat(enter("x")).unwrap();
    bench.beat(enter("y")).unwrap();
    bench.fail_over();
    assert_eq!(bench.beat(owning("x", 2, Partitions::new())).unwrap().epoch, 2);
    assert_eq!(bench.beat(beat("y", 3)).unwrap().assignment, None);
}

#[test]
fn a_member_that_has_dropped_a_partition_or_joins_again_need_not_be_asked_for_it() {
    for rejoins in [false, true] {
        let mut bench = Bench::new();
        bench.beat(enter("x")).unwrap();
        if !rejoins {
            bench.beat(owning("x", 2, bench.partitions("a", 0..4))).unwrap();
        }
        bench.beat(enter("y")).unwrap();
        let report = if rejoins { enter("x") } else { owning("x", 2, Partitions::new()) };
        assert_eq!(bench.beat(report).unwrap().epoch, 3);
        assert_eq!(bench.beat(beat("y", 3)).unwrap().assignment, Some(bench.partitions("a", 2..4)));
    }
}

#[test]
fn a_member_that_will_not_let_go_is_removed_at_its_rebalance_timeout() {
    let mut bench = handover();
    for _ in 0..REBALANCE.as_secs() {
        bench.beat(beat("x", 2)).unwrap();
        bench.beat(beat("y", 3)).unwrap();
        bench.pass(SECOND);
    }
    assert_eq!(bench.beat(beat("x", 2)), Err(UnknownMemberId));
    assert_eq!(bench.beat(beat("y", 3)).unwrap().assignment, Some(bench.partitions("a", 0..4)));
}

#[test]
fn a_member_an_epoch_behind_may_go_on_only_with_what_it_still_has() {
    let mut bench = handover();
    let kept = bench.partitions("a", 0..2);
    bench.beat(owning("x", 2, kept.clone())).unwrap();
    assert_eq!(bench.commit(at("x", 2), "a", 1, 5), Ok(()));
    assert_eq!(bench.commit(at("x", 2), "a", 2, 5), Err(StaleMemberEpoch));
    assert_eq!(bench.commit(at("x", 4), "a", 1, 5), Err(StaleMemberEpoch));
    assert_eq!(bench.beat(owning("x", 2, bench.partitions("a", 0..3))), Err(FencedMemberEpoch));
    assert_eq!(bench.beat(owning("x", 2, kept)).unwrap().epoch, 3);
}

#[test]
fn a_pattern_follows_topics_as_they_come_grow_and_go() {
    let mut bench = Bench::new();
    let joined = bench.beat(Heartbeat { topics: None, pattern: Some("log|log-.*"), ..enter("x") });
    let mut epoch = joined.unwrap().epoch;
    bench.set_topic("catalog", 1);
    bench.set_topic("logs", 1);
    for size in [1, 3, 0] {
        bench.set_topic("log-eu", size);
        let reply = bench.beat(owning("x", epoch, Partitions::new())).unwrap();
        assert_eq!(reply.assignment.unwrap().len(), size as usize);
        epoch = reply.epoch;
    }
}

#[test]
fn a_new_coordinator_notices_partitions_added_while_there_was_none() {
    let mut bench = Bench::new();
    bench.beat(enter("x")).unwrap();
    bench.fail_over();
    assert_eq!(bench.beat(beat("x", 2)).unwrap().epoch, 2);
    bench.world.set("a", 5);
    bench.fail_over();
    assert_eq!(bench.beat(beat("x", 2)).unwrap().assignment, Some(bench.partitions("a", 0..5)));
}

#[test]
fn range_splits_topics_of_one_size_alike() {
    let mut bench = Bench::new();
    bench.set_topic("b", 4);
    for member in ["z", "x", "y"] {
        let topics = Some(["a".into(), "b".into()].into());
        bench.beat(Heartbeat { topics, assignor: Some("range"), ..enter(member) }).unwrap();
    }
    let Some(Description::Consumer(group)) = bench.rules.describe(GROUP) else { panic!() };
    let both = |run: std::ops::Range<i32>| {
        &bench.partitions("a", run.clone()) | &bench.partitions("b", run)
    };
    let targets = Vec::from_iter(group.members.into_iter().map(|member| member.target));
    assert_eq!(targets, [0..2, 2..3, 3..4].map(both));
}

fn as_static(mut request: Heartbeat) -> Heartbeat {
    request.instance = Some("one");
    request
}

#[test]
fn a_static_member_that_leaves_keeps_its_partitions_for_a_session() {
    let mut bench = Bench::new();
    let first = bench.beat(as_static(enter("old"))).unwrap();
    assert_eq!(bench.beat(as_static(enter("new"))), Err(UnreleasedInstanceId));
    bench.beat(as_static(beat("old", -2))).unwrap();
    let second = bench.beat(as_static(enter("new"))).unwrap();
    assert_eq!((second.epoch, second.assignment), (first.epoch, first.assignment));
    assert_eq!(bench.beat(as_static(beat("old", 2))), Err(FencedInstanceId));
    bench.beat(as_static(beat("new", -2))).unwrap();
    bench.pass(SESSION);
    assert_eq!(bench.state(), "Empty");
}

#[test]
fn a_static_member_that_returns_for_other_topics_is_assigned_those() {
    let mut bench = Bench::new();
    bench.set_topic("a.eu-1", 7);
    bench.beat(as_static(enter("old"))).unwrap();
    bench.beat(as_static(beat("old", -2))).unwrap();
    let returned = bench.beat(Heartbeat {
        topics: Some(Default::default()),
        pattern: Some(r"a\Q.eu-\E.*"),
        ..as_static(enter("new"))
    });
    let returned = returned.unwrap();
    let settled = bench.beat(owning("new", returned.epoch, Partitions::new()));
    let assigned = settled.unwrap().assignment.or(returned.assignment);
    assert_eq!(assigned.unwrap().len(), 7);
}

#[test]
fn only_an_empty_group_changes_protocol_and_it_keeps_its_offsets() {
    let (mut bench, members) = Bench::with_pair();
    bench.commit(sender(&members[0]), "a", 0, 5).unwrap();
    assert_eq!(bench.beat(enter("x")), Err(GroupIdNotFound));
    members.iter().for_each(|member| bench.leave(sender(member)).unwrap());

    bench.beat(enter("x")).unwrap();
    assert_eq!(bench.join_now(join("")), Err(InconsistentGroupProtocol));
    assert_eq!(bench.commit(MemberRef::NON_MEMBER, "a", 0, 6), Err(UnknownMemberId));
    bench.beat(beat("x", -1)).unwrap();

    let joined = bench.join_now(join("")).unwrap();
    bench.sync(&joined, &[]);
    bench.fail_over();
    assert_eq!((bench.heartbeat(sender(&joined)), bench.offset("a", 0)), (Ok(()), Some(5)));
}

#[test]
fn a_refused_heartbeat_changes_nothing() {
    let mut bench = Bench::with(1 << 20, |config| config.consumer_max_size = 1);
    bench.beat(enter("x")).unwrap();
    let before = (bench.rules.describe(GROUP), bench.log().len());
    let with_pattern = |pattern| Heartbeat { pattern: Some(pattern), ..beat("x", 2) };
    let many = Some((0..50_000).map(|n| n.to_string().into()).collect());
    for (request, error) in [
        (enter("y"), GroupMaxSizeReached),
        (Heartbeat { topics: many, ..beat("x", 2) }, GroupMaxSizeReached),
        (beat("x", 3), FencedMemberEpoch),
        (beat("y", 2), UnknownMemberId),
        (beat("x", 0), InvalidRequest),
        (beat("x", -2), InvalidRequest),
        (Heartbeat { assignor: Some("best"), ..beat("x", 2) }, UnsupportedAssignor),
        (with_pattern("a)(b"), InvalidRegularExpression),
        (with_pattern("(a{1000}){1000}"), InvalidRegularExpression),
    ] {
        assert_eq!(bench.beat(request), Err(error));
        assert_eq!((bench.rules.describe(GROUP), bench.log().len()), before);
    }
}

#[test]
fn patterns_are_limited_in_number_and_by_the_names_that_they_must_be_matched_against() {
    let mut bench = Bench::new();
    let join_with = |bench: &mut Bench, member: &str, pattern: &str| {
        bench.beat(Heartbeat { pattern: Some(pattern), ..enter(member) }).map(drop)
    };
    assert_eq!(join_with(&mut bench, "x", "a{1000}"), Ok(()));
    (0..2000).for_each(|number| bench.world.set(&format!("{number:0200}"), 1));
    assert_eq!(join_with(&mut bench, "y", "b{1000}"), Err(InvalidRegularExpression));

    let mut bench = Bench::new();
    for name in (0..32).map(|number| number.to_string()) {
        join_with(&mut bench, &name, &name).unwrap();
    }
    assert_eq!(join_with(&mut bench, "x", "another"), Err(GroupMaxSizeReached));
    assert_eq!(join_with(&mut bench, "x", "0"), Ok(()));
}

#[test]
fn a_group_follows_its_topics_however_many_others_change_between_heartbeats() {
    for others in [0, 1, 1022, 1023, 3000] {
        let mut bench = Bench::new();
        let joined = bench.beat(Heartbeat { pattern: Some("log-.*"), ..enter("x") }).unwrap();
        bench.set_topic("log-eu", 2);
        bench.set_topic("a", 5);
        (0..others).for_each(|number| bench.set_topic(&format!("other-{number}"), 1));
        let grown = bench.beat(beat("x", joined.epoch)).unwrap();
        assert_eq!(grown.assignment.unwrap().len(), 7, "{others} others");

        (0..others).for_each(|number| bench.set_topic(&format!("other-{number}"), 0));
        let same = bench.beat(beat("x", grown.epoch)).unwrap();
        assert_eq!((same.epoch, same.assignment), (grown.epoch, None));
    }
}
