//! Creating, placing, configuring and deleting topics.

use std::collections::BTreeSet;

use skidway_protocol::ResponseError::*;

use super::*;

fn loads(rig: &Rig) -> BTreeSet<(usize, usize)> {
    let loads = rig.image.brokers().map(|broker| rig.image.load(broker.id));
    loads.map(|load| (load.preferred, load.replicas)).collect()
}

#[test]
fn a_bad_topic_gets_kafkas_error_and_changes_nothing() {
    let mut rig = Rig::new(2);
    rig.create("a.b", counted(1, 1), &[]).unwrap();
    let before = rig.image.clone();
    let assigned = |lists: &[&[i32]]| Layout::Assigned(lists.iter().map(|it| nodes(it)).collect());
    for (name, layout, kind) in [
        ("a.b", counted(1, 1), TopicAlreadyExists),
        ("a_b", counted(1, 1), InvalidTopicException),
        ("..", counted(1, 1), InvalidTopicException),
        ("../x", counted(1, 1), InvalidTopicException),
        (&"x".repeat(250), counted(1, 1), InvalidTopicException),
        (Topic::METADATA_LOG, counted(1, 1), InvalidRequest),
        ("x", counted(0, 1), InvalidPartitions),
        ("x", counted(i32::MAX, 1), PolicyViolation),
        ("x", counted(1, 0), InvalidReplicationFactor),
        ("x", counted(1, 3), InvalidReplicationFactor),
        ("x", assigned(&[&[3]]), InvalidReplicaAssignment),
        ("x", assigned(&[&[1, 1]]), InvalidReplicaAssignment),
        ("x", assigned(&[&[1], &[1, 2]]), InvalidReplicaAssignment),
    ] {
        assert_eq!(rig.create(name, layout, &[]).unwrap_err().kind, kind, "{name}");
    }
    let refused = rig.create("x", counted(1, 1), &[("retention.ms", "soon")]);
    assert_eq!(refused.unwrap_err().kind, InvalidConfig);
    assert_eq!(rig.image, before);
}

#[test]
fn a_deleted_topic_is_told_from_an_unknown_one_and_its_name_is_free() {
    let mut rig = Rig::new(1);
    let old = rig.create("a.b", counted(2, 1), &[]).unwrap();
    rig.admin(|cx| admin::delete_topic(cx, old)).unwrap();
    assert!(rig.image.was_deleted(old) && !rig.image.was_deleted(TopicId(Uuid::max())));
    assert_ne!(rig.create("a_b", counted(1, 1), &[]).unwrap(), old);
    assert_eq!(loads(&rig), [(1, 1)].into());
}

#[test]
fn one_large_topic_and_many_small_ones_are_spread_evenly() {
    let mut rig = Rig::new(5);
    let topic = rig.create("large", counted(13, 3), &[]).unwrap();
    rig.admin(|cx| admin::add_partitions(cx, topic, 30, None)).unwrap();
    for index in 0..20 {
        rig.create(&format!("small{index}"), counted(1, 3), &[]).unwrap();
    }
    let is_even =
        |&(preferred, replicas): &(usize, usize)| preferred == 10 && replicas.abs_diff(30) <= 1;
    assert!(loads(&rig).iter().all(is_even), "{:?}", loads(&rig));
}

#[test]
fn a_lost_brokers_leaderships_go_to_all_the_others() {
    let mut rig = Rig::new(3);
    rig.create("orders", counted(60, 3), &[]).unwrap();
    rig.lose(&[1]);
    let led = rig.image.partitions().filter(|(_, it)| it.leader == Some(NodeId(2)));
    assert!((24..=36).contains(&led.count()));
}

#[test]
fn a_fenced_broker_gets_replicas_only_when_it_is_needed() {
    let mut rig = Rig::new(3);
    rig.lose(&[3]);
    rig.create("two", counted(6, 2), &[]).unwrap();
    assert_eq!(rig.image.load(NodeId(3)), Load::default());
    let topic = rig.create("three", counted(1, 3), &[]).unwrap();
    let state = rig.state(PartitionId { topic, index: 0 });
    assert_eq!((sorted(&state.replicas), sorted(&state.isr)), (vec![1, 2, 3], vec![1, 2]));
}

#[test]
fn a_brokers_dynamic_config_beats_the_clusters_and_a_bad_one_changes_nothing() {
    let mut rig = Rig::new(2);
    let size = |bytes| [("message.max.bytes", bytes)];
    rig.configure(ConfigResource::AllBrokers, &size("10")).unwrap();
    rig.configure(ConfigResource::Broker(NodeId(2)), &size("20")).unwrap();
    assert!(rig.configure(ConfigResource::Broker(NodeId(2)), &size("large")).is_err());
    assert!(rig.configure(ConfigResource::Broker(NodeId(3)), &size("30")).is_err());
    let in_force = |node| rig.image.settings(&settings(&[("node.id", node)])).topic(configs(&[]));
    assert_eq!(["1", "2"].map(|node| in_force(node).max_message_bytes), [10, 20]);
}

#[test]
fn configs_cannot_grow_past_what_a_snapshot_can_carry() {
    let mut rig = Rig::new(1);
    let huge = rig.create("huge", counted(1, 1), &[]).unwrap();
    rig.image.apply(&MetadataRecord::ConfigSet {
        resource: ConfigResource::Topic(huge),
        name: "retention.ms".into(),
        value: Some("0".repeat((32 << 20) - 20)),
    });
    let pairs = [("retention.ms", "1")];
    let refused = rig.create("small", counted(1, 1), &pairs);
    assert_eq!(refused.unwrap_err().kind, PolicyViolation);

    rig.image.apply(&MetadataRecord::TopicDeleted(huge));
    rig.create("small", counted(1, 1), &pairs).unwrap();
    assert_eq!(rig.image.topic_config_bytes(), 13);
}
