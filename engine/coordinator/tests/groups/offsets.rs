//! Offsets: their limits, their expiry and their deletion.

use skidway_coordinator::classic::Join;
use skidway_coordinator::{Commit, GroupResult, MemberRef, NewOffset, Round};
use skidway_protocol::ResponseError::*;

use crate::bench::*;

fn commit_all(bench: &mut Bench, group: &str, offsets: &[NewOffset]) -> Vec<GroupResult> {
    let request = commit(MemberRef::NON_MEMBER, offsets);
    bench.rules.commit(bench.world.cx(), group, &request)
}

#[test]
fn each_offset_of_a_commit_is_judged_alone() {
    let (mut bench, long) = (Bench::new(), "m".repeat(4097));
    let noted = NewOffset { metadata: &long, ..new_offset("a", 1, 5) };
    let offsets = [new_offset("a", 0, 5), noted, new_offset("a", 4, 5), new_offset("b", 0, 5)];
    let results = commit_all(&mut bench, GROUP, &offsets);
    let unknown = Err(UnknownTopicOrPartition);
    assert_eq!(results, [Ok(()), Err(OffsetMetadataTooLarge), unknown, unknown]);
    assert_eq!(bench.log().len(), 1);
}

#[test]
fn a_reply_waits_for_its_own_groups_last_write_even_if_that_deleted_it() {
    let mut bench = Bench::new();
    bench.commit(MemberRef::NON_MEMBER, "a", 0, 5).unwrap();
    assert_eq!(bench.rules.last_write("other"), Round::default());
    assert_eq!(bench.rules.last_write(GROUP), bench.rules.take_batches().0);
    bench.rules.delete(bench.world.cx(), GROUP).unwrap();
    assert_eq!(bench.rules.last_write(GROUP), bench.rules.take_batches().0);
}

#[test]
fn offsets_last_while_subscribed_to_and_for_their_retention_after() {
    for is_classic in [true, false] {
        let mut bench = Bench::new();
        bench.set_topic("b", 1);
        bench.commit(MemberRef::NON_MEMBER, "a", 0, 5).unwrap();
        bench.commit(MemberRef::NON_MEMBER, "b", 0, 5).unwrap();
        let classic = is_classic.then(|| bench.join_now(join("")).unwrap());
        classic.iter().for_each(|member| _ = bench.sync(member, &[]));
        for _ in 0..2 * RETENTION.as_secs() / 5 {
            match &classic {
                Some(member) => bench.heartbeat(sender(member)).unwrap(),
                None => drop(bench.beat(enter("x")).unwrap()),
            }
            bench.pass(5 * SECOND);
        }
        assert_eq!((bench.offset("a", 0), bench.offset("b", 0)), (Some(5), None));

        bench.pass(RETENTION / 2);
        bench.fail_over();
        bench.pass(RETENTION / 4);
        assert_eq!((bench.state(), bench.offset("a", 0)), ("Empty", Some(5)));
        bench.pass(RETENTION / 2);
        bench.compact(usize::MAX, true);
        assert_eq!((bench.state(), bench.log().len(), bench.memory.used()), ("Dead", 0, 0));
    }
}

#[test]
fn an_old_client_chooses_its_own_retention() {
    let (mut bench, offsets) = (Bench::new(), [new_offset("a", 0, 5)]);
    let request =
        Commit { retention: Some(2 * RETENTION), ..commit(MemberRef::NON_MEMBER, &offsets) };
    bench.rules.commit(bench.world.cx(), GROUP, &request);
    bench.fail_over();
    bench.pass(RETENTION * 3 / 2);
    assert_eq!(bench.offset("a", 0), Some(5));
    bench.pass(RETENTION);
    assert_eq!(bench.offset("a", 0), None);
}

