//! When the balancer moves what, and how its moves end.

use super::*;

const QUICK: Pairs = &[("balancer.delay.ms", "2000"), ("balancer.interval.ms", "125")];

impl Rig {
    /// Three brokers with four partitions, and a new fourth.
    fn growing(pairs: Pairs) -> (Self, TopicId) {
        let mut rig = Self::with_settings(3, QUICK);
        let topic = rig.create("orders", counted(4, 3), pairs).unwrap();
        rig.start(4);
        (rig, topic)
    }

    /// Runs while every broker reports that its replicas are empty.
    fn run_reporting(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            for node in Vec::from_iter(self.running.keys().copied()) {
                let held =
                    self.image.partitions().filter(|it| it.1.replicas.contains(&NodeId(node)));
                let sample = held.map(|(partition, it)| {
                    let leads = it.leader == Some(NodeId(node));
                    ReplicaUsage { partition, usage: Usage::default(), leads }
                });
                let usage = BrokerUsage { sample: sample.collect(), ..BrokerUsage::default() };
                self.ask(Request::ReportUsage(self.sender(node), usage));
            }
            self.run(TICK);
        }
    }

    /// Runs for long enough for all moves to end.
    fn balance(&mut self) {
        for _ in 0..12 {
            self.run_reporting(ROUND);
            self.catch_up();
        }
    }

    /// Runs until a move has begun.
    fn first_move(&mut self) -> (PartitionId, Partition) {
        for _ in 0..40 {
            self.run_reporting(TICK);
            if let Some((id, _)) = self.image.partitions().find(|(_, it)| it.is_balancing) {
                return (id, self.state(id));
            }
        }
        panic!("nothing moves");
    }

    fn replica_counts(&self) -> [usize; 4] {
        [1, 2, 3, 4].map(|node| self.image.load(NodeId(node)).replicas)
    }

    fn fail_over(&mut self) {
        self.controller = Controller::new(self.controller.settings.clone(), 8, self.now);
        self.activate();
    }

    fn drain(&mut self, node: i32) {
        for (id, partition) in self.image.clone().partitions() {
            if partition.replicas.contains(&NodeId(node)) {
                let others = nodes(&Vec::from_iter((1..=4).filter(|&it| it != node)));
                self.admin(|cx| admin::reassign(cx, id, &others, Choice::Planned)).unwrap();
            }
        }
        self.catch_up();
    }
}

#[test]
fn a_new_broker_is_filled_after_the_delay_and_a_few_replicas_at_a_time() {
    let (mut rig, _) = Rig::growing(&[]);
    rig.configure(ConfigResource::AllBrokers, &[("balancer.max.moves", "2")]).unwrap();
    rig.run_reporting(ROUND);
    assert_eq!(rig.moving(), 0);
    rig.run_reporting(ROUND * 3);
    assert_eq!(rig.moving(), 2);
    rig.balance();
    assert_eq!((rig.replica_counts(), rig.moving()), ([3; 4], 0));
    assert_eq!([1, 2, 3, 4].map(|node| rig.image.load(NodeId(node)).leaders), [1; 4]);
}

#[test]
fn nothing_moves_while_a_replica_is_out_of_sync_or_the_releases_differ() {
    let (mut rig, topic) = Rig::growing(&[]);
    let id = PartitionId { topic, index: 0 };
    rig.set_isr(id, &[rig.leader(id).unwrap()]);
    rig.run_reporting(ROUND * 4);
    assert_eq!(rig.moving(), 0);
    rig.catch_up();
    rig.start_with(4, |it| it.profile.release = Some("9.9.9".into()));
    rig.run_reporting(ROUND * 4);
    assert_eq!(rig.moving(), 0);
    assert!(rig.controller.balancer.counters().is_waiting);
    rig.start(4);
    rig.first_move();
}

#[test]
fn what_an_operator_assigned_stays_until_the_topic_is_handed_back() {
    let mut rig = Rig::with_settings(4, QUICK);
    let topic = rig.create("orders", Layout::Assigned(vec![nodes(&[1, 2, 3]); 4]), &[]).unwrap();
    rig.balance();
    assert!(rig.image.partitions().all(|(_, it)| it.replicas == nodes(&[1, 2, 3])));
    rig.configure(ConfigResource::Topic(topic), &[("balancer.scope", "all")]).unwrap();
    rig.balance();
    assert_eq!(rig.replica_counts(), [3; 4]);
}

