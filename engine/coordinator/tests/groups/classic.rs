//! The classic protocol.

use skidway_coordinator::classic::{Join, Protocol};
use skidway_coordinator::{Answer, MAX_GROUP_BYTES, MAX_NAME_BYTES, MemberRef};
use skidway_protocol::ResponseError::*;

use crate::bench::*;

#[test]
fn only_the_leader_sees_the_members_and_each_gets_its_part() {
    let (mut bench, [leader, follower]) = Bench::with_pair();
    assert_eq!((leader.members.len(), follower.members.len()), (2, 0));
    assert_eq!((follower.generation, &follower.leader), (2, &leader.member));
    let again = bench.sync(&follower, &[]);
    assert_eq!(bench.assignment(again).unwrap(), "right");
}

#[test]
fn a_rebalance_waits_for_a_member_that_was_given_an_id_but_only_for_its_session() {
    let mut bench = Bench::new();
    let asked = bench.join(Join { requires_known_id: true, ..join("") });
    assert!(
        matches!(bench.answer(asked), Some(Answer::MemberIdRequired(id)) if id.starts_with("app-"))
    );
    let other = bench.join(join(""));
    bench.pass(SESSION - SECOND);
    assert_eq!(bench.answer(other), None);
    bench.pass(SECOND);
    assert_eq!(bench.joined(other).unwrap().members.len(), 1);
}

#[test]
fn heartbeats_and_commits_follow_the_phase() {
    let (mut bench, [leader, follower]) = Bench::with_pair();
    let rejoined = bench.join(join(&leader.member));
    assert_eq!(bench.heartbeat(sender(&follower)), Err(RebalanceInProgress));
    assert_eq!(bench.commit(sender(&follower), "a", 0, 5), Ok(()));

    let next = bench.join_now(join(&follower.member)).unwrap();
    assert_eq!(bench.heartbeat(sender(&next)), Ok(()));
    assert_eq!(bench.commit(sender(&next), "a", 0, 6), Err(RebalanceInProgress));

    let leader = bench.joined(rejoined).unwrap();
    bench.sync(&leader, &[]);
    assert_eq!(bench.commit(sender(&follower), "a", 0, 7), Err(IllegalGeneration));
    assert_eq!(bench.commit(MemberRef::NON_MEMBER, "a", 0, 8), Err(UnknownMemberId));
    assert_eq!(bench.offset("a", 0), Some(5));
}

#[test]
fn a_member_that_leaves_or_expires_during_a_rebalance_releases_the_others() {
    for leaves in [true, false] {
        let (mut bench, [leader, follower]) = Bench::with_pair();
        let waiting = bench.join(join(&leader.member));
        if leaves {
            bench.leave(sender(&follower)).unwrap()
        } else {
            bench.pass(SESSION)
        }
        assert_eq!(bench.joined(waiting).unwrap().members.len(), 1);
    }
}

