//! The administrator.

use std::collections::BTreeMap;

use skidway_client::admin::{
    ConfigChange, ConfigSource, Election, NewTopic, PerPartition, Resource,
};
use skidway_client::consumer::{Event, GroupProtocol};
use skidway_client::producer::Record;
use skidway_client::{Admin, Commit, Consumer, ErrorKind, Producer, Result, TopicPartition};

use crate::cluster::{self, Cluster, fresh_name};
use crate::{HANG_TIMEOUT, unless_hung, until};

fn admin_of(cluster: &Cluster) -> Admin {
    let builder = Admin::builder(&cluster.bootstrap());
    builder.timeout(HANG_TIMEOUT).connect_timeout(HANG_TIMEOUT).build().unwrap()
}

fn kind<T: std::fmt::Debug>(outcome: Result<T>) -> ErrorKind {
    outcome.unwrap_err().kind()
}

fn kinds<T>(outcomes: PerPartition<T>) -> Vec<Result<T, ErrorKind>> {
    outcomes.into_values().map(|it| it.map_err(|error| error.kind())).collect()
}

#[tokio::test]
async fn a_topic_is_created_grown_and_deleted() {
    let (admin, name) = (admin_of(cluster::shared()), fresh_name());
    assert_eq!(kind(admin.topic(&name).await), ErrorKind::NotFound);
    let new = NewTopic::new(&name).partitions(2);
    let topic = admin.create_topic(&new).await.unwrap();
    assert_eq!((topic.partitions.len(), topic.id.as_ref().map(String::len)), (2, Some(22)));
    let last = &topic.partitions[1];
    assert_eq!(last.id, TopicPartition::new(&*name, 1));
    assert_eq!((last.leader, &last.replicas[..], &last.in_sync[..]), (Some(1), &[1][..], &[1][..]));
    assert!(admin.topics().await.unwrap().contains(&topic));

    assert_eq!(kind(admin.create_topic(&new).await), ErrorKind::AlreadyExists);
    for bad in [
        NewTopic::new("no spaces"),
        NewTopic::new(fresh_name()).replication_factor(2),
        NewTopic::new(fresh_name()).config("retention.ms", "long"),
    ] {
        assert_eq!(kind(admin.create_topic(&bad).await), ErrorKind::InvalidInput, "{bad:?}");
    }
    assert_eq!(admin.grow_topic(&name, 5).await.unwrap().partitions.len(), 5);
    assert_eq!(kind(admin.grow_topic(&name, 4).await), ErrorKind::InvalidInput);

    admin.delete_topic(&name).await.unwrap();
    until(async || admin.topic(&name).await.is_err()).await;
    assert_eq!(kind(admin.delete_topic(&name).await), ErrorKind::NotFound);
}

#[tokio::test]
async fn configs_are_changed_one_by_one_and_say_where_they_come_from() {
    let (admin, name) = (admin_of(cluster::shared()), fresh_name());
    let new = NewTopic::new(&name).config("retention.ms", "1234567");
    admin.create_topic(&new).await.unwrap();
    let topic = Resource::Topic(name);
    let set_on = async |resource: &Resource, source| {
        let configs = admin.configs(resource).await.unwrap().into_iter();
        let set = configs.filter(|it| it.source == source);
        Vec::from_iter(set.map(|it| format!("{}={}", it.name, it.value.unwrap())))
    };
    let append = ConfigChange::append("cleanup.policy", "compact");
    admin.alter_configs(&topic, [append]).await.unwrap();
    let both = ["cleanup.policy=delete,compact", "retention.ms=1234567"];
    until(async || set_on(&topic, ConfigSource::Topic).await == both).await;

    let unset = ConfigChange::unset("retention.ms");
    let refused = [unset.clone(), ConfigChange::set("no.such.config", "1")];
    assert_eq!(kind(admin.alter_configs(&topic, refused).await), ErrorKind::InvalidInput);
    assert_eq!(set_on(&topic, ConfigSource::Topic).await, both);
    let subtract = ConfigChange::subtract("cleanup.policy", "delete");
    admin.alter_configs(&topic, [unset, subtract]).await.unwrap();
    until(async || set_on(&topic, ConfigSource::Topic).await == ["cleanup.policy=compact"]).await;

    for (resource, source) in [
        (Resource::AllBrokers, ConfigSource::AllBrokers),
        (Resource::Broker(1), ConfigSource::Broker),
    ] {
        let rate = ConfigChange::set("leader.replication.throttled.rate", "5000");
        admin.alter_configs(&resource, [rate]).await.unwrap();
        // Kafka sets `min.insync.replicas` for all brokers by itself.
        let expected = "leader.replication.throttled.rate=5000".to_owned();
        until(async || set_on(&resource, source).await.contains(&expected)).await;
    }
}

