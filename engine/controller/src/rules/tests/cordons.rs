//! Brokers that get no new replicas.

use super::*;

fn cordon(rig: &mut Rig, node: i32, dirs: &str) -> AdminResult {
    rig.configure(ConfigResource::Broker(NodeId(node)), &[("cordoned.log.dirs", dirs)])
}

fn replicas_on(rig: &Rig, node: i32) -> usize {
    rig.image.load(NodeId(node)).replicas
}

#[test]
fn a_cordoned_broker_gets_no_new_topic_or_partition() {
    let mut rig = Rig::new(3);
    cordon(&mut rig, 3, "*").unwrap();
    let topic = rig.create("orders", counted(6, None), &[]).unwrap();
    rig.admin(|cx| admin::add_partitions(cx, topic, 12, None)).unwrap();
    rig.run(ROUND * 2);
    assert_eq!([1, 2, 3].map(|node| replicas_on(&rig, node)), [12, 12, 0]);
    let refusal = rig.create("wide", counted(1, 3), &[]).unwrap_err();
    assert_eq!(refusal.kind, ResponseError::InvalidReplicationFactor);
    assert!(refusal.message.contains("cordoned"), "{refusal}");

    cordon(&mut rig, 3, "").unwrap();
    rig.run(ROUND * 2);
    assert_eq!(replicas_on(&rig, 3), 12);
}

#[test]
fn an_assignment_may_keep_a_replica_on_a_cordoned_broker_but_not_add_one() {
    let mut rig = Rig::new(3);
    let (there, elsewhere) = (rig.partition_on(&[1, 3], &[]), rig.partition_on(&[1, 2], &[]));
    cordon(&mut rig, 3, "*").unwrap();
    rig.reassign(there, &[2, 3]).unwrap();
    let created = rig.create("new", Layout::Assigned(vec![nodes(&[3])]), &[]);
    for refusal in [rig.reassign(elsewhere, &[1, 3]).unwrap_err(), created.unwrap_err()] {
        assert_eq!(refusal.kind, ResponseError::InvalidReplicaAssignment);
        assert!(refusal.message.contains("broker 3, but all its log directories are cordoned"));
    }
}

#[test]
fn healing_passes_over_a_cordoned_broker() {
    let mut rig = Rig::new(2);
    rig.create("orders", counted(8, 2), &[]).unwrap();
    (3..=4).for_each(|node| rig.start(node));
    cordon(&mut rig, 3, "*").unwrap();
    rig.running.remove(&1);
    rig.unregister(1);
    rig.run(ROUND * 2);
    assert_eq!([3, 4].map(|node| replicas_on(&rig, node)), [0, 8]);
}

#[test]
fn a_broker_is_cordoned_once_all_of_its_directories_are() {
    let mut rig = Rig::new(0);
    rig.start_with(1, |it| {
        it.profile.log_dirs = vec!["/a".into(), "/b".into()];
        it.profile.cordoned_dirs = skidway_settings::CordonedDirs::parse("*");
    });
    assert!(rig.image.is_cordoned(NodeId(1)));
    for (dirs, is_cordoned) in [("/a", false), ("/b,/a", true), ("", false)] {
        cordon(&mut rig, 1, dirs).unwrap();
        assert_eq!(rig.image.is_cordoned(NodeId(1)), is_cordoned);
    }
    assert!(cordon(&mut rig, 1, "/c").unwrap_err().message.contains("not one of the log.dirs"));
    let for_all = rig.configure(ConfigResource::AllBrokers, &[("cordoned.log.dirs", "*")]);
    assert_eq!(for_all.unwrap_err().kind, ResponseError::InvalidRequest);
}

#[test]
fn a_broker_that_is_unregistered_while_cordoned_stays_out_until_its_cordon_is_deleted() {
    let mut rig = Rig::new(3);
    cordon(&mut rig, 3, "*").unwrap();
    for node in [2, 3] {
        rig.running.remove(&node);
        rig.unregister(node);
    }
    rig.image = Image::decode(&rig.image.encode()).unwrap();
    rig.start(2);
    let register = Request::Register(rig.registration(3));
    assert_eq!(rig.ask(register), Reply::Refused(RegistrationError::Decommissioned(NodeId(3))));

    let broker = ConfigResource::Broker(NodeId(3));
    let refusal = rig.configure(broker, &[("log.retention.ms", "1")]).unwrap_err();
    assert_eq!(refusal.kind, ResponseError::BrokerIdNotRegistered);
    rig.admin(|cx| admin::set_configs(cx, broker, &Configs::new())).unwrap();
    rig.start(3);
    assert!(rig.image.is_active(NodeId(3)) && !rig.image.is_cordoned(NodeId(3)));
}
