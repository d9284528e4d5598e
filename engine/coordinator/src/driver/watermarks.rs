//! Asking other brokers for the high watermarks of partitions that this node has no replica of.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use skidway_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse, TopicName};
use skidway_records::{NodeId, Offset, PartitionId};
use skidway_replica::Partition;

use super::shard::ShardCoordinators;

/// A broker that is slow must not hide everything else.
const TIMEOUT: Duration = Duration::from_millis(200);

/// Within what one request may hold.
const MOST_ASKED: usize = 50_000;

/// The high watermarks of those `partitions` whose leaders answer soon.
pub(crate) async fn ask_leaders(
    shard: &Rc<ShardCoordinators>,
    partitions: BTreeSet<PartitionId>,
) -> BTreeMap<PartitionId, Offset> {
    let (image, mut by_leader) = (shard.env.image(), BTreeMap::<_, Vec<_>>::new());
    for id in partitions.into_iter().take(MOST_ASKED) {
        if let Some(leader) = image.partition(id).and_then(|it| it.leader) {
            by_leader.entry(leader).or_default().push(id);
        }
    }
    let topic = |ids: &[PartitionId]| {
        let name = image.topic(ids[0].topic).map(|it| it.name.to_string());
        let partition =
            |id: &PartitionId| ListOffsetsPartition::default().with_partition_index(id.index);
        ListOffsetsTopic::default()
            .with_name(TopicName(name.unwrap_or_default().into()))
            .with_partitions(ids.iter().map(partition).collect())
    };
    let ask = |(leader, ids): (NodeId, Vec<PartitionId>)| {
        let topics = ids.chunk_by(|a, b| a.topic == b.topic).map(topic);
        let request = ListOffsetsRequest::default().with_topics(topics.collect());
        async move {
            let answer = if leader == shard.env.node_id() {
                shard.env.host.within(TIMEOUT, serve(shard, request)).await?
            } else {
                let call = shard.brokers.call(&shard.env, leader, VERSION, &request);
                shard.env.host.within(TIMEOUT, call).await?.ok()?
            };
            let offsets = answer.topics.into_iter().flat_map(|it| it.partitions);
            Some(ids.into_iter().zip(offsets))
        }
    };
    let answers = join_all(by_leader.into_iter().map(ask)).await;
    let answers = answers.into_iter().flatten().flatten();
    answers.filter_map(|(id, it)| Some((id, Offset::from_wire(it.offset)?))).collect()
}

/// The version that brokers send each other. Changing it takes a new version of the peer protocol.
pub(in crate::driver) const VERSION: i16 = 6;

/// Answers a ListOffsets for the latest offsets, with only the fields that [`ask_leaders`] needs.
pub(in crate::driver) async fn serve(
    shard: &Rc<ShardCoordinators>,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let requests = request.topics.iter().flat_map(|asked| {
        let topic = shard.replicas.topics.named(&asked.name);
        asked
            .partitions
            .iter()
            .map(move |it| Ok((topic.clone()?.partition_id(it.partition_index), ())))
    });
    let answer = |partition: Rc<Partition>, ()| async move {
        partition.leadership().map(|_| partition.log.high_watermark())
    };
    let answers = shard.replicas.on_partitions(requests.collect(), answer).await;
    let offsets = answers.into_iter().map(|answer| {
        ListOffsetsPartitionResponse::default().with_offset(answer.map_or(-1, |it| it.0))
    });
    let all = ListOffsetsTopicResponse::default().with_partitions(offsets.collect());
    ListOffsetsResponse::default().with_topics(vec![all])
}