#[tokio::test]
async fn offsets_are_found_and_records_deleted_in_each_partition_that_exists() {
    let (cluster, admin) = (cluster::shared(), admin_of(cluster::shared()));
    let topic = cluster.topic_with(2, &[("retention.ms", "-1")]);
    let producer = Producer::builder(&cluster.bootstrap()).build().unwrap();
    for time in [1000, 2000, 3000] {
        let record = Record::to(&topic).partition(0).timestamp(time).value("a");
        producer.send(record).await.unwrap();
    }
    producer.close().await.unwrap();

    let three = || (0..3).map(|index| TopicPartition::new(&*topic, index));
    let missing = ErrorKind::NotFound;
    assert_eq!(kinds(admin.end_offsets(three()).await), [Ok(3), Ok(0), Err(missing)]);
    assert_eq!(kinds(admin.offsets_at(three(), 1500).await), [Ok(Some(1)), Ok(None), Err(missing)]);
    let deleted = admin.delete_records(three().map(|it| (it, 2))).await;
    assert_eq!(kinds(deleted), [Ok(2), Err(ErrorKind::OffsetOutOfRange), Err(missing)]);
    assert_eq!(kinds(admin.delete_records(three().take(1).map(|it| (it, -1))).await), [Ok(2)]);
    assert_eq!(kinds(admin.start_offsets(three()).await), [Ok(2), Ok(0), Err(missing)]);
    let times = admin.record_times(three().map(|it| (it, 0))).await;
    assert_eq!(kinds(times), [Ok(Some(3000)), Ok(None), Err(missing)]);

    let dirs = admin.log_dirs(1).await.unwrap();
    assert!(dirs[0].usable_bytes.is_some() && dirs[0].error.is_none());
    assert!(dirs[0].replica_bytes[&three().next().unwrap()] > 0);
}

