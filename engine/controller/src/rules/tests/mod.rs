//! Stories and properties of the rules, on a controller with no log and no network.

mod balancing;
mod cordons;
mod elections;
mod moves;
mod offline;
mod old_copies;
mod racks;
mod reachability;
mod recovery;
mod safety;
mod sessions;
mod topics;
mod upgrades;
mod watchlist;

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_host::Instant;
use skidway_protocol::ResponseError;
use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};
use skidway_settings::Settings;
use uuid::Uuid;

use crate::admin::{self, AdminContext, AdminResult, Choice, Election, Layout, NewTopic};
use crate::*;
use skidway_metadata::*;

const TICK: Duration = Duration::from_millis(125);
const SESSION: Duration = Duration::from_millis(1500);
const ROUND: Duration = Duration::from_secs(1);

/// Settings or configs, by name.
type Pairs<'a> = &'a [(&'a str, &'a str)];

/// A controller, and brokers that do nothing but send heartbeats.
struct Rig {
    controller: Controller,
    image: Image,
    now: Instant,
    running: BTreeMap<i32, (Sender, Heartbeat)>,
    incarnations: u128,
}

fn settings(pairs: Pairs) -> Settings {
    Settings::from_pairs(pairs.iter().copied()).unwrap()
}

fn configs(pairs: Pairs) -> Configs {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn nodes(ids: &[i32]) -> Nodes {
    ids.iter().copied().map(NodeId).collect()
}

fn counted(partitions: i32, replicas: impl Into<Option<i16>>) -> Layout {
    Layout::Counted { partitions: Some(partitions), replicas: replicas.into() }
}

fn sorted(nodes: &[NodeId]) -> Vec<i32> {
    let mut ids = super::numbers(nodes);
    ids.sort_unstable();
    ids
}

/// A log whose `epochs` start at the given offsets.
fn log(epochs: &[(i32, i64)], end: i64) -> LogEnd {
    let entry = |&(epoch, start)| EpochStart { epoch: LeaderEpoch(epoch), start: Offset(start) };
    LogEnd { end: Offset(end), epochs: epochs.iter().map(entry).collect() }
}

impl Rig {
    fn new(brokers: i32) -> Self {
        Self::with_settings(brokers, &[])
    }

    /// With one partition, on all of its brokers in order.
    fn with_partition(brokers: i32, pairs: Pairs) -> (Self, PartitionId) {
        let mut rig = Self::new(brokers);
        let id = rig.partition_on(&Vec::from_iter(1..=brokers), pairs);
        (rig, id)
    }

    fn with_settings(brokers: i32, pairs: Pairs) -> Self {
        let now = Instant::default();
        let mut rig = Self {
            controller: Controller::new(settings(pairs), 7, now),
            image: Image::decode(&Image::first_snapshot(FormatVersion::NEWEST)).unwrap(),
            now,
            running: BTreeMap::new(),
            incarnations: 0,
        };
        rig.activate();
        (1..=brokers).for_each(|node| rig.start(node));
        rig
    }

    fn activate(&mut self) {
        let (now, id) = (self.now, ClusterId(Uuid::max()));
        self.decide(|controller, draft| controller.activate(draft, now, id));
    }

    /// Commits what `rule` drafts, by way of its encoding.
    fn decide<T>(&mut self, rule: impl FnOnce(&mut Controller, &mut MetadataDraft) -> T) -> T {
        let mut draft = MetadataDraft::new(&self.image);
        let outcome = rule(&mut self.controller, &mut draft);
        let (image, records) = draft.finish();
        if !records.is_empty() {
            let before = self.image.clone();
            let committed = decode_entry(&encode_entry(&records, image.format())).unwrap();
            committed.iter().for_each(|record| self.image.apply(record));
            assert_eq!(self.image, image);
            check_invariants(&before, &image);
        }
        outcome
    }

    fn admin<T>(&mut self, change: impl FnOnce(&mut AdminContext) -> T) -> T {
        self.decide(|controller, draft| change(&mut AdminContext { controller, draft }))
    }

    fn ask(&mut self, request: Request) -> Reply {
        assert_eq!(Request::decode(&request.encode()).unwrap(), request);
        let now = self.now;
        let reply = self.decide(|controller, draft| controller.handle(draft, now, &request));
        assert_eq!(Reply::decode(&reply.encode()).unwrap(), reply);
        reply
    }

    /// That of a broker whose disk is as it left it.
    fn registration(&mut self, node: i32) -> Registration {
        self.incarnations += 1;
        let known = self.image.broker(NodeId(node));
        let directory = known.map_or(DirectoryId::default(), |it| it.profile.directory);
        let client = Endpoint { host: format!("broker{node}"), port: 9092 };
        let incarnation = Incarnation(Uuid::from_u128(self.incarnations));
        let listeners = [("PLAINTEXT".into(), client)].into();
        Registration {
            node: NodeId(node),
            profile: Profile::new(&settings(&[]), incarnation, directory, listeners, String::new()),
            generation: self.image.generation(NodeId(node)),
            stopped_cleanly: true,
            intact: true,
            damaged: Vec::new(),
            offline: Vec::new(),
        }
    }

    fn start(&mut self, node: i32) {
        self.start_with(node, |_| {});
    }

    fn start_after_power_loss(&mut self, node: i32) {
        self.start_with(node, |it| it.intact = false);
    }

    fn start_wiped(&mut self, node: i32) {
        self.start_with(node, |it| it.profile.directory = DirectoryId(it.profile.incarnation.0));
    }

    /// Registers a broker, which stays fenced until its next heartbeat.
    fn register(&mut self, node: i32, change: impl FnOnce(&mut Registration)) {
        let mut registration = self.registration(node);
        change(&mut registration);
        let Reply::Registered(epoch) = self.ask(Request::Register(registration)) else {
            panic!("broker {node} was refused");
        };
        let heartbeat = Heartbeat {
            wanted: BrokerState::Active,
            progressing: true,
            has_room: true,
            unreachable: Nodes::new(),
        };
        self.running.insert(node, (Sender { node: NodeId(node), epoch }, heartbeat));
    }

    fn start_with(&mut self, node: i32, change: impl FnOnce(&mut Registration)) {
        self.register(node, change);
        self.beat(node, |_| {});
    }

    fn sender(&self, node: i32) -> Sender {
        self.running[&node].0
    }

    /// Sends a heartbeat now, and the same from now on.
    fn beat(&mut self, node: i32, change: impl FnOnce(&mut Heartbeat)) -> Reply {
        let (sender, heartbeat) = self.running.get_mut(&node).unwrap();
        change(heartbeat);
        let request = Request::Heartbeat(*sender, heartbeat.clone());
        self.ask(request)
    }

    fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.now += TICK;
            for node in Vec::from_iter(self.running.keys().copied()) {
                self.beat(node, |_| {});
            }
            self.tick(self.now);
        }
    }

    fn tick(&mut self, now: Instant) {
        self.decide(|controller, draft| controller.tick(draft, now));
    }

    /// Stops brokers together, and waits until they are fenced.
    fn lose(&mut self, nodes: &[i32]) {
        self.run(TICK);
        self.running.retain(|node, _| !nodes.contains(node));
        self.run(SESSION);
    }

    fn create(&mut self, name: &str, layout: Layout, pairs: Pairs) -> AdminResult<TopicId> {
        let topic = NewTopic { name, layout, configs: configs(pairs) };
        self.admin(|cx| admin::create_topic(cx, topic))
    }

    /// The first partition of a new topic, whose name is the next free one.
    fn create_next(&mut self, layout: Layout, pairs: Pairs) -> PartitionId {
        let name = format!("topic{}", self.image.topics().count());
        PartitionId { topic: self.create(&name, layout, pairs).unwrap(), index: 0 }
    }

    /// The one partition of a new topic.
    fn partition_on(&mut self, replicas: &[i32], pairs: Pairs) -> PartitionId {
        self.create_next(Layout::Assigned(vec![nodes(replicas)]), pairs)
    }

    fn configure(&mut self, resource: ConfigResource, pairs: Pairs) -> AdminResult {
        self.admin(|cx| admin::set_configs(cx, resource, &configs(pairs)))
    }

    fn reassign(&mut self, id: PartitionId, target: &[i32]) -> AdminResult {
        self.admin(|cx| admin::reassign(cx, id, &nodes(target), Choice::ByHand))
    }

    fn cancel(&mut self, id: PartitionId) -> AdminResult {
        self.admin(|cx| admin::cancel_reassignment(cx, id, Choice::ByHand))
    }

    fn unregister(&mut self, node: i32) {
        self.admin(|cx| admin::unregister_broker(cx, NodeId(node))).unwrap();
    }

    fn elect_uncleanly(&mut self, id: PartitionId) -> Result<(), ResponseError> {
        self.admin(|cx| admin::elect_leader(cx, id, Election::Unclean)).map_err(|it| it.kind)
    }

    /// How many partitions are being reassigned.
    fn moving(&self) -> usize {
        self.image.partitions().filter(|(_, it)| it.is_reassigning()).count()
    }

    fn state(&self, id: PartitionId) -> Partition {
        Partition::clone(self.image.partition(id).unwrap())
    }

    fn leader(&self, id: PartitionId) -> Option<i32> {
        self.state(id).leader.map(|node| node.0)
    }

    /// The leader's request for this ISR.
    fn proposal(&self, id: PartitionId, isr: &[i32]) -> Request {
        let state = self.state(id);
        let member = |&node: &i32| IsrMember {
            node: NodeId(node),
            epoch: (!state.isr.contains(&NodeId(node))).then(|| self.sender(node).epoch),
        };
        let change = IsrChange {
            partition: id,
            leader_epoch: state.leader_epoch,
            partition_epoch: state.epoch,
            isr: isr.iter().map(member).collect(),
        };
        Request::ChangeIsr(self.sender(self.leader(id).unwrap()), vec![change])
    }

    fn set_isr(&mut self, id: PartitionId, isr: &[i32]) {
        self.ask(self.proposal(id, isr));
    }

    /// Every running replica joins the ISR.
    fn catch_up(&mut self) {
        for (id, partition) in self.image.clone().partitions() {
            let mut replicas = sorted(&partition.replicas);
            replicas.retain(|node| self.running.contains_key(node));
            if replicas != sorted(&partition.isr) {
                self.set_isr(id, &replicas);
            }
        }
    }

    fn report(&mut self, node: i32, id: PartitionId, log: LogEnd) {
        let leader_epoch = self.state(id).leader_epoch;
        let report = LogReport { partition: id, leader_epoch, log };
        self.ask(Request::ReportLogEnds(self.sender(node), vec![report]));
    }

    fn resign(&mut self, node: i32, id: PartitionId, remains: RemainingLog) {
        let leader_epoch = self.state(id).leader_epoch;
        let resignation = Resignation { partition: id, leader_epoch, remains };
        self.ask(Request::Resign(self.sender(node), vec![resignation]));
    }
}

