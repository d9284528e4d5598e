//! A coordinator with a log, a clock and some topics around it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use skidway_coordinator::classic::{Join, Joined, Protocol, Sync};
use skidway_coordinator::consumer::{Assignor, Heartbeat, HeartbeatReply, Partitions};
use skidway_coordinator::*;
use skidway_host::{Budget, Instant};
use skidway_protocol::Uuid;
use skidway_records::{Codecs, Marker, Offset, PartitionId, ProducerId, Timestamp, TopicId};

pub(crate) const GROUP: &str = "g";
pub(crate) const SESSION: Duration = Duration::from_secs(10);
pub(crate) const REBALANCE: Duration = Duration::from_secs(30);
pub(crate) const RETENTION: Duration = Duration::from_secs(3600);
pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) type Entry = (Vec<u8>, Option<Vec<u8>>, Timestamp, Kind);

/// What a record has to do with transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    Pending(ProducerId),
    Marker(ProducerId, skidway_records::Outcome),
}

#[derive(Default)]
pub(crate) struct World {
    pub(crate) topics: BTreeMap<Text, Topic>,
    now: Instant,
    created: u128,
}

impl Topics for World {
    fn named(&self, name: &str) -> Option<Topic> {
        self.topics.get(name).cloned()
    }

    fn names(&self) -> Vec<Text> {
        self.topics.keys().cloned().collect()
    }
}

impl World {
    pub(crate) fn cx(&self) -> Context<'_> {
        let wall = Timestamp((self.now.as_nanos() / 1_000_000) as i64);
        Context { now: self.now, wall, topics: self }
    }

    /// Creates or resizes a topic; with no partitions, deletes it.
    pub(crate) fn set(&mut self, name: &str, partitions: i32) {
        self.created += 1;
        let id =
            self.topics.remove(name).map_or(TopicId(Uuid::from_u128(self.created)), |it| it.id);
        if partitions > 0 {
            self.topics.insert(name.into(), Topic { id, name: name.into(), partitions });
        }
    }
}

pub(crate) struct Bench {
    pub(crate) rules: Coordinator,
    pub(crate) world: World,
    pub(crate) memory: Budget,
    pub(crate) config: Config,
    log: Vec<Entry>,
    waiters: usize,
    answers: BTreeMap<Waiter, Answer>,
}

impl Bench {
    /// With the topic "a" of four partitions.
    pub(crate) fn new() -> Self {
        Self::with(1 << 30, |_| ())
    }

    pub(crate) fn with(memory: usize, change: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config {
            classic_session_timeouts: SECOND..=60 * SECOND,
            initial_rebalance_delay: Duration::ZERO,
            classic_max_size: 100,
            consumer_session_timeout: SESSION,
            consumer_heartbeat_interval: SECOND,
            consumer_max_size: 100,
            assignors: vec![Assignor::Uniform, Assignor::Range],
            offset_metadata_max_bytes: 4096,
            offsets_retention: RETENTION,
            retention_check_interval: 60 * SECOND,
        };
        change(&mut config);
        let (mut world, memory) = (World::default(), Budget::new(memory));
        world.set("a", 4);
        Self {
            rules: Loader::default().finish(world.cx(), config.clone(), memory.clone(), 0),
            world,
            memory,
            config,
            log: Vec::new(),
            waiters: 0,
            answers: BTreeMap::new(),
        }
    }

    /// With a stable group of two that are not static, as [`Bench::pair`] makes it.
    pub(crate) fn with_pair() -> (Self, [Joined; 2]) {
        let mut bench = Self::new();
        let members = bench.pair([None, None]);
        (bench, members)
    }

    /// Every record written so far.
    pub(crate) fn log(&mut self) -> &[Entry] {
        for batch in self.rules.take_batches().1 {
            for record in batch.records(&mut Codecs::default()).unwrap().map(Result::unwrap) {
                let (key, value) = (record.key.unwrap().into(), record.value.map(Vec::from));
                let kind = match batch.header().producer() {
                    None => Kind::Plain,
                    Some(it) if !batch.header().is_control() => Kind::Pending(it.id),
                    Some(it) => Kind::Marker(it.id, Marker::parse(&record).unwrap().outcome),
                };
                self.log.push((key, value, record.timestamp, kind));
            }
        }
        &self.log
    }

