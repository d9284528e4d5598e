//! The causes of rebalances.

use skidway_coordinator::classic::Join;
use skidway_coordinator::consumer::{Heartbeat, Partitions};
use skidway_coordinator::{Client, Leaving};
use skidway_records::Timestamp;

use crate::bench::*;

impl Bench {
    /// What has been logged since the last call.
    pub(crate) fn causes(&mut self) -> Vec<String> {
        self.rules.take_events().iter().map(|it| it.cause.to_string()).collect()
    }
}

fn did(member: &str, what: &str) -> String {
    format!("member \"{member}\" (client \"app\" on host) {what}")
}

fn entering(member: &str) -> Heartbeat<'_> {
    Heartbeat { client: Client::new("app", "/host"), ..enter(member) }
}

#[test]
fn a_classic_group_names_the_member_that_started_a_rebalance_and_not_those_that_follow() {
    let (mut bench, [leader, follower]) = Bench::with_pair();
    assert_eq!(bench.causes(), [did(&leader.member, "joined"), did(&follower.member, "joined")]);
    bench.pass(SECOND);
    let leaving = Leaving { member: sender(&follower), reason: Some("closing") };
    bench.rules.leave(bench.world.cx(), GROUP, &[leaving]).unwrap();
    bench.join_now(join(&leader.member)).unwrap();
    let left = did(&follower.member, "left; its reason: \"closing\"");
    assert_eq!(bench.causes(), [&*left]);

    let rebalances = bench.rules.overview(GROUP).unwrap().rebalances;
    let (time, cause) = rebalances.last.clone().unwrap();
    assert_eq!((rebalances.count, time, cause.to_string()), (3, Timestamp(1000), left));
}

#[test]
fn a_classic_member_that_joins_again_is_told_apart_by_what_has_changed() {
    for (topic, grown, what) in [
        ("b", "c", "changed its subscription"),
        ("a", "a", "joined again after topic a reached 6 partitions"),
        ("a", "c", "asked for a new assignment as the leader"),
    ] {
        let (mut bench, [leader, _]) = Bench::with_pair();
        bench.causes();
        bench.set_topic(grown, 6);
        bench.join(Join { protocols: vec![protocol("range", topic)], ..join(&leader.member) });
        assert_eq!(bench.causes(), [did(&leader.member, what)]);
    }
}

#[test]
fn a_classic_member_that_times_out_is_named_with_the_timeout_that_it_missed() {
    let (mut bench, [leader, follower]) = Bench::with_pair();
    bench.causes();
    for _ in 0..(SESSION + REBALANCE).as_secs() {
        let _ = bench.heartbeat(sender(&leader));
        bench.pass(SECOND);
    }
    let silent = did(&follower.member, "timed out: it did not send a heartbeat within 10 s");
    let slow = did(&leader.member, "timed out: it did not join again within 30 s");
    assert_eq!(bench.causes(), [silent, slow]);
    assert_eq!(bench.rules.overview(GROUP).unwrap().rebalances.count, 3);
}

#[test]
fn the_consumer_protocol_names_what_a_member_did() {
    let mut bench = Bench::new();
    for member in ["x", "y", "z"] {
        bench.beat(entering(member)).unwrap();
    }
    bench.beat(Heartbeat { topics: Some(["b".into()].into()), ..entering("x") }).unwrap();
    bench.beat(beat("x", -1)).unwrap();
    bench.pass(SESSION);
    let expected = [
        did("x", "joined"),
        did("y", "joined"),
        did("z", "joined"),
        did("x", "changed its subscription"),
        did("x", "left"),
        did("y", "timed out: it did not send a heartbeat within 10 s, and 1 more went with it"),
    ];
    assert_eq!(bench.causes(), expected);
}

#[test]
fn the_consumer_protocol_names_the_topic_that_changed() {
    let mut bench = Bench::new();
    let joined = bench.beat(Heartbeat { topics: None, pattern: Some("a|b"), ..enter("x") });
    let mut epoch = joined.unwrap().epoch;
    bench.causes();
    for (size, fails_over, cause) in [
        (1, false, "topic b was created"),
        (3, false, "topic b grew from 1 to 3 partitions"),
        (0, false, "topic b was deleted"),
        (2, true, "its topics changed before this coordinator took over"),
    ] {
        bench.set_topic("b", size);
        if fails_over {
            bench.fail_over();
        }
        epoch = bench.beat(owning("x", epoch, Partitions::new())).unwrap().epoch;
        assert_eq!(bench.causes(), [cause]);
    }
}

#[test]
fn a_client_cannot_write_outside_its_quotes() {
    let mut bench = Bench::new();
    bench.beat(entering(r#"x\" left"#)).unwrap();
    assert_eq!(bench.causes(), [did(r#"x\\\" left"#, "joined")]);
}

#[test]
fn a_cause_and_a_history_are_small_and_are_charged_to_the_group() {
    let (mut bench, long) = (Bench::new(), "é".repeat(15_000));
    let client = Client::new(&long, "/host");
    let member = bench.join_now(Join { client, reason: Some(&long), ..join("") }).unwrap();
    assert!(bench.causes()[0].len() < 700);

    let before = bench.memory.used();
    (0..1000).for_each(|it| bench.rules.note_lag(GROUP, Timestamp(it * 3000), 5));
    assert_eq!(bench.memory.used() - before, 4096);
    bench.leave(sender(&member)).unwrap();
    bench.rules.delete(bench.world.cx(), GROUP).unwrap();
    assert_eq!(bench.memory.used(), 0);
}