#[test]
fn partitions_from_version_1_stay_unless_a_setting_frees_them() {
    let mut rig = Rig::with_settings(3, QUICK);
    rig.create("orders", counted(4, 3), &[]).unwrap();
    for (id, old) in rig.image.clone().partitions() {
        let epoch = PartitionEpoch(old.epoch.0 + 1);
        let partition =
            Partition { assigned_by: AssignedBy::Unknown, epoch, ..rig.state(id) }.into();
        rig.decide(|_, draft| draft.push(MetadataRecord::PartitionSet { id, partition }));
    }
    rig.start(4);
    rig.balance();
    assert_eq!(rig.replica_counts(), [4, 4, 4, 0]);
    let freed = [("balancer.unknown.assignments.enable", "true")];
    rig.configure(ConfigResource::AllBrokers, &freed).unwrap();
    rig.balance();
    assert_eq!(rig.replica_counts(), [3; 4]);
}

#[test]
fn a_move_is_given_up_if_its_target_dies_or_is_cordoned_or_balancing_is_switched_off() {
    let troubles: [fn(&mut Rig); 4] = [
        |rig| rig.lose(&[4]),
        |rig| {
            rig.configure(ConfigResource::Broker(NodeId(4)), &[("cordoned.log.dirs", "*")]).unwrap()
        },
        |rig| rig.configure(ConfigResource::AllBrokers, &[("balancer.enable", "false")]).unwrap(),
        |rig| rig.admin(admin::pause_balancer),
    ];
    for trouble in troubles {
        let (mut rig, _) = Rig::growing(&[]);
        let assignments =
            |rig: &Rig| Vec::from_iter(rig.image.partitions().map(|it| it.1.replicas.clone()));
        let before = assignments(&rig);
        rig.first_move();
        rig.fail_over();
        trouble(&mut rig);
        rig.run_reporting(ROUND);
        assert_eq!(assignments(&rig), before);
        assert!(rig.image.partitions().all(|(_, it)| it.balanced_from.is_empty()));
    }
}

#[test]
fn the_old_replica_stays_while_any_other_is_out_of_sync() {
    let (mut rig, _) = Rig::growing(&[]);
    let (id, partition) = rig.first_move();
    let (from, leader) = (partition.removing[0], partition.leader.unwrap());
    let others = partition.isr.iter().filter(|&&it| it != from && it != leader);
    let lagging = others.map(|it| it.0).next().unwrap();
    rig.set_isr(id, &Vec::from_iter((1..=4).filter(|&it| it != lagging)));
    rig.run_reporting(ROUND);
    assert!(rig.state(id).isr.contains(&from));
    rig.catch_up();
    rig.run(TICK);
    assert_eq!(rig.state(id).replicas, partition.target());
}

#[test]
fn with_write_caching_the_old_replica_stays_until_the_new_one_has_flushed() {
    let (mut rig, _) = Rig::growing(&[("write.caching", "true"), ("flush.ms", "3000")]);
    let (id, _) = rig.first_move();
    rig.set_isr(id, &[1, 2, 3, 4]);
    rig.run(ROUND * 4);
    assert!(rig.state(id).is_balancing);
    rig.run(ROUND * 5);
    assert_eq!(rig.state(id).replicas.len(), 3);
}

#[test]
fn an_operators_reassignment_replaces_a_balancing_move_for_good() {
    let (mut rig, _) = Rig::growing(&[]);
    let (id, _) = rig.first_move();
    rig.reassign(id, &[3, 2, 1]).unwrap();
    rig.balance();
    assert_eq!((rig.state(id).replicas, rig.replica_counts()), (nodes(&[3, 2, 1]), [3; 4]));
}

#[test]
fn a_drained_broker_stays_empty_through_restarts_until_it_is_given_a_replica() {
    let mut rig = Rig::with_settings(4, QUICK);
    let topic = rig.create("orders", counted(4, 3), &[]).unwrap();
    rig.drain(4);
    rig.start(4);
    rig.fail_over();
    rig.balance();
    assert_eq!(rig.replica_counts(), [4, 4, 4, 0]);
    rig.reassign(PartitionId { topic, index: 0 }, &[1, 2, 4]).unwrap();
    rig.balance();
    assert_eq!(rig.replica_counts(), [3; 4]);
}

#[test]
fn no_controller_moves_a_partition_back_within_the_cooldown() {
    let mut rig = Rig::with_settings(1, QUICK);
    rig.create("orders", counted(2, 1), &[]).unwrap();
    rig.start(2);
    rig.balance();
    assert_eq!(rig.replica_counts(), [1, 1, 0, 0]);
    // Now the one that moved is the only way to relieve its new broker.
    rig.create("fixed", Layout::Assigned(vec![nodes(&[2]); 4]), &[]).unwrap();
    rig.fail_over();
    rig.balance();
    assert_eq!(rig.replica_counts(), [1, 5, 0, 0]);
    rig.configure(ConfigResource::AllBrokers, &[("balancer.cooldown.ms", "1000")]).unwrap();
    rig.balance();
    assert_eq!(rig.replica_counts(), [2, 4, 0, 0]);
}
