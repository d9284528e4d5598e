//! ConsumerGroupHeartbeat.

use anyhow::{Result, ensure};
use skidway_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use skidway_protocol::messages::{ConsumerGroupHeartbeatRequest as Beat, GroupId};

use super::{Member, classic};
use crate::scripts::setup::{Topic, text};
use crate::session::Session;

fn beat(group: &GroupId, member: &'static str, epoch: i32) -> Beat {
    Beat::default()
        .with_group_id(group.clone())
        .with_member_id(member.into())
        .with_member_epoch(epoch)
}

/// A request to join, with a subscription to the topic called "a".
fn join(s: &Session, group: &GroupId, member: &'static str) -> Beat {
    beat(group, member, 0)
        .with_rebalance_timeout_ms(600_000)
        .with_subscribed_topic_names(Some(vec![s.name("a")]))
        .with_server_assignor(Some("range".into()))
        .with_topic_partitions(Some(vec![]))
}

fn owning(beat: Beat, topic: &Topic, partitions: &[i32]) -> Beat {
    let owned = TopicPartitions::default().with_topic_id(topic.id);
    beat.with_topic_partitions(Some(vec![owned.with_partitions(partitions.into())]))
}

/// The only member of a new group.
pub(in crate::scripts) fn member(s: &mut Session, name: &str) -> Result<Member> {
    let group = s.group(name)?;
    let joined = s.call(1, &join(s, &group, "m"))?;
    ensure!(joined.error_code == 0, "{joined:?}");
    Ok(Member { group, id: "m".into(), generation: joined.member_epoch })
}

/// Asks, and gives the epoch of the reply.
fn ask(s: &mut Session, step: &str, request: &Beat) -> Result<i32> {
    let mut epoch = 0;
    s.ask_and(step, request, |_, reply| {
        epoch = reply.member_epoch;
        let topics = reply.assignment.iter_mut().flat_map(|it| &mut it.topic_partitions);
        topics.for_each(|topic| topic.partitions.sort_unstable());
    })?;
    Ok(epoch)
}

pub(in crate::scripts) fn heartbeats(s: &mut Session) -> Result<()> {
    let (topic, group) = (&s.create("a", 4, &[])?, &s.group("g")?);
    let first = ask(s, "a joins", &join(s, group, "a"))?;
    let a = |epoch| beat(group, "a", epoch);
    ask(s, "a has all", &owning(a(first), topic, &[0, 1, 2, 3]))?;
    let second = ask(s, "b joins", &join(s, group, "b"))?;
    ask(s, "a is to give up half", &a(first))?;
    ask(s, "b waits", &beat(group, "b", second))?;
    ask(s, "a has not yet", &owning(a(first), topic, &[0, 1, 2]))?;
    ask(s, "a has", &owning(a(first), topic, &[0, 1]))?;
    ask(s, "a missed the reply", &owning(a(first), topic, &[0, 1]))?;
    ask(s, "a is behind, and owns too much", &owning(a(first), topic, &[2]))?;
    ask(s, "a is ahead", &a(second + 1))?;
    ask(s, "b gets its half", &beat(group, "b", second))?;
    ask(s, "b leaves", &beat(group, "b", -1))?;
    ask(s, "b is gone", &beat(group, "b", second))?;
    ask(s, "b leaves twice", &beat(group, "b", -1))?;
    ask(s, "a gets all", &a(second))?;
    ask(s, "a joins again", &join(s, group, "a"))?;
    refusals(s, group)?;
    static_members(s)?;
    patterns(s)?;
    change_of_protocol(s)
}

fn refusals(s: &mut Session, group: &GroupId) -> Result<()> {
    let (valid, missing) = (join(s, group, "c"), s.group("missing")?);
    let join = || valid.clone();
    let mut steps = vec![
        ("an empty group id", join().with_group_id(GroupId::default())),
        ("an empty instance", join().with_instance_id(Some(text("")))),
        ("an empty rack", join().with_rack_id(Some(text("")))),
        ("no rebalance timeout", join().with_rebalance_timeout_ms(-1)),
        ("no partitions", join().with_topic_partitions(None)),
        ("no subscription", join().with_subscribed_topic_names(None)),
        ("an unknown assignor", join().with_server_assignor(Some(text("best")))),
        ("epoch -2 with no instance", beat(group, "a", -2)),
        ("epoch -3", beat(group, "a", -3)),
        ("an unknown group", beat(&missing, "a", 1)),
        ("leaving an unknown group", beat(&missing, "a", -1)),
    ];
    if s.version >= 1 {
        steps.push(("no member id", join().with_member_id(text(""))));
        steps.push(("a bad pattern", join().with_subscribed_topic_regex(Some(text("[")))));
    }
    steps.into_iter().try_for_each(|(step, request)| s.ask(step, &request))
}

fn static_members(s: &mut Session) -> Result<()> {
    let group = &s.group("static")?;
    let named = |beat: Beat| beat.with_instance_id(Some(text("one")));
    let epoch = ask(s, "a static member joins", &named(join(s, group, "old")))?;
    ask(s, "its instance is taken", &named(join(s, group, "new")))?;
    ask(s, "it steps away", &named(beat(group, "old", -2)))?;
    ask(s, "it returns", &named(join(s, group, "new")))?;
    ask(s, "its old id", &named(beat(group, "old", epoch)))?;
    ask(s, "it leaves for good", &named(beat(group, "new", -1))).map(drop)
}

/// Which of them are valid. The first few are refused by most libraries other than RE2.
fn patterns(s: &mut Session) -> Result<()> {
    const PATTERNS: &str = r"\Q.eu-\E.* \Qa \pL+ \p{^Greek} \101 a{,2} { [a[b&&c] []a] [\w-.] \<a\> \_ (?P<a>x)
                             a** a*+ a{1001} (?x)a (?=a) (a)\1 \Z \u0041 \p{Nope} [[:nope:]] a)(b";
    if s.version >= 1 {
        let group = &s.group("patterns")?;
        for pattern in PATTERNS.split_whitespace() {
            let request = join(s, group, "a").with_subscribed_topic_regex(Some(text(pattern)));
            let code = s.call(1, &request)?.error_code;
            s.note(&format!("the pattern {pattern}"), &code);
        }
    }
    Ok(())
}

fn change_of_protocol(s: &mut Session) -> Result<()> {
    let group = &s.emptied("changing")?.group;
    ask(s, "an empty classic group changes", &join(s, group, "a"))?;
    ask(s, "and is emptied", &beat(group, "a", -1))?;
    let joined = s.call(3, &classic::join(group, "t"))?;
    s.note("and changes back", &(joined.error_code, joined.generation_id));
    Ok(())
}
