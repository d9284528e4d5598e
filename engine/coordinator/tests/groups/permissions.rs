//! Members that may not describe all the topics that they subscribe to.

use std::any::Any;

use skidway_coordinator::classic::{Join, Joined};
use skidway_coordinator::consumer::{Heartbeat, Partitions};
use skidway_coordinator::{GroupResult, Permissions, TopicAcls};
use skidway_protocol::ResponseError::RebalanceInProgress;

use crate::bench::*;

#[derive(Debug, PartialEq)]
struct Denied(&'static str);

impl TopicAcls for Denied {
    fn may_describe(&self, name: &str) -> bool {
        name != self.0
    }

    fn is_same_as(&self, other: &dyn TopicAcls) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

fn denied(topic: &'static str) -> Permissions {
    Permissions::limited_by(Denied(topic))
}

/// A member in the consumer protocol that does at once what it is told.
#[derive(Default)]
struct Consumer {
    id: &'static str,
    denied: &'static str,
    by_name: bool,
    epoch: i32,
    owned: Partitions,
}

impl Consumer {
    fn new(id: &'static str, denied: &'static str) -> Self {
        Self { id, denied, ..Self::default() }
    }

    fn beat(&mut self, bench: &mut Bench) {
        let mut beat = owning(self.id, self.epoch, self.owned.clone());
        if self.epoch == 0 && self.by_name {
            beat = enter(self.id);
        } else if self.epoch == 0 {
            beat = enter(self.id);
            (beat.topics, beat.pattern) = (None, Some(".*"));
        }
        let permissions = denied(self.denied);
        let reply = bench.beat(Heartbeat { permissions, ..beat }).unwrap();
        self.epoch = reply.epoch;
        self.owned = reply.assignment.unwrap_or(self.owned.clone());
        let denied_id = bench.world.topics.get(self.denied).map(|topic| topic.id);
        assert!(self.owned.iter().all(|it| Some(it.topic) != denied_id));
    }
}

/// How many partitions each has in the end.
fn settle<const N: usize>(bench: &mut Bench, members: &mut [Consumer; N]) -> [usize; N] {
    for _ in 0..4 {
        members.iter_mut().for_each(|member| member.beat(bench));
    }
    assert_eq!(bench.state(), "Stable");
    members.each_ref().map(|member| member.owned.len())
}

#[test]
fn a_topic_that_a_pattern_matches_goes_to_the_members_that_may_describe_it() {
    let mut bench = Bench::new();
    let mut members = [Consumer::new("x", ""), Consumer::new("y", "b")];
    assert_eq!(settle(&mut bench, &mut members), [2, 2]);
    bench.set_topic("b", 6);
    assert_eq!(settle(&mut bench, &mut members), [6, 4]);
    assert_eq!(members[0].owned, bench.partitions("b", 0..6));

    let epoch = members[0].epoch;
    bench.fail_over();
    assert_eq!(settle(&mut bench, &mut members), [6, 4]);
    assert_eq!(members[0].epoch, epoch, "a failover moves nothing");
}

#[test]
fn partitions_follow_acls_that_change_under_a_member() {
    for by_name in [true, false] {
        let mut bench = Bench::new();
        let mut members = ["x", "y"].map(|id| Consumer { by_name, ..Consumer::new(id, "") });
        assert_eq!(settle(&mut bench, &mut members), [2, 2]);
        members[1].denied = "a";
        assert_eq!(settle(&mut bench, &mut members), [4, 0]);
        members[1].denied = "";
        assert_eq!(settle(&mut bench, &mut members), [2, 2]);

        let epoch = members[0].epoch;
        members[1].denied = "unrelated";
        settle(&mut bench, &mut members);
        assert_eq!(members[0].epoch, epoch);
    }
}

#[test]
fn a_new_coordinator_gives_out_a_topic_that_was_allowed_while_there_was_none() {
    let (mut bench, mut members) = (Bench::new(), [Consumer::new("x", "a")]);
    assert_eq!(settle(&mut bench, &mut members), [0]);
    bench.fail_over();
    members[0].denied = "";
    assert_eq!(settle(&mut bench, &mut members), [4]);
}

fn classic_heartbeat(bench: &mut Bench, member: &Joined, topic: &'static str) -> GroupResult {
    bench.rules.heartbeat(bench.world.cx(), GROUP, sender(member), denied(topic))
}

/// Both join again, each denied one topic.
fn rejoin(bench: &mut Bench, members: &[Joined; 2], topics: [&'static str; 2]) -> [Joined; 2] {
    let waiters = [0, 1].map(|index| {
        bench.join(Join { permissions: denied(topics[index]), ..join(&members[index].member) })
    });
    waiters.map(|waiter| bench.joined(waiter).unwrap())
}

#[test]
fn a_classic_leader_may_describe_the_topics_and_is_told_who_else_may() {
    let (mut bench, members) = Bench::with_pair();
    assert_eq!(classic_heartbeat(&mut bench, &members[0], "b"), Ok(()));
    let outcome = classic_heartbeat(&mut bench, &members[0], "a");
    assert_eq!(outcome, Err(RebalanceInProgress));

    let members = rejoin(&mut bench, &members, ["a", ""]);
    let [limited, leader] = &members;
    assert_eq!(limited.leader, leader.member);
    let subscription = |seen_by: &Joined, of: &Joined| {
        let view = seen_by.members.iter().find(|it| it.id == of.member);
        view.unwrap().metadata.clone()
    };
    let (nothing, all) = ([0; 6], protocol("range", "a").metadata);
    assert_eq!(subscription(leader, limited), nothing[..]);
    assert_eq!(subscription(leader, leader), all);
    bench.sync(leader, &[]);
    assert_eq!(classic_heartbeat(&mut bench, limited, "a"), Ok(()));

    let outcome = classic_heartbeat(&mut bench, limited, "");
    assert_eq!(outcome, Err(RebalanceInProgress));
    let [limited, leader] = &rejoin(&mut bench, &members, ["", ""]);
    assert_eq!(subscription(leader, limited), all);
}

#[test]
fn a_static_classic_member_that_returns_with_other_permissions_starts_a_rebalance() {
    let mut bench = Bench::new();
    let [leader, _] = bench.pair([None, Some("pod")]);
    bench.join(Join { instance: Some("pod"), permissions: denied("a"), ..join("") });
    assert_eq!(bench.heartbeat(sender(&leader)), Err(RebalanceInProgress));
}