    /// Keeps the last record of each key among the first `count`.
    pub(crate) fn compact(&mut self, count: usize, drop_tombstones: bool) {
        let count = count.min(self.log().len());
        let rest = self.log.split_off(count);
        let last = BTreeMap::from_iter(self.log.iter().map(|it| it.0.clone()).zip(0..));
        let mut places = 0..;
        self.log.retain(|(key, value, ..)| {
            places.next() == Some(last[key]) && (value.is_some() || !drop_tombstones)
        });
        self.log.extend(rest);
    }

    /// The coordinator that would take over from this one.
    pub(crate) fn successor(&mut self) -> Coordinator {
        let mut loader = Loader::default();
        for (key, value, time, kind) in self.log() {
            match *kind {
                Kind::Plain => loader.replay(key, value.as_deref(), *time).unwrap(),
                Kind::Pending(id) => loader.replay_pending(id, key, value.as_deref()).unwrap(),
                Kind::Marker(id, outcome) => loader.replay_marker(id, outcome),
            }
        }
        self.waiters += 1;
        let (config, seed) = (self.config.clone(), self.waiters as u64);
        loader.finish(self.world.cx(), config, self.memory.clone(), seed)
    }

    pub(crate) fn fail_over(&mut self) {
        self.rules = self.successor();
    }

    pub(crate) fn pass(&mut self, duration: Duration) {
        let end = self.world.now + duration;
        while self.rules.next_deadline() <= end {
            self.world.now = self.world.now.max(self.rules.next_deadline());
            self.rules.on_deadline(self.world.cx());
            assert!(self.rules.next_deadline() > self.world.now);
        }
        self.world.now = end;
    }

    pub(crate) fn set_topic(&mut self, name: &str, partitions: i32) {
        self.world.set(name, partitions);
        if partitions == 0 {
            self.rules.on_topics_deleted(self.world.cx(), &[name.into()]);
        } else {
            self.rules.on_topics_grown(&[name.into()]);
        }
    }

    pub(crate) fn partitions(
        &self,
        name: &str,
        indexes: impl IntoIterator<Item = i32>,
    ) -> Partitions {
        let topic = self.world.topics[name].id;
        indexes.into_iter().map(|index| PartitionId { topic, index }).collect()
    }

