//! Gets a decided transaction's marker into each of its partitions.
//!
//! Between nodes the request is a WriteTxnMarkers that names topics by id, with tagged fields for what
//! keeps a late copy of it from ending the next transaction.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::future::join_all;
use skidway_metadata::Image;
use skidway_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use skidway_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{
    LeaderEpoch, Marker, NodeId, Outcome, PartitionId, Producer, ProducerEpoch, ProducerId,
};
use skidway_replica::TxnMarker;

use super::TxnCoordinator;
use super::write_markers::write_markers;
use crate::Text;
use crate::driver::shard::ShardCoordinators;
use crate::transaction::Decision;

/// How long a node is given for one request.
const ATTEMPT: Duration = Duration::from_secs(5);

/// The waits between attempts double from one to the other, and end when the metadata changes.
const FIRST_WAIT: Duration = Duration::from_millis(5);
const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// Failover takes less, so a transaction that takes this long to complete is worth a warning.
const SLOW: Duration = Duration::from_secs(30);

/// Keeps a request within the limits on a request.
const MAX_TARGETS: usize = 4096;

/// On a marker: its serial, whether it is bumped, and each partition's leader epoch. On the reply:
/// each partition's error code.
const TAG: i32 = 0;

type Target = (PartitionId, Option<LeaderEpoch>);
type Answers = Vec<Result<(), ResponseError>>;

/// Tries until every partition has the marker, or the leadership ends and leaves that to the next.
pub(super) async fn send_markers(
    shard: Rc<ShardCoordinators>,
    coordinator: TxnCoordinator,
    decision: Decision,
) {
    let mut unmarked: Vec<_> = decision.partitions.iter().collect();
    let (mut wait, mut warn_at) = (FIRST_WAIT, shard.env.host.now() + SLOW);
    while !coordinator.writer.has_lost_leadership() {
        let txn_marker = TxnMarker {
            producer: decision.producer,
            marker: Marker {
                outcome: decision.outcome,
                coordinator_epoch: coordinator.writer.partition.leader_epoch().0,
            },
            bumped: decision.bumped,
            serial: Some(decision.serial),
        };
        let view_changed = shard.env.view_changed.next();
        let failures = attempt(&shard, txn_marker, unmarked).await;
        let Some(&((topic, partition), error)) = failures.first() else {
            let _ = coordinator.with(&shard, |it, cx| it.on_markers_written(cx, &decision.id));
            return;
        };
        if shard.env.host.now() >= warn_at {
            warn_at = shard.env.host.now() + 10 * SLOW;
            tracing::warn!(
                id = ?decision.id, partition = format!("{topic}-{partition}"), %error,
                "a transaction cannot complete until this partition takes its marker"
            );
        }
        unmarked = failures.into_iter().map(|(named, _)| named).collect();
        shard.env.host.within(wait, view_changed).await;
        wait = LONGEST_WAIT.min(2 * wait);
    }
}