#[test]
fn offsets_never_carry_over_to_a_new_topic_of_the_same_name() {
    for is_watching in [true, false] {
        let mut bench = Bench::new();
        bench.commit(MemberRef::NON_MEMBER, "a", 0, 5).unwrap();
        bench.world.set("a", 0);
        bench.world.set("a", 4);
        if is_watching {
            bench.rules.on_topics_deleted(bench.world.cx(), &["a".into()])
        } else {
            bench.fail_over()
        }
        assert_eq!(bench.offset("a", 0), None);
    }
}

#[test]
fn what_members_use_cannot_be_deleted() {
    let mut bench = Bench::new();
    bench.set_topic("b", 1);
    let [leader, _] = bench.pair([None, None]);
    bench.commit(sender(&leader), "b", 0, 5).unwrap();
    let deleted = bench.rules.delete_offsets(bench.world.cx(), GROUP, &[("a", 0), ("b", 0)]);
    assert_eq!(deleted, Ok(vec![Err(GroupSubscribedToTopic), Ok(())]));
    assert_eq!(bench.offset("b", 0), None);
    assert_eq!(bench.rules.delete(bench.world.cx(), GROUP), Err(NonEmptyGroup));
}

#[test]
fn a_flood_of_new_groups_is_refused_and_stops_no_old_one() {
    let mut bench = Bench::with(100_000, |_| ());
    let [leader, _] = bench.pair([None, None]);
    bench.commit(sender(&leader), "a", 0, 5).unwrap();
    let offsets = [new_offset("a", 0, 1)];
    let flood = (0..1000).map(|group| commit_all(&mut bench, &group.to_string(), &offsets)[0]);
    assert_eq!(Vec::from_iter(flood)[999], Err(InvalidCommitOffsetSize));
    assert!(bench.memory.used() < 100_000);
    assert_eq!(bench.join_now(join("")), Err(GroupMaxSizeReached));
    assert_eq!(bench.commit(sender(&leader), "a", 0, 6), Ok(()));
}

#[test]
fn a_commit_that_would_write_too_much_writes_nothing() {
    let (mut bench, group) = (Bench::new(), "g".repeat(1000));
    let offsets = vec![new_offset("a", 0, 1); 10_000];
    let results = commit_all(&mut bench, &group, &offsets);
    assert_eq!((results[0], bench.log().len()), (Err(InvalidCommitOffsetSize), 0));
}

#[test]
fn a_join_that_is_abandoned_does_not_shorten_the_retention_of_a_group_that_changed_protocol() {
    let mut bench = Bench::new();
    bench.commit(MemberRef::NON_MEMBER, "a", 0, 5).unwrap();
    bench.pass(RETENTION * 3 / 4);
    bench.beat(enter("x")).unwrap();
    bench.beat(beat("x", -1)).unwrap();
    bench.join(Join { requires_known_id: true, ..join("") });
    bench.pass(RETENTION / 3);
    bench.fail_over();
    bench.pass(RETENTION / 3);
    assert_eq!(bench.offset("a", 0), Some(5));
}

#[test]
fn many_stored_groups_are_taken_over_in_steps_even_beyond_the_limit() {
    let mut bench = Bench::new();
    let offsets = [new_offset("a", 0, 5)];
    for number in 0..2000 {
        let commit = commit(MemberRef::NON_MEMBER, &offsets);
        bench.rules.commit(bench.world.cx(), &number.to_string(), &commit);
    }
    let mut loader = skidway_coordinator::Loader::default();
    for (key, value, time, _) in bench.log() {
        loader.replay(key, value.as_deref(), *time).unwrap();
    }
    let (cx, memory) = (bench.world.cx(), skidway_host::Budget::new(1000));
    let mut resuming = loader.resume(cx, bench.config.clone(), memory.clone(), 0);
    assert!(resuming.step(cx) && memory.used() < bench.memory.used() / 2);
    let rules = resuming.finish(cx);
    assert_eq!((rules.list().len(), memory.used()), (2000, bench.memory.used()));
}
