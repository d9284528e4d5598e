//! Groups, in each protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::select_all;
use skidway_client::consumer::{Assignor, Event, GroupProtocol};
use skidway_client::{Admin, Consumer, ConsumerBuilder, ErrorKind};

use super::*;
use crate::until;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RebalanceProtocol {
    Eager,
    Cooperative,
    Consumer,
}

impl RebalanceProtocol {
    pub(super) fn member(self, builder: ConsumerBuilder, topic: &str) -> Consumer {
        let builder = builder.group(format!("readers-of-{topic}"));
        let builder = match self {
            Self::Eager => builder,
            Self::Cooperative => builder.assignors([Assignor::CooperativeSticky]),
            Self::Consumer => builder.group_protocol(GroupProtocol::Consumer),
        };
        let consumer = builder.build().unwrap();
        consumer.subscribe([topic]).unwrap();
        consumer
    }
}

macro_rules! in_each_style {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            use crate::consumer::groups::RebalanceProtocol;

            #[tokio::test]
            async fn eager() {
                super::$story(RebalanceProtocol::Eager).await;
            }

            #[tokio::test]
            async fn cooperative() {
                super::$story(RebalanceProtocol::Cooperative).await;
            }

            #[tokio::test]
            async fn consumer() {
                super::$story(RebalanceProtocol::Consumer).await;
            }
        }
    )*};
}

in_each_style!(
    members_come_and_go_and_each_record_is_read_once,
    a_program_can_commit_while_its_partitions_are_revoked,
    a_program_that_stops_polling_loses_its_partitions_and_cannot_commit,
    a_static_member_gets_its_partitions_back,
    the_group_follows_its_topics_and_its_subscription,
);

/// Members that are polled together, and what they have been given.
#[derive(Default)]
struct PolledGroup {
    members: Vec<Consumer>,
    reads: Vec<Read>,
    revoked: Vec<TopicPartition>,
}

impl PolledGroup {
    async fn poll_until(&mut self, is_done: impl Fn(&Self) -> bool) {
        unless_hung(async {
            while !is_done(self) {
                let polls = self.members.iter().map(|member| Box::pin(member.poll()));
                let polled = tokio::time::timeout(Duration::from_millis(20), select_all(polls));
                match polled.await.map(|(event, ..)| event.unwrap()) {
                    Ok(Event::Revoking(partitions)) => self.revoked.extend(partitions),
                    Ok(Event::Lost(partitions)) => panic!("{partitions:?} were lost"),
                    Ok(event) => self.reads.extend(reads(&event)),
                    Err(_) => {}
                }
            }
        })
        .await;
    }

    /// Polls until each member has this many partitions.
    async fn settle(&mut self, each: usize) {
        let has_share = |member: &Consumer| member.assignment().len() == each;
        self.poll_until(|readers| readers.members.iter().all(has_share)).await;
    }
}

async fn members_come_and_go_and_each_record_is_read_once(rebalancing: RebalanceProtocol) {
    let (topic, builder) = filled(6, 0..100).await;
    let (builder, mut readers) = (builder.max_poll_records(3), PolledGroup::default());
    for (count, numbers) in [(1, 100..110), (2, 110..120), (3, 120..130)] {
        readers.members.push(rebalancing.member(builder.clone(), &topic));
        readers.settle(6 / count).await;
        let owned = readers.members.iter().flat_map(Consumer::assignment);
        assert_eq!(BTreeSet::from_iter(owned).len(), 6);
        fill(cluster::shared(), &topic, 0..6, numbers).await;
    }
    match rebalancing {
        RebalanceProtocol::Eager => assert!(readers.revoked.len() >= 12),
        _ => assert_eq!(readers.revoked.len(), 3 + 2, "only what moves is revoked"),
    }
    unless_hung(readers.members.remove(0).close()).await.unwrap();
    readers.settle(3).await;
    readers.poll_until(|readers| readers.reads.len() >= 6 * 130).await;
    readers.reads.sort_by_key(|read| read.0);
    assert_eq!(readers.reads, expected(0..6, 0..130));
}

async fn a_program_can_commit_while_its_partitions_are_revoked(rebalancing: RebalanceProtocol) {
    let (topic, builder) = filled(2, 0..5).await;
    let builder = builder.auto_commit(None);
    let first = rebalancing.member(builder.clone(), &topic);
    assert_eq!(read(&first, 10).await, expected(0..2, 0..5));
    let positions = first.positions();

    let second = rebalancing.member(builder, &topic);
    assert!(matches!(poll(&first).await, Event::Revoking(_)));
    assert_eq!(second.assignment(), []);
    unless_hung(first.commit()).await.unwrap();

    let mut readers = PolledGroup::default();
    readers.members.extend([first.clone(), second]);
    readers.settle(1).await;
    fill(cluster::shared(), &topic, 0..2, 5..6).await;
    readers.poll_until(|readers| readers.reads.len() >= 2).await;
    readers.reads.sort();
    assert_eq!(readers.reads, expected(0..2, 5..6));
    let too_late = first.commit_offsets(&positions).await.unwrap_err();
    assert_eq!(too_late.kind(), ErrorKind::Rebalanced);
}

