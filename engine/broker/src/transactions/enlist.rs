//! A partition's question to a coordinator: is it part of this producer's transaction?
//!
//! Between nodes it is an AddPartitionsToTxn that names topics by id, and the reply has the [`Stamp`]
//! as a tagged field.

use std::rc::Rc;

use bytes::{Buf, Bytes};
use skidway_coordinator::transaction::{Coordinator, Protocol};
use skidway_host::Instant;
use skidway_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use skidway_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{NodeId, PartitionId, Producer, ProducerEpoch, ProducerId};

use super::{TransactionRules, Turn, ask};
use crate::calls::{Service, call};
use crate::coordination::{RequestKind, coordinator_of};
use crate::partition::Stamp;
use crate::shard::Shard;

/// The stamp, then a byte for each partition: whether it is in the transaction.
const VERDICT_TAG: i32 = 0;

const UNAVAILABLE: ResponseError = ResponseError::CoordinatorNotAvailable;

struct Question {
    id: StrBytes,
    producer: Producer,
    partitions: Vec<PartitionId>,
    add: bool,
}

struct Verdict {
    stamp: Stamp,
    included: Vec<bool>,
}

/// Asks the coordinator of `id` whether each of `partitions` is in the open transaction of `producer`,
/// or has it `add` them. A stamp is given only once the coordinator's log has that committed.
///
/// `TransactionAbortable` is for a partition that is not, and `CoordinatorNotAvailable` for whatever
/// may pass.
pub(crate) async fn enlist(
    shard: &Rc<Shard>,
    id: &str,
    producer: Producer,
    partitions: Vec<PartitionId>,
    add: bool,
    deadline: Instant,
) -> Vec<Result<Stamp, ResponseError>> {
    let count = partitions.len();
    let verdict = async {
        Coordinator::check_id(id)?;
        let node = coordinator_of::<TransactionRules>(&shard.view().image, id).map(|it| it.id);
        let question = Question {
            id: id.to_owned().into(),
            producer,
            partitions,
            add,
        };
        match node.ok_or(UNAVAILABLE)? {
            node if node == shard.node_id() => decide(shard, question).await,
            node => ask_node(shard, node, question).await,
        }
    };
    match shard.host.before(deadline, verdict).await {
        Some(Ok(Verdict { stamp, included })) if included.len() == count => (included.into_iter())
            .map(|it| {
                it.then_some(stamp)
                    .ok_or(ResponseError::TransactionAbortable)
            })
            .collect(),
        Some(Err(error)) => vec![Err(error); count],
        _ => vec![Err(UNAVAILABLE); count],
    }
}

async fn decide(shard: &Rc<Shard>, question: Question) -> Result<Verdict, ResponseError> {
    let (producer, add) = (question.producer, question.add);
    let decide = move |turn: Turn| {
        // By the metadata that will route the markers, which takes an unknown topic for a deleted one.
        let image = &turn.shard.view().image;
        let name = |&id: &PartitionId| {
            image.partition(id)?;
            Some((image.topic(id.topic)?.name.clone(), id.index))
        };
        let named: Option<Vec<_>> = question.partitions.iter().map(name).collect();
        let named = named.ok_or(UNAVAILABLE)?;
        if add {
            (turn.rules).add(turn.cx, turn.id, producer, &named, Protocol::Bumping)?;
        }
        let (serial, included) = turn.rules.verify(turn.id, producer, &named)?;
        turn.refuses.set(included.contains(&false));
        let stamp = Stamp {
            coordinator_epoch: turn.epoch.0,
            serial,
        };
        Ok(Verdict { stamp, included })
    };
    let access = if add {
        RequestKind::Write
    } else {
        RequestKind::Read
    };
    let verdict = ask(shard, &question.id, access, decide).await;
    verdict.map_err(|error| match error {
        ResponseError::NotCoordinator | ResponseError::CoordinatorLoadInProgress => UNAVAILABLE,
        error => error,
    })
}

async fn ask_node(
    shard: &Rc<Shard>,
    node: NodeId,
    question: Question,
) -> Result<Verdict, ResponseError> {
    let topic = |run: &[PartitionId]| {
        AddPartitionsToTxnTopic::default()
            .with_name(StrBytes::from(run[0].topic.to_string()).into())
            .with_partitions(run.iter().map(|id| id.index).collect())
    };
    let runs = question.partitions.chunk_by(|a, b| a.topic == b.topic);
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(question.id.into())
        .with_producer_id(question.producer.id.0.into())
        .with_producer_epoch(question.producer.epoch.0)
        .with_verify_only(!question.add)
        .with_topics(runs.map(topic).collect());
    let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
    let mut answer = (call::<Enlisting>(shard, node, request).await).or(Err(UNAVAILABLE))?;
    ResponseError::try_from_code(answer.error_code).map_or(Ok(()), Err)?;
    let field = answer.unknown_tagged_fields.remove(&VERDICT_TAG);
    field.and_then(Verdict::decode).ok_or(UNAVAILABLE)
}

/// The coordinator's end of [`enlist`].
pub(crate) struct Enlisting;

impl Service for Enlisting {
    type Request = AddPartitionsToTxnRequest;
    const VERSION: i16 = 5;

    async fn serve(shard: &Rc<Shard>, request: Self::Request) -> AddPartitionsToTxnResponse {
        let verdict = match Question::decode(request) {
            Some(question) => decide(shard, question).await,
            None => Err(ResponseError::InvalidRequest),
        };
        let answer = AddPartitionsToTxnResponse::default();
        match verdict {
            Ok(verdict) => answer.with_unknown_tagged_field(VERDICT_TAG, verdict.encode()),
            Err(error) => answer.with_error_code(error.code()),
        }
    }
}

impl Question {
    fn decode(mut request: AddPartitionsToTxnRequest) -> Option<Self> {
        let (asked, mut partitions) = (request.transactions.pop()?, Vec::new());
        for run in asked.topics {
            let topic = run.name.parse().ok()?;
            partitions
                .extend((run.partitions.into_iter()).map(|index| PartitionId { topic, index }));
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

impl Verdict {
    fn encode(self) -> Bytes {
        let epoch = self.stamp.coordinator_epoch.to_be_bytes().into_iter();
        let stamp = epoch.chain(self.stamp.serial.to_be_bytes());
        stamp
            .chain(self.included.into_iter().map(u8::from))
            .collect()
    }

    fn decode(mut field: Bytes) -> Option<Self> {
        Some(Self {
            stamp: Stamp {
                coordinator_epoch: field.try_get_i32().ok()?,
                serial: field.try_get_u64().ok()?,
            },
            included: field.iter().map(|&byte| byte != 0).collect(),
        })
    }
}
