//! Asking the leaders of partitions, on any broker, for their high watermarks.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::lock::Mutex;
use futures::stream::{self, StreamExt, select_all};
use skidway_metadata::Image;
use skidway_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use skidway_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use skidway_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse, TopicName};
use skidway_records::{NodeId, PartitionId};
use skidway_replica::Partition;

use super::shard::ShardCoordinators;

/// The partitions in one request, which a shard encodes or serves in one step.
const MOST_A_REQUEST: usize = 128;

/// The requests that wait for one leader.
const MOST_IN_FLIGHT: usize = 32;

/// Tells `learn` the high watermarks of those `partitions` whose leaders answer within `timeout`.
pub(crate) async fn ask_leaders(
    shard: &Rc<ShardCoordinators>,
    partitions: &[PartitionId],
    timeout: Duration,
    mut learn: impl FnMut(PartitionId, u64),
) {
    let (image, mut by_leader) = (shard.env.image(), BTreeMap::<_, Vec<_>>::new());
    let host = &shard.env.host;
    for partitions in partitions.chunks(MOST_A_REQUEST) {
        for &id in partitions {
            if let Some(leader) = image.partition(id).and_then(|it| it.leader) {
                by_leader.entry(leader).or_default().push(id);
            }
        }
        host.system.yield_now().await;
    }
    let (image, turn) = (&image, &Mutex::new(()));
    let mut answers = select_all(by_leader.iter().map(|(&leader, ids)| {
        let requests = stream::iter(ids.chunks(MOST_A_REQUEST)).map(move |ids| async move {
            // One request is begun in a step.
            let guard = turn.lock().await;
            host.system.yield_now().await;
            drop(guard);
            (ids, ask(shard, leader, request(image, ids)).await)
        });
        requests.buffer_unordered(MOST_IN_FLIGHT)
    }));
    let learn_all = async {
        while let Some((ids, answer)) = answers.next().await {
            let topics = answer.into_iter().flat_map(|it| it.topics);
            for (&id, it) in ids.iter().zip(topics.flat_map(|it| it.partitions)) {
                if let Ok(end) = u64::try_from(it.offset) {
                    learn(id, end);
                }
            }
        }
    };
    host.within(timeout, learn_all).await;
}

fn request(image: &Image, ids: &[PartitionId]) -> ListOffsetsRequest {
    let topic = |ids: &[PartitionId]| {
        let name = image.topic(ids[0].topic).map(|it| it.name.to_string());
        let partition =
            |id: &PartitionId| ListOffsetsPartition::default().with_partition_index(id.index);
        ListOffsetsTopic::default()
            .with_name(TopicName(name.unwrap_or_default().into()))
            .with_partitions(ids.iter().map(partition).collect())
    };
    let topics = ids.chunk_by(|a, b| a.topic == b.topic).map(topic);
    ListOffsetsRequest::default().with_topics(topics.collect())
}

async fn ask(
    shard: &Rc<ShardCoordinators>,
    leader: NodeId,
    request: ListOffsetsRequest,
) -> Option<ListOffsetsResponse> {
    if leader == shard.env.node_id() {
        Some(serve(shard, request).await)
    } else {
        shard.brokers.call(&shard.env, leader, VERSION, &request).await.ok()
    }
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