/// Writes to all leaders at once, and gives the partitions that are yet to get the marker.
async fn attempt<'a>(
    shard: &Rc<ShardCoordinators>,
    txn_marker: TxnMarker,
    unmarked: Vec<(&'a Text, i32)>,
) -> Vec<((&'a Text, i32), ResponseError)> {
    let (mut by_leader, mut failures) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let view = shard.env.view();
    for named in unmarked {
        match route(&view.image, named) {
            Some((Some(leader), target)) => {
                by_leader.entry(leader).or_default().push((named, target))
            }
            Some((None, _)) => failures.push((named, ResponseError::LeaderNotAvailable)),
            // It was deleted, and its records with it.
            None => {}
        }
    }
    let requests = by_leader.iter().flat_map(|(&leader, all)| {
        all.chunks(MAX_TARGETS).map(move |some| async move {
            let targets = some.iter().map(|&(_, target)| target).collect();
            let answers = send_to_leader(shard, leader, txn_marker, targets).await;
            some.iter().zip(answers)
        })
    });
    for (&(named, _), answer) in join_all(requests).await.into_iter().flatten() {
        match answer {
            // A partition that knows a later epoch has no transaction of this one.
            Ok(()) | Err(ResponseError::InvalidProducerEpoch) => {}
            Err(error) => failures.push((named, error)),
        }
    }
    failures
}

fn route(image: &Image, (topic, index): (&Text, i32)) -> Option<(Option<NodeId>, Target)> {
    let topic = image.topic_named(topic)?.id;
    let id = PartitionId { topic, index };
    let partition = image.partition(id)?;
    Some((partition.leader, (id, Some(partition.leader_epoch))))
}

/// One answer for each of `targets`.
async fn send_to_leader(
    shard: &Rc<ShardCoordinators>,
    node: NodeId,
    txn_marker: TxnMarker,
    targets: Vec<Target>,
) -> Answers {
    let deadline = shard.env.host.now() + ATTEMPT;
    if node == shard.env.node_id() {
        return write_markers(shard, txn_marker, targets, deadline).await;
    }
    let request = encode(txn_marker, &targets);
    let called = shard.brokers.call(&shard.env, node, VERSION, &request);
    let reply = shard.env.host.before(deadline, called).await.and_then(Result::ok);
    let codes = reply.and_then(|mut reply| reply.unknown_tagged_fields.remove(&TAG));
    let mut codes = codes.unwrap_or_default();
    let mut answer = || {
        let code = codes.try_get_i16().or(Err(ResponseError::NetworkException))?;
        ResponseError::try_from_code(code).map_or(Ok(()), Err)
    };
    targets.iter().map(|_| answer()).collect()
}

fn encode(txn_marker: TxnMarker, targets: &[Target]) -> WriteTxnMarkersRequest {
    let topic = |run: &[Target]| {
        WritableTxnMarkerTopic::default()
            .with_name(StrBytes::from(run[0].0.topic.to_string()).into())
            .with_partition_indexes(run.iter().map(|(id, _)| id.index).collect())
    };
    let runs = targets.chunk_by(|(a, _), (b, _)| a.topic == b.topic);
    let epochs = targets.iter().flat_map(|&(_, epoch)| LeaderEpoch::to_wire(epoch).to_be_bytes());
    let serial = txn_marker.serial.unwrap_or_default().to_be_bytes().into_iter();
    let field: Bytes = serial.chain([txn_marker.bumped.into()]).chain(epochs).collect();
    let marker = WritableTxnMarker::default()
        .with_producer_id(txn_marker.producer.id.0.into())
        .with_producer_epoch(txn_marker.producer.epoch.0)
        .with_transaction_result(txn_marker.marker.outcome == Outcome::Commit)
        .with_coordinator_epoch(txn_marker.marker.coordinator_epoch)
        .with_topics(runs.map(topic).collect())
        .with_unknown_tagged_field(TAG, field);
    WriteTxnMarkersRequest::default().with_markers(vec![marker])
}

fn decode(mut request: WriteTxnMarkersRequest) -> Option<(TxnMarker, Vec<Target>)> {
    let mut marker = request.markers.pop()?;
    let mut field = marker.unknown_tagged_fields.remove(&TAG)?;
    let txn_marker = TxnMarker {
        producer: Producer {
            id: ProducerId(marker.producer_id.0),
            epoch: ProducerEpoch(marker.producer_epoch),
        },
        marker: Marker {
            outcome: if marker.transaction_result { Outcome::Commit } else { Outcome::Abort },
            coordinator_epoch: marker.coordinator_epoch,
        },
        serial: Some(field.try_get_u64().ok()?),
        bumped: field.try_get_u8().ok()? != 0,
    };
    let mut targets = Vec::new();
    for run in marker.topics {
        let topic = run.name.parse().ok()?;
        for index in run.partition_indexes {
            let epoch = LeaderEpoch::from_wire(field.try_get_i32().ok()?);
            targets.push((PartitionId { topic, index }, epoch));
        }
    }
    Some((txn_marker, targets))
}

/// The version that brokers send each other. Changing it takes a new version of the peer protocol.
pub(in crate::driver) const VERSION: i16 = 1;

/// A leader's end of [`send_markers`].
pub(in crate::driver) async fn serve(
    shard: &Rc<ShardCoordinators>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let Some((txn_marker, targets)) = decode(request) else {
        return WriteTxnMarkersResponse::default();
    };
    let answers = write_markers(shard, txn_marker, targets, shard.env.host.now() + ATTEMPT).await;
    let codes = answers.iter().map(|it| it.err().map_or(0, |it| it.code()));
    let codes = codes.flat_map(i16::to_be_bytes).collect();
    WriteTxnMarkersResponse::default().with_unknown_tagged_field(TAG, codes)
}