async fn a_program_that_stops_polling_loses_its_partitions_and_cannot_commit(
    rebalancing: RebalanceProtocol,
) {
    let (topic, builder) = filled(1, 0..5).await;
    let builder = builder.auto_commit(None);
    let short_timeout = builder.clone().max_poll_interval(Duration::from_secs(1));
    let sleeper = rebalancing.member(short_timeout, &topic);
    read(&sleeper, 1).await;
    let admin = Admin::builder(&cluster::shared().bootstrap()).build().unwrap();
    let group = format!("readers-of-{topic}");
    until(async || admin.group(&group).await.unwrap().members.is_empty()).await;

    let successor = rebalancing.member(builder, &topic);
    assert_eq!(read(&successor, 5).await, expected(0..1, 0..5));
    let refused = sleeper.commit().await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Rebalanced);
    unless_hung(successor.commit()).await.unwrap();
    unless_hung(successor.close()).await.unwrap();

    assert!(matches!(poll(&sleeper).await, Event::Lost(it) if it == [partition(&topic, 0)]));
    fill(cluster::shared(), &topic, 0..1, 5..6).await;
    assert_eq!(read(&sleeper, 1).await, expected(0..1, 5..6));
}

async fn a_static_member_gets_its_partitions_back(rebalancing: RebalanceProtocol) {
    let (topic, builder) = filled(4, 0..0).await;
    let builder = builder.session_timeout(Duration::from_secs(600));
    let start = |name| rebalancing.member(builder.clone().instance_id(name), &topic);
    let mut readers = PolledGroup::default();
    readers.members.extend([start("a"), start("b")]);
    readers.settle(2).await;
    // A rebalance may still be under way, and records come only once it is over.
    fill(cluster::shared(), &topic, 0..4, 0..1).await;
    readers.poll_until(|readers| readers.reads.len() == 4).await;
    readers.revoked.clear();

    let before = readers.members[0].assignment();
    unless_hung(readers.members[0].close()).await.unwrap();
    readers.members[0] = start("a");
    readers.settle(2).await;
    assert_eq!(readers.members[0].assignment(), before);
    assert_eq!(readers.revoked, []);
}

async fn the_group_follows_its_topics_and_its_subscription(rebalancing: RebalanceProtocol) {
    let (cluster, topic) = (cluster::shared(), cluster::fresh_name());
    let builder = builder(cluster).metadata_max_age(Duration::from_millis(200));
    let mut readers = PolledGroup::default();
    readers.members.push(rebalancing.member(builder, &topic));
    let admin = Admin::builder(&cluster.bootstrap()).build().unwrap();
    let new = skidway_client::admin::NewTopic::new(&topic).partitions(1);
    admin.create_topic(&new).await.unwrap();
    readers.settle(1).await;
    admin.grow_topic(&topic, 3).await.unwrap();
    readers.settle(3).await;

    let other = cluster.topic(2);
    readers.members[0].subscribe([&other]).unwrap();
    readers.settle(2).await;
    assert_eq!(readers.members[0].assignment()[0], partition(&other, 0));
    readers.members[0].subscribe([""; 0]).unwrap();
    readers.settle(0).await;
    readers.members[0].subscribe([&topic]).unwrap();
    readers.settle(3).await;
}

#[tokio::test]
async fn a_static_member_that_is_replaced_stops_for_good() {
    let (topic, builder) = filled(1, 0..1).await;
    let start = || RebalanceProtocol::Eager.member(builder.clone().instance_id("twin"), &topic);
    let first = start();
    read(&first, 1).await;
    let second = start();
    for _ in 0..2 {
        let error = unless_hung(first.poll()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Fenced);
    }
    assert!(matches!(poll(&second).await, Event::Assigned(_)));
}

#[tokio::test]
async fn a_group_that_refuses_a_member_says_why() {
    let (topic, builder) = filled(1, 0..1).await;
    let first = RebalanceProtocol::Cooperative.member(builder.clone(), &topic);
    read(&first, 1).await;
    let stranger =
        RebalanceProtocol::Eager.member(builder.assignors([Assignor::RoundRobin]), &topic);
    let error = unless_hung(stranger.poll()).await.unwrap_err();
    assert!(error.to_string().contains("inconsistent group protocol"));
}
