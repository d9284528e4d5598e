//! WriteTxnMarkers: how an operator's tool aborts a transaction that hangs. Coordinators do not use
//! it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use skidway_coordinator::driver::write_markers;
use skidway_host::Instant;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use skidway_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use skidway_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use skidway_records::{Marker, Outcome, Producer, ProducerEpoch, ProducerId};
use skidway_replica::TxnMarker;
use skidway_security::acl::Operation::{Alter, ClusterAction};

use super::handler::{Api, Call};
use crate::api::access::Resource::Cluster;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};

/// The request has no timeout of its own. This is within the 30 seconds that clients wait.
const TIMEOUT: Duration = Duration::from_secs(25);

impl Api for WriteTxnMarkersRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=1;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        if access.allows(ClusterAction, Cluster) {
            return Authorization::Pass;
        }
        Authorization::whole(access.check(Alter, Cluster), |code| {
            let markers = self.markers.iter().map(|marker| result(marker, |_, _| code));
            WriteTxnMarkersResponse::default().with_markers(markers.collect())
        })
    }

    async fn handle(call: &Call, request: Self) -> WriteTxnMarkersResponse {
        let (deadline, mut results) = (call.shard.env.host.now() + TIMEOUT, Vec::new());
        for marker in request.markers {
            results.push(write(call, marker, deadline).await);
        }
        WriteTxnMarkersResponse::default().with_markers(results)
    }
}

fn txn_marker(asked: &WritableTxnMarker) -> Option<TxnMarker> {
    Some(TxnMarker {
        producer: Producer {
            id: ProducerId::from_wire(asked.producer_id.0)?,
            epoch: ProducerEpoch::from_wire(asked.producer_epoch)?,
        },
        marker: Marker {
            outcome: if asked.transaction_result { Outcome::Commit } else { Outcome::Abort },
            coordinator_epoch: asked.coordinator_epoch,
        },
        bumped: false,
        serial: None,
    })
}

async fn write(
    call: &Call,
    asked: WritableTxnMarker,
    deadline: Instant,
) -> WritableTxnMarkerResult {
    let (shard, txn_marker) = (&call.shard, txn_marker(&asked));
    let topics = asked.topics.iter().map(|it| (shard.replicas.topics.named(&it.name), it));
    let topics: Vec<_> = topics.collect();
    let partitions = topics.iter().flat_map(|(topic, asked)| {
        let indexes = asked.partition_indexes.iter();
        indexes.filter_map(|&index| Some(topic.as_ref().ok()?.partition_id(index)))
    });
    // However often it is named, a partition gets one marker.
    let partitions = BTreeSet::from_iter(partitions);
    let answers = match txn_marker {
        Some(txn_marker) => {
            let in_any_epoch = partitions.iter().map(|&id| (id, None));
            write_markers(&shard.coordinators, txn_marker, in_any_epoch.collect(), deadline).await
        }
        None => vec![Err(ResponseError::InvalidRequest); partitions.len()],
    };
    let answers = BTreeMap::from_iter(partitions.into_iter().zip(answers));

    result(&asked, |place, index| {
        let topic = topics[place].0.clone();
        topic.and_then(|it| answers[&it.partition_id(index)]).err().map_or(0, |error| error.code())
    })
}

/// `code` is given a topic's place in `asked`, and a partition's index.
fn result(asked: &WritableTxnMarker, code: impl Fn(usize, i32) -> i16) -> WritableTxnMarkerResult {
    let topics = asked.topics.iter().enumerate().map(|(place, topic)| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            WritableTxnMarkerPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(code(place, index))
        });
        WritableTxnMarkerTopicResult::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    WritableTxnMarkerResult::default()
        .with_producer_id(asked.producer_id)
        .with_topics(topics.collect())
}
