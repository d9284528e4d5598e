//! A group's values as the wire has them.

use std::time::Duration;

use skidway_coordinator::consumer::Partitions;
use skidway_coordinator::{Client, NewOffset};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_records::{LeaderEpoch, Offset, TopicId};

use crate::api::handler::Call;

pub(super) use skidway_controller::api::{distinct, text, topic_name};

/// What can be done to a group: a bit for each ACL operation. Authorization clears those that are
/// denied.
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

/// The field of authorized operations, which has its lowest value unless they are `wanted`.
pub(super) fn operations(wanted: bool) -> i32 {
    if wanted { GROUP_OPERATIONS } else { i32::MIN }
}

pub(super) fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, |error| error.code())
}

/// The error code of each of `results` in turn, or for ever the one that they share.
pub(super) fn codes(
    results: &Result<Vec<Result<(), ResponseError>>, ResponseError>,
) -> impl Iterator<Item = i16> {
    results.iter().flatten().map(code).chain(std::iter::repeat(code(results)))
}

pub(super) fn new_offset<'a>(
    topic: &'a str,
    partition: i32,
    (offset, leader_epoch): (i64, i32),
    metadata: &'a Option<StrBytes>,
) -> NewOffset<'a> {
    NewOffset {
        topic,
        partition,
        offset: Offset(offset),
        leader_epoch: LeaderEpoch::from_wire(leader_epoch),
        metadata: metadata.as_deref().unwrap_or_default(),
    }
}

pub(super) fn duration(millis: impl Into<i64>) -> Option<Duration> {
    u64::try_from(millis.into()).ok().map(Duration::from_millis)
}

/// The caller, with its address as Java prints one.
pub(super) fn client(call: &Call) -> Client {
    let host = format!("/{}", call.client.address.ip().to_canonical());
    Client::new(&call.request.client_id(), &host)
}

pub(super) fn by_topic(partitions: &Partitions) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(TopicId, Vec<i32>)> = Vec::new();
    for id in partitions {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == id.topic => indexes.push(id.index),
            _ => topics.push((id.topic, vec![id.index])),
        }
    }
    topics
}