/// What every committed entry must keep true.
fn check_invariants(before: &Image, image: &Image) {
    assert_eq!(&Image::decode(&image.encode()).unwrap(), image);
    let changed = image.topics_changed_since(before);
    for topic in before.topics().chain(image.topics()) {
        let differs = before.topic(topic.id) != image.topic(topic.id);
        assert_eq!(changed.contains(&topic.id), differs);
    }
    for (id, it) in image.partitions() {
        let known = sorted(&[&it.isr[..], &it.eligible, &it.last_known].concat());
        assert!(known.is_sorted_by(|a, b| a < b) && !known.is_empty(), "{it:?}");
        assert!(sorted(&it.replicas).is_sorted_by(|a, b| a < b), "{it:?}");
        let named = [&nodes(&known)[..], &it.offline, &it.adding, &it.removing].concat();
        assert!(named.into_iter().all(|node| it.replicas.contains(&node)), "{it:?}");
        assert_eq!(it.leader.is_some(), !it.isr.is_empty(), "{it:?}");
        assert!(it.leader.is_none_or(|node| it.isr.contains(&node)), "{it:?}");
        assert!(it.isr.iter().all(|&node| image.state_of(node) != BrokerState::Fenced), "{it:?}");
        let mut believed = it.isr.iter().chain(&it.eligible);
        assert!(believed.all(|node| !it.offline.contains(node)), "{it:?}");
        assert!(it.unconfirmed.iter().all(|node| it.eligible.contains(node)), "{it:?}");
        assert!(it.eligible.is_empty() || it.is_under_min_isr(), "{it:?}");
        if let Some(old) = before.partition(id).filter(|&old| old != it) {
            assert!(it.epoch > old.epoch && it.leader_epoch >= old.leader_epoch, "{it:?}");
            assert!(it.leader == old.leader || it.leader_epoch > old.leader_epoch, "{it:?}");
        }
    }
}