    pub(crate) fn state(&self) -> &'static str {
        self.rules.list().next().map_or("Dead", |group| group.state)
    }

    fn waiter(&mut self) -> Waiter {
        self.waiters += 1;
        Waiter(self.waiters)
    }

    pub(crate) fn answer(&mut self, waiter: Waiter) -> Option<Answer> {
        for (waiter, answer) in self.rules.take_answers() {
            assert_eq!(self.answers.insert(waiter, answer), None, "answered twice");
        }
        self.answers.get(&waiter).cloned()
    }

    pub(crate) fn join(&mut self, join: Join) -> Waiter {
        let waiter = self.waiter();
        self.rules.join(self.world.cx(), GROUP, join, waiter);
        waiter
    }

    pub(crate) fn join_now(&mut self, join: Join) -> GroupResult<Joined> {
        let waiter = self.join(join);
        self.joined(waiter)
    }

    pub(crate) fn joined(&mut self, waiter: Waiter) -> GroupResult<Joined> {
        match self.answer(waiter) {
            Some(Answer::Joined(joined)) => Ok(joined),
            Some(Answer::Refused(error)) => Err(error),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn sync(&mut self, joined: &Joined, assignments: &[(&str, &[u8])]) -> Waiter {
        let (sender, assignments) = (sender(joined), assignments.into());
        let sync = Sync { sender, protocol_type: None, protocol: None, assignments };
        let waiter = self.waiter();
        self.rules.sync(self.world.cx(), GROUP, &sync, waiter);
        waiter
    }

    pub(crate) fn assignment(&mut self, waiter: Waiter) -> GroupResult<Bytes> {
        match self.answer(waiter) {
            Some(Answer::Synced(synced)) => Ok(synced.assignment),
            Some(Answer::Refused(error)) => Err(error),
            other => panic!("{other:?}"),
        }
    }

    /// Makes a stable group of two, whose leader has "left" and whose follower has "right".
    pub(crate) fn pair(&mut self, instances: [Option<&str>; 2]) -> [Joined; 2] {
        let [first, second] = instances.map(|instance| Join { instance, ..join("") });
        let leader = self.join_now(first.clone()).unwrap();
        let follower = self.join(second);
        let member = &leader.member;
        let leader = self.join_now(Join { member, ..first }).unwrap();
        let follower = self.joined(follower).unwrap();
        self.sync(&leader, &[(&leader.member, b"left"), (&follower.member, b"right")]);
        self.sync(&follower, &[]);
        [leader, follower]
    }

    pub(crate) fn heartbeat(&mut self, sender: MemberRef) -> GroupResult {
        self.rules.heartbeat(self.world.cx(), GROUP, sender, Permissions::default())
    }

    pub(crate) fn leave(&mut self, sender: MemberRef) -> GroupResult {
        self.rules.leave(self.world.cx(), GROUP, &[Leaving { member: sender, reason: None }])?[0]
    }

    pub(crate) fn beat(&mut self, beat: Heartbeat) -> GroupResult<HeartbeatReply> {
        self.rules.consumer_heartbeat(self.world.cx(), GROUP, &beat).map_err(|it| it.error)
    }

    pub(crate) fn commit(
        &mut self,
        sender: MemberRef,
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> GroupResult {
        let offsets = [new_offset(topic, partition, offset)];
        self.rules.commit(self.world.cx(), GROUP, &commit(sender, &offsets))[0]
    }

    pub(crate) fn offset(&self, topic: &str, partition: i32) -> Option<i64> {
        let offsets = self.rules.offsets(GROUP, MemberRef::NON_MEMBER).unwrap();
        Some(offsets.get(topic, partition)?.offset.0)
    }
}

pub(crate) fn new_offset(topic: &str, partition: i32, offset: i64) -> NewOffset<'_> {
    NewOffset { topic, partition, offset: Offset(offset), leader_epoch: None, metadata: "" }
}

pub(crate) fn commit<'a>(sender: MemberRef<'a>, offsets: &'a [NewOffset]) -> Commit<'a> {
    Commit { sender, supports_epochs: true, retention: None, producer: None, offsets }
}

/// A protocol whose metadata is a subscription to `topic`.
pub(crate) fn protocol(name: &str, topic: &str) -> Protocol {
    let mut subscription = vec![0, 0, 0, 0, 0, 1];
    subscription.put_i16(topic.len() as i16);
    subscription.put_slice(topic.as_bytes());
    Protocol { name: name.into(), metadata: subscription.into() }
}

/// A classic consumer of "a" asks to join.
pub(crate) fn join(member: &str) -> Join<'_> {
    Join {
        member,
        instance: None,
        client: Client::new("app", "/host"),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer",
        protocols: vec![protocol("range", "a")],
        requires_known_id: false,
        can_skip_assignment: true,
        permissions: Permissions::default(),
        reason: None,
    }
}

pub(crate) fn sender(joined: &Joined) -> MemberRef<'_> {
    at(&joined.member, joined.generation)
}

pub(crate) fn at(member: &str, generation: i32) -> MemberRef<'_> {
    MemberRef { member, instance: None, generation }
}

/// A consumer of "a" asks to join in the consumer protocol.
pub(crate) fn enter(member: &str) -> Heartbeat<'_> {
    Heartbeat {
        rebalance_timeout: Some(REBALANCE),
        topics: Some(["a".into()].into()),
        ..owning(member, 0, Partitions::new())
    }
}

pub(crate) fn beat(member: &str, epoch: i32) -> Heartbeat<'_> {
    Heartbeat { member, epoch, ..Heartbeat::default() }
}

pub(crate) fn owning(member: &str, epoch: i32, owned: Partitions) -> Heartbeat<'_> {
    Heartbeat { owned: Some(owned), ..beat(member, epoch) }
}
