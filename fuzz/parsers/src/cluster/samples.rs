//! A value of each kind that the cluster encodes.

use std::sync::Arc;

use skidway_metadata::*;
use skidway_protocol::Uuid;
use skidway_records::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};
use skidway_replica::rules::{
    FollowerState, Position, Push, ReplicationAction, ReplicationReport, ReplicationRequest, Round,
    Stored,
};
use skidway_security::Secret;
use skidway_security::acl::{Acl, Operation, Pattern, PatternType, Permission, ResourceType, Rule};
use skidway_security::scram::{Credential, Hash};
use skidway_settings::Settings;

const ID: Uuid = Uuid::from_u128(7);
const NODE: NodeId = NodeId(1);
const TOPIC: TopicId = TopicId(ID);
const PARTITION: PartitionId = PartitionId { topic: TOPIC, index: 0 };

fn profile() -> Profile {
    let settings = Settings::from_pairs([("broker.rack", "east")]).unwrap();
    let listeners = [("PLAINTEXT".into(), Endpoint { host: "one".into(), port: 9092 })].into();
    Profile::new(&settings, Incarnation(ID), DirectoryId(ID), listeners, "one:9093".into())
}

/// Log entries that make sense in this order.
pub(crate) fn entries() -> [Vec<MetadataRecord>; 4] {
    use MetadataRecord::*;
    let config =
        |resource| ConfigSet { resource, name: "retention.ms".into(), value: Some("1".into()) };
    let brokers = vec![
        BrokerRegistered { id: NODE, epoch: BrokerEpoch(3), profile: profile() },
        BrokerChanged { id: NODE, state: BrokerState::Active },
        DrainedSet { id: NODE, is_drained: true },
        config(ConfigResource::Broker(NODE)),
        config(ConfigResource::AllBrokers),
    ];
    let partition = Partition {
        replicas: [1, 2, 3].map(NodeId).into_iter().collect(),
        isr: [NODE].into_iter().collect(),
        eligible: [NodeId(2)].into_iter().collect(),
        adding: [NodeId(3)].into_iter().collect(),
        offline: [NodeId(3)].into_iter().collect(),
        leader: Some(NODE),
        min_isr: 2,
        ..Partition::default()
    };
    let topic = vec![
        TopicCreated { id: TOPIC, name: "a.b".into() },
        PartitionSet { id: PARTITION, partition: Arc::new(partition) },
        config(ConfigResource::Topic(TOPIC)),
    ];
    let (user, hash) = (Arc::<str>::from("alice"), Hash::Sha256);
    let security = vec![
        CredentialSet {
            user: user.clone(),
            credential: Credential::new(hash, b"salt", 4096, &Secret::new("salted")),
        },
        AclSet { acl: acl(), present: true },
        QuotaSet {
            entity: QuotaEntity {
                user: Some(QuotaName::Named(user.clone())),
                client: Some(QuotaName::Default),
                ip: None,
            },
            quota: Quota::default().with(QuotaType::Produce, 1000.0),
        },
    ];
    let removals =
        vec![TopicDeleted(TOPIC), CredentialDeleted { user, hash }, BrokerUnregistered(NODE)];
    [brokers, topic, security, removals]
}

fn acl() -> Acl {
    let pattern =
        Pattern { resource: ResourceType::Topic, kind: PatternType::Prefixed, name: "a".into() };
    let rule = Rule {
        principal: "User:alice".into(),
        host: "10.0.0.1".into(),
        operation: Operation::Read,
        permission: Permission::Allow,
    };
    Acl { pattern, rule }
}

pub(super) fn requests() -> [Request; 10] {
    let (node, epoch, partition, leader_epoch) = (NODE, BrokerEpoch(3), PARTITION, LeaderEpoch(2));
    let from = Sender { node, epoch };
    let registration = Registration {
        node,
        profile: profile(),
        generation: Generation(7),
        stopped_cleanly: true,
        intact: true,
        damaged: vec![partition],
        offline: vec![partition],
    };
    let heartbeat = Heartbeat {
        wanted: BrokerState::Active,
        progressing: true,
        has_room: true,
        unreachable: [node].into_iter().collect(),
    };
    let change = IsrChange {
        partition,
        leader_epoch,
        partition_epoch: PartitionEpoch(4),
        isr: Vec::from([None, Some(epoch)].map(|epoch| IsrMember { node, epoch })),
    };
    let resignation = Resignation { partition, leader_epoch, remains: RemainingLog::Offline };
    let (epoch, start, end) = (leader_epoch, Offset(5), Offset(9));
    let epochs = vec![EpochStart { epoch, start }];
    let report = LogReport { partition, leader_epoch, log: LogEnd { end, epochs } };
    let total = skidway_metadata::Usage { bytes: 9, write_rate: 2, leader_rate: 3 };
    let usage = skidway_metadata::BrokerUsage {
        total,
        disk: Some(skidway_metadata::DiskUsage { capacity: 100, used: 10, room: 90 }),
        sample: vec![skidway_metadata::ReplicaUsage { partition, usage: total, leads: true }],
    };
    [
        Request::Register(registration),
        Request::Heartbeat(from, heartbeat),
        Request::ChangeIsr(from, vec![change]),
        Request::Resign(from, vec![resignation]),
        Request::ReportLogEnds(from, vec![report]),
        Request::AllocateProducerIds(from),
        Request::Gone(from),
        Request::RecordGeneration(node, Generation(7)),
        Request::RejectLeaders(from, vec![(partition, leader_epoch)]),
        Request::ReportUsage(from, usage),
    ]
}

pub(super) fn replies() -> [Reply; 7] {
    let ids = skidway_records::ProducerId;
    [
        Reply::Done,
        Reply::Registered(BrokerEpoch(3)),
        Reply::State(BrokerState::Active),
        Reply::ProducerIds(ids(1000)..ids(2000)),
        Reply::Refused(RegistrationError::StaleEpoch),
        Reply::Refused(RegistrationError::UnsupportedFormat(FormatVersion(2))),
        Reply::Refused(RegistrationError::Decommissioned(NodeId(3))),
    ]
}

pub(super) fn replication_requests() -> [ReplicationRequest; 6] {
    let push = Push {
        from: Offset(4),
        size: 7,
        high_watermark: Offset(3),
        log_start: Offset(1),
        purged_below: Offset(2),
        flush: true,
        throttled: false,
    };
    let actions = [
        ReplicationAction::Ask(LeaderEpoch(7)),
        ReplicationAction::Truncate(LeaderEpoch(6), Offset(9)),
        ReplicationAction::Producers(Offset(8), 1),
        ReplicationAction::Reset(Offset(8), 2),
        ReplicationAction::Append(push),
        ReplicationAction::RepairFetch(Offset(11), Offset(2)),
    ];
    actions.map(|action| ReplicationRequest { partition: PARTITION, round: Round(3), action })
}

pub(super) fn reports() -> [ReplicationReport; 5] {
    let stored = Stored { start: Offset(1), written: Offset(8), flushed: Offset(7) };
    let position = FollowerState::Position(Position {
        broker_epoch: BrokerEpoch(2),
        last_epoch: None,
        end: Offset(9),
        stored,
    });
    let stored = FollowerState::Stored(stored);
    [
        FollowerState::Refused,
        position,
        stored,
        FollowerState::Resume,
        FollowerState::RepairData(Offset(4)),
    ]
    .map(|state| ReplicationReport { partition: PARTITION, round: Round(3), state })
}