#[test]
fn a_member_that_only_sends_heartbeats_is_left_out_at_the_rebalance_timeout() {
    let (mut bench, [leader, follower]) = Bench::with_pair();
    let changed = Join { protocols: vec![protocol("range", "b")], ..join(&follower.member) };
    let waiting = bench.join(changed);
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!(bench.heartbeat(sender(&leader)), Err(RebalanceInProgress));
        bench.pass(SECOND);
    }
    assert_eq!(bench.joined(waiting).unwrap().leader, follower.member);
    assert_eq!(bench.heartbeat(sender(&leader)), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let (mut bench, [leader, follower]) = Bench::with_pair();
    let leader = bench.join(join(&leader.member));
    let follower = bench.join_now(join(&follower.member)).unwrap();
    let (leader, waiting) = (bench.joined(leader).unwrap(), bench.sync(&follower, &[]));
    for _ in 0..REBALANCE.as_secs() {
        bench.heartbeat(sender(&leader)).unwrap();
        bench.pass(SECOND);
    }
    assert_eq!(bench.assignment(waiting), Err(RebalanceInProgress));
    assert_eq!(bench.join_now(join(&follower.member)).unwrap().leader, follower.member);
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_its_old_id_is_fenced() {
    for can_skip_assignment in [true, false] {
        let mut bench = Bench::new();
        let [old, follower] = bench.pair([Some("one"), Some("two")]);
        let instance = Some("one");
        let new = bench.join_now(Join { instance, can_skip_assignment, ..join("") }).unwrap();
        assert_eq!((new.generation, new.skip_assignment), (2, can_skip_assignment));
        assert_eq!(new.leader == new.member, can_skip_assignment);

        bench.fail_over();
        let synced = bench.sync(&new, &[]);
        assert_eq!(bench.assignment(synced).unwrap(), "left");
        assert_eq!(bench.heartbeat(sender(&follower)), Ok(()));
        assert_eq!(bench.heartbeat(MemberRef { instance, ..sender(&old) }), Err(FencedInstanceId));
    }
}

#[test]
fn a_static_member_that_returns_for_other_topics_starts_a_rebalance() {
    let mut bench = Bench::new();
    let [leader, _] = bench.pair([Some("one"), Some("two")]);
    let mut returning = Join { instance: Some("two"), ..join("") };
    // A change in what follows the topics, such as the owned partitions, starts no rebalance.
    let metadata = &mut returning.protocols[0].metadata;
    *metadata = [&metadata[..], b"other user data"].concat().into();
    let name = returning.protocols[0].name.clone();
    assert_eq!(bench.join_now(returning).unwrap().generation, 2);

    let waiter = bench.join(Join {
        instance: Some("two"),
        protocols: vec![protocol(&name, "another")],
        ..join("")
    });
    assert_eq!(bench.heartbeat(sender(&leader)), Err(RebalanceInProgress));
    bench.join_now(join(&leader.member)).unwrap();
    assert_eq!(bench.joined(waiter).unwrap().generation, 3);
}

#[test]
fn a_stable_group_survives_its_coordinator_and_its_sessions_start_anew() {
    let (mut bench, [leader, follower]) = Bench::with_pair();
    bench.pass(SESSION - SECOND);
    bench.fail_over();
    bench.pass(SESSION - SECOND);
    assert_eq!(bench.heartbeat(sender(&leader)), Ok(()));
    bench.pass(SECOND);
    assert_eq!(bench.heartbeat(sender(&follower)), Err(UnknownMemberId));
    assert_eq!(bench.heartbeat(sender(&leader)), Err(RebalanceInProgress));
}

#[test]
fn an_empty_group_waits_until_members_stop_arriving_and_only_that_once() {
    let mut bench = Bench::with(1 << 20, |config| config.initial_rebalance_delay = 3 * SECOND);
    let first = bench.join(join(""));
    bench.pass(2 * SECOND);
    let second = bench.join(join(""));
    bench.pass(2 * SECOND);
    assert_eq!(bench.answer(first), None);
    bench.pass(SECOND);
    let (leader, follower) = (bench.joined(first).unwrap(), bench.joined(second).unwrap());
    assert_eq!((leader.generation, leader.members.len()), (1, 2));

    bench.leave(sender(&follower)).unwrap();
    assert_eq!(bench.join_now(join(&leader.member)).unwrap().generation, 2);
}

#[test]
fn members_vote_among_the_protocols_that_all_support() {
    let mut bench = Bench::with(1 << 20, |config| config.initial_rebalance_delay = SECOND);
    let mut join_with = |names: &[&str]| {
        let protocols = names.iter().map(|name| protocol(name, "a")).collect();
        bench.join(Join { protocols, ..join("") })
    };
    let first = join_with(&["rare", "range", "sticky", "range"]);
    join_with(&["rare", "sticky", "range"]);
    join_with(&["sticky", "range"]);
    let odd = join_with(&["rare"]);
    bench.pass(SECOND);
    assert_eq!(&*bench.joined(first).unwrap().protocol, "sticky");
    assert_eq!(bench.joined(odd), Err(InconsistentGroupProtocol));
}

#[test]
fn a_refused_join_changes_nothing() {
    let mut bench = Bench::with(1 << 30, |config| config.classic_max_size = 2);
    let [leader, _] = bench.pair([None, None]);
    let long = "x".repeat(MAX_NAME_BYTES + 1);
    let huge = Protocol { metadata: vec![0; MAX_GROUP_BYTES].into(), ..protocol("range", "a") };
    let before = (bench.rules.describe(GROUP), bench.log().len());
    for (request, error) in [
        (join(""), GroupMaxSizeReached),
        (join("stranger"), UnknownMemberId),
        (Join { session_timeout: RETENTION, ..join("") }, InvalidSessionTimeout),
        (Join { protocol_type: "connect", ..join("") }, InconsistentGroupProtocol),
        (Join { instance: Some(&long), ..join("") }, InvalidRequest),
        (Join { protocols: vec![huge], ..join(&leader.member) }, GroupMaxSizeReached),
    ] {
        assert_eq!(bench.join_now(request), Err(error));
        assert_eq!((bench.rules.describe(GROUP), bench.log().len()), before);
    }
}
