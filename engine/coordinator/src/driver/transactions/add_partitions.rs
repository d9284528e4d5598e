//! A partition's request to a coordinator: is it part of this producer's transaction?
//!
//! Between nodes it is an AddPartitionsToTxn that names topics by id, and the reply has the
//! [`CoordinatorStamp`] as a tagged field.

use std::rc::Rc;

use bytes::{Buf, Bytes};
use skidway_host::Instant;
use skidway_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use skidway_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{NodeId, PartitionId, Producer, ProducerEpoch, ProducerId};
use skidway_replica::CoordinatorStamp;

use super::coordinator::TransactionRules;
use super::{TxnAttempt, ask_transaction};
use crate::driver::active::RequestKind;
use crate::driver::routing::coordinator_of;
use crate::driver::shard::ShardCoordinators;
use crate::transaction::{Coordinator, Protocol};

/// The stamp, then a byte for each partition: whether it is in the transaction.
const VERIFICATION_TAG: i32 = 0;

const UNAVAILABLE: ResponseError = ResponseError::CoordinatorNotAvailable;

struct AddPartitions {
    id: StrBytes,
    producer: Producer,
    partitions: Vec<PartitionId>,
    add: bool,
}

struct Verification {
    stamp: CoordinatorStamp,
    included: Vec<bool>,
}

/// Asks the coordinator of `id` whether each of `partitions` is in the open transaction of `producer`,
/// or has it `add` them. A stamp is given only once the coordinator's log has that committed.
///
/// `TransactionAbortable` is for a partition that is not, and `CoordinatorNotAvailable` for whatever
/// may pass.
pub async fn add_partitions_to_txn(
    shard: &Rc<ShardCoordinators>,
    id: &str,
    producer: Producer,
    partitions: Vec<PartitionId>,
    add: bool,
    deadline: Instant,
) -> Vec<Result<CoordinatorStamp, ResponseError>> {
    let count = partitions.len();
    let verification = async {
        Coordinator::check_id(id)?;
        let node = coordinator_of::<TransactionRules>(&shard.env.view().image, id).map(|it| it.id);
        let request = AddPartitions { id: id.to_owned().into(), producer, partitions, add };
        match node.ok_or(UNAVAILABLE)? {
            node if node == shard.env.node_id() => decide(shard, request).await,
            node => ask_node(shard, node, request).await,
        }
    };
    match shard.env.host.before(deadline, verification).await {
        Some(Ok(Verification { stamp, included })) if included.len() == count => included
            .into_iter()
            .map(|it| it.then_some(stamp).ok_or(ResponseError::TransactionAbortable))
            .collect(),
        Some(Err(error)) => vec![Err(error); count],
        _ => vec![Err(UNAVAILABLE); count],
    }
}

async fn decide(
    shard: &Rc<ShardCoordinators>,
    request: AddPartitions,
) -> Result<Verification, ResponseError> {
    let (producer, add) = (request.producer, request.add);
    let decide = move |attempt: TxnAttempt| {
        // By the metadata that will route the markers, which takes an unknown topic for a deleted one.
        let image = &attempt.env.view().image;
        let name = |&id: &PartitionId| {
            image.partition(id)?;
            Some((image.topic(id.topic)?.name.clone(), id.index))
        };
        let named: Option<Vec<_>> = request.partitions.iter().map(name).collect();
        let named = named.ok_or(UNAVAILABLE)?;
        if add {
            attempt.rules.add(attempt.cx, attempt.id, producer, &named, Protocol::Bumping)?;
        }
        let (serial, included) = attempt.rules.verify(attempt.id, producer, &named)?;
        attempt.refuses.set(included.contains(&false));
        let stamp = CoordinatorStamp { coordinator_epoch: attempt.epoch.0, serial };
        Ok(Verification { stamp, included })
    };
    let kind = if add { RequestKind::Write } else { RequestKind::Read };
    let verification = ask_transaction(shard, &request.id, kind, decide).await;
    verification.map_err(|error| match error {
        ResponseError::NotCoordinator | ResponseError::CoordinatorLoadInProgress => UNAVAILABLE,
        error => error,
    })
}

async fn ask_node(
    shard: &Rc<ShardCoordinators>,
    node: NodeId,
    request: AddPartitions,
) -> Result<Verification, ResponseError> {
    let topic = |run: &[PartitionId]| {
        AddPartitionsToTxnTopic::default()
            .with_name(StrBytes::from(run[0].topic.to_string()).into())
            .with_partitions(run.iter().map(|id| id.index).collect())
    };
    let runs = request.partitions.chunk_by(|a, b| a.topic == b.topic);
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.id.into())
        .with_producer_id(request.producer.id.0.into())
        .with_producer_epoch(request.producer.epoch.0)
        .with_verify_only(!request.add)
        .with_topics(runs.map(topic).collect());
    let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
    let mut answer =
        shard.brokers.call(&shard.env, node, VERSION, &request).await.or(Err(UNAVAILABLE))?;
    ResponseError::try_from_code(answer.error_code).map_or(Ok(()), Err)?;
    let field = answer.unknown_tagged_fields.remove(&VERIFICATION_TAG);
    field.and_then(Verification::decode).ok_or(UNAVAILABLE)
}

impl AddPartitions {
    fn decode(mut request: AddPartitionsToTxnRequest) -> Option<Self> {
        let (asked, mut partitions) = (request.transactions.pop()?, Vec::new());
        for run in asked.topics {
            let topic = run.name.parse().ok()?;
            partitions.extend(run.partitions.into_iter().map(|index| PartitionId { topic, index }));
        }
        Some(Self {
            id: asked.transactional_id.0,
            producer: Producer {
                id: ProducerId(asked.producer_id.0),
                epoch: ProducerEpoch(asked.producer_epoch),
            },
            partitions,
            add: !asked.verify_only,
        })
    }
}

impl Verification {
    fn encode(self) -> Bytes {
        let epoch = self.stamp.coordinator_epoch.to_be_bytes().into_iter();
        let stamp = epoch.chain(self.stamp.serial.to_be_bytes());
        stamp.chain(self.included.into_iter().map(u8::from)).collect()
    }

    fn decode(mut field: Bytes) -> Option<Self> {
        Some(Self {
            stamp: CoordinatorStamp {
                coordinator_epoch: field.try_get_i32().ok()?,
                serial: field.try_get_u64().ok()?,
            },
            included: field.iter().map(|&byte| byte != 0).collect(),
        })
    }
}

/// The version that brokers send each other. Changing it takes a new version of the peer protocol.
pub(in crate::driver) const VERSION: i16 = 5;

/// The coordinator's end of [`add_partitions_to_txn`].
pub(in crate::driver) async fn serve(
    shard: &Rc<ShardCoordinators>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let verification = match AddPartitions::decode(request) {
        Some(request) => decide(shard, request).await,
        None => Err(ResponseError::InvalidRequest),
    };
    let answer = AddPartitionsToTxnResponse::default();
    match verification {
        Ok(verification) => {
            answer.with_unknown_tagged_field(VERIFICATION_TAG, verification.encode())
        }
        Err(error) => answer.with_error_code(error.code()),
    }
}
