//! ListOffsets: the offset at either end of a log, or at a time.

use std::collections::BTreeMap;
use std::iter::repeat;
use std::ops::RangeInclusive;
use std::rc::Rc;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::list_offsets_request::ListOffsetsTopic;
use skidway_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use skidway_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use skidway_records::{LeaderEpoch, Offset, RecordTime, Timestamp};
use skidway_replica::{Partition, read_error};
use skidway_security::acl::Operation::Describe;

use super::handler::{Api, Call};
use crate::api::access::Resource::Topic;
use crate::api::access::{Authorization, Authorizer};

/// The replica id with which Kafka's tools may ask a follower.
const DEBUGGING_REPLICA: i32 = -2;

#[derive(Clone, Copy)]
struct OffsetQuery {
    target: Target,
    current_epoch: Option<LeaderEpoch>,
    any_replica: bool,
    read_committed: bool,
}

#[derive(Clone, Copy)]
enum Target {
    Earliest,
    Latest,
    AtOrAfter(Timestamp),
    LatestTimestamp,
    LatestTiered,
}

#[derive(Clone, Copy)]
struct Found {
    offset: Offset,
    timestamp: Option<Timestamp>,
    epoch: Option<LeaderEpoch>,
}

impl Target {
    fn from_wire(timestamp: i64, version: i16) -> Result<Self, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::AtOrAfter(Timestamp(timestamp))),
            (-1, _) => Ok(Self::Latest),
            // Without tiers, the earliest local offset is the earliest.
            (-2, _) | (-4, 8..) => Ok(Self::Earliest),
            (-3, 7..) => Ok(Self::LatestTimestamp),
            (-5, 9..) => Ok(Self::LatestTiered),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

impl Api for ListOffsetsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=10;

    fn authorize(&mut self, access: &Authorizer, version: i16) -> Authorization<Self> {
        let denied = access.remove_denied(&mut self.topics, Describe, |it| Topic(&it.name));
        let refusals = reply(denied, repeat(Err(ResponseError::TopicAuthorizationFailed)), version);
        Authorization::<Self>::amend(|response| response.topics.extend(refusals.topics))
    }

    async fn handle(call: &Call, request: Self) -> ListOffsetsResponse {
        let asked = || {
            let topics = request.topics.iter();
            topics.flat_map(|topic| topic.partitions.iter().map(move |p| (&topic.name, p)))
        };
        let mut mentions = BTreeMap::new();
        for (name, partition) in asked() {
            *mentions.entry((name, partition.partition_index)).or_insert(0) += 1;
        }
        let requests = asked().map(|(name, partition)| {
            let index = partition.partition_index;
            if mentions[&(name, index)] > 1 {
                return Err(ResponseError::InvalidRequest);
            }
            let request = OffsetQuery {
                target: Target::from_wire(partition.timestamp, call.version)?,
                current_epoch: LeaderEpoch::from_wire(partition.current_leader_epoch),
                any_replica: request.replica_id.0 == DEBUGGING_REPLICA,
                read_committed: request.isolation_level == 1,
            };
            Ok((call.shard.replicas.topics.named(name)?.partition_id(index), request))
        });
        let answers = call.shard.replicas.on_partitions(requests.collect(), find).await;

        reply(request.topics, answers.into_iter(), call.version)
    }
}

fn reply(
    topics: Vec<ListOffsetsTopic>,
    mut answers: impl Iterator<Item = Result<Option<Found>, ResponseError>>,
    version: i16,
) -> ListOffsetsResponse {
    let topics = topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut answers);
        let partitions =
            partitions.map(|(it, answer)| partition_reply(version, it.partition_index, answer));
        ListOffsetsTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

async fn find(
    partition: Rc<Partition>,
    request: OffsetQuery,
) -> Result<Option<Found>, ResponseError> {
    partition.check_epoch(request.current_epoch)?;
    // An earlier leader may have shown more than we yet know to be committed.
    let end_is_known = match partition.leadership() {
        Ok(leadership) => leadership.rules().knows_high_watermark(),
        Err(_) if request.any_replica => true,
        Err(error) => return Err(error),
    };
    let (log, end) = (&partition.log, partition.readable(request.read_committed));
    let at = |offset, timestamp| Found { offset, timestamp, epoch: log.epoch_at(offset) };
    let record = |found: RecordTime| at(found.offset, Some(found.timestamp));
    let found = match request.target {
        Target::Earliest => return Ok(Some(at(log.start(), None))),
        Target::LatestTiered => return Ok(None),
        Target::AtOrAfter(time) => {
            let found = log.offset_at_time(time, end).await;
            match found.map_err(read_error)? {
                Some(found) => return Ok(Some(record(found))),
                None => None,
            }
        }
        Target::LatestTimestamp => {
            let found = log.latest_record(end).await;
            found.map_err(read_error)?.map(record)
        }
        Target::Latest => Some(Found { epoch: Some(partition.leader_epoch()), ..at(end, None) }),
    };
    if end_is_known { Ok(found) } else { Err(ResponseError::OffsetNotAvailable) }
}

fn partition_reply(
    version: i16,
    index: i32,
    answer: Result<Option<Found>, ResponseError>,
) -> ListOffsetsPartitionResponse {
    let reply = ListOffsetsPartitionResponse::default().with_partition_index(index);
    match answer {
        Ok(None) => reply,
        Ok(Some(found)) => reply
            .with_offset(found.offset.0)
            .with_timestamp(Timestamp::to_wire(found.timestamp))
            .with_leader_epoch(LeaderEpoch::to_wire(found.epoch.filter(|_| version >= 4))),
        Err(ResponseError::OffsetNotAvailable) if version < 5 => {
            reply.with_error_code(ResponseError::LeaderNotAvailable.code())
        }
        Err(error) => reply.with_error_code(error.code()),
    }
}