#[tokio::test]
async fn a_group_is_described_in_either_protocol_and_changed_only_when_empty() {
    let (cluster, admin) = (cluster::shared(), admin_of(cluster::shared()));
    let topic = cluster.topic(2);
    let [first, second] = [0, 1].map(|index| TopicPartition::new(&*topic, index));
    for (protocol, name) in
        [(GroupProtocol::Classic, "classic"), (GroupProtocol::Consumer, "consumer")]
    {
        let id = fresh_name();
        assert_eq!(kind(admin.group(&id).await), ErrorKind::NotFound);
        let builder = Consumer::builder(&cluster.bootstrap()).client_id("reader").auto_commit(None);
        let consumer = builder.group(&id).group_protocol(protocol).build().unwrap();
        consumer.subscribe([&topic]).unwrap();
        while !matches!(unless_hung(consumer.poll()).await.unwrap(), Event::Assigned(_)) {}

        let group = admin.group(&id).await.unwrap();
        let member = &group.members[0];
        assert_eq!((&*group.protocol, group.coordinator), (name, 1));
        assert_eq!((&*member.client_id, &*member.host), ("reader", "127.0.0.1"));
        assert_eq!(member.partitions, [first.clone(), second.clone()]);
        let listed = admin.groups().await.unwrap();
        assert!(listed.iter().any(|it| it.id == id && it.protocol == name));

        let mut commit = Commit::new(7);
        (commit.leader_epoch, commit.metadata) = (Some(0), "by hand".into());
        let commits = BTreeMap::from([(first.clone(), commit), (second.clone(), Commit::new(8))]);
        let set = async || admin.set_group_offsets(&id, commits.clone()).await;
        assert_eq!(kind(set().await), ErrorKind::InvalidState);
        assert!(admin.delete_group(&id).await.is_err());

        consumer.close().await.unwrap();
        assert_eq!(kinds(set().await.unwrap()), [Ok(()), Ok(())]);
        assert_eq!(admin.group_offsets(&id).await.unwrap(), commits);
        let forgotten = admin.delete_group_offsets(&id, [first.clone()]).await;
        assert_eq!(kinds(forgotten.unwrap()), [Ok(())]);
        let left = admin.group_offsets(&id).await.unwrap().into_keys();
        assert_eq!(Vec::from_iter(left), std::slice::from_ref(&second));
        admin.delete_group(&id).await.unwrap();
        assert_eq!(kind(admin.group(&id).await), ErrorKind::NotFound);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_and_leaders_are_moved_between_the_brokers_that_the_cluster_lists() {
    let mut cluster = Cluster::start(3, &[("auto.leader.rebalance.enable", "false")]);
    let admin = admin_of(&cluster);
    // Its futures must be `Send`.
    let moved = admin.clone();
    let quorum = tokio::spawn(async move { moved.quorum().await }).await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(quorum.voters.iter().map(|it| it.id)), [1, 2, 3]);
    assert!((1..=3).contains(&quorum.leader));
    let described = admin.cluster().await.unwrap().brokers;
    let ports = Vec::from_iter(cluster.addresses.iter().map(|it| it.port()));
    assert_eq!(Vec::from_iter(described.iter().map(|it| it.port)), ports);

    let topic = admin.create_topic(&NewTopic::new("moved").partition_on([1])).await.unwrap();
    let id = topic.partitions[0].id.clone();
    let reassign =
        async |to: &[i32]| kinds(admin.reassign([(id.clone(), to.to_vec())]).await.unwrap());
    let now = async || admin.topic("moved").await.unwrap().partitions.remove(0);
    assert_eq!(reassign(&[9]).await, [Err(ErrorKind::InvalidInput)]);
    assert_eq!(reassign(&[2, 1]).await, [Ok(())]);
    until(async || admin.reassignments().await.unwrap().is_empty()).await;
    let elect =
        async || kinds(admin.elect_leaders(Election::Preferred, [id.clone()]).await.unwrap());
    until(async || elect().await == [Ok(())] && now().await.leader == Some(2)).await;
    assert_eq!(elect().await, [Ok(())]);

    // A move to a broker that is down goes on for as long as the test needs it to.
    cluster.node(3).kill();
    until(async || admin.cluster().await.unwrap().brokers[2].is_fenced).await;
    assert_eq!(reassign(&[2, 3]).await, [Ok(())]);
    let moving = admin.reassignments().await.unwrap().remove(0);
    assert_eq!((&moving.partition, &*moving.adding, &*moving.removing), (&id, &[3][..], &[1][..]));
    assert_eq!(kinds(admin.cancel_reassignments([id.clone()]).await.unwrap()), [Ok(())]);
    until(async || now().await.replicas == [2, 1]).await;

    admin.unregister_broker(3).await.unwrap();
    until(async || admin.cluster().await.unwrap().brokers.len() == 2).await;
}

#[test]
fn a_program_without_an_executor_can_administer() {
    let builder = Admin::builder(&cluster::shared().bootstrap()).timeout(HANG_TIMEOUT);
    let (admin, name) = (builder.build_blocking().unwrap(), fresh_name());
    let topic = admin.create_topic(&NewTopic::new(name)).unwrap();
    assert_eq!(kinds(admin.end_offsets([topic.partitions[0].id.clone()])), [Ok(0)]);
}

/// Never run: it fails to compile if a call can't be spawned.
fn _every_call_is_send(admin: &Admin, new: &NewTopic, resource: &Resource) -> impl Send {
    async move {
        let _ = (admin.cluster().await, admin.log_dirs(1).await, admin.unregister_broker(1).await);
        let _ = (admin.topics().await, admin.create_topic(new).await);
        let _ = (admin.grow_topic("", 1).await, admin.delete_topic("").await);
        let _ = (admin.configs(resource).await, admin.alter_configs(resource, []).await);
        let _ = (
            admin.offsets_at([], 0).await,
            admin.record_times([]).await,
            admin.delete_records([]).await,
        );
        let _ = (admin.groups().await, admin.group("").await, admin.delete_group("").await);
        let _ = (admin.group_offsets("").await, admin.set_group_offsets("", []).await);
        let _ = (admin.delete_group_offsets("", []).await, admin.reassignments().await);
        let _ = (admin.reassign([]).await, admin.elect_leaders(Election::Unclean, []).await);
    }
}
