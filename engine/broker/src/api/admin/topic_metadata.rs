//! The topics in a reply to Metadata. A large reply is built in steps, in the background, so that
//! it does not hold up produces.

use std::sync::Arc;

use futures::channel::oneshot;
use skidway_controller::api::topic_name;
use skidway_metadata::{Image, Partition, Topic};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use skidway_records::NodeId;

use super::fields::{broker_ids, offline_replicas};
use crate::api::handler::Call;

const PARTITIONS_A_STEP: usize = 512;

/// About what a partition takes before it is encoded.
const PARTITION_BYTES: usize = size_of::<MetadataResponsePartition>() + 32;

/// A topic that was asked for, or the answer that there is none.
pub(super) type Found = Result<Arc<Topic>, Box<MetadataResponseTopic>>;

/// Describes `asked`, or else every topic.
pub(super) async fn describe_topics(
    call: &Call,
    image: &Image,
    asked: Option<Vec<Found>>,
) -> Vec<MetadataResponseTopic> {
    let env = &call.shard.env;
    let partitions = asked.as_ref().map_or(image.partition_count(), |asked| {
        asked.iter().flatten().map(|topic| topic.partitions.len()).sum()
    });
    // Without a pause a shard builds one reply at a time, so a crowd can't fill the memory.
    let bytes = partitions * PARTITION_BYTES;
    if partitions <= PARTITIONS_A_STEP || bytes > env.reply_memory.available() {
        return describe_in_steps(image, asked, async || ()).await;
    }
    let (host, image, charge) = (env.host.clone(), image.clone(), env.reply_memory.charge(bytes));
    let (sender, described) = oneshot::channel();
    let work = async move {
        let topics = describe_in_steps(&image, asked, async || host.system.yield_now().await);
        drop(sender.send((topics.await, charge)));
    };
    match call.client.throttle.time_account() {
        Some(account) => env.host.spawn_background(account.time(env.host.clone(), work)),
        None => env.host.spawn_background(work),
    }
    described.await.map(|(topics, _)| topics).unwrap_or_default()
}

async fn describe_in_steps(
    image: &Image,
    asked: Option<Vec<Found>>,
    mut pause: impl AsyncFnMut(),
) -> Vec<MetadataResponseTopic> {
    let all = asked.is_none().then(|| image.topics().cloned().map(Ok));
    let (mut answers, mut described) = (Vec::new(), 0);
    for found in asked.into_iter().flatten().chain(all.into_iter().flatten()) {
        let topic = match found {
            Ok(topic) => topic,
            Err(answer) => {
                answers.push(*answer);
                continue;
            }
        };
        let mut partitions = Vec::with_capacity(topic.partitions.len());
        for (id, state) in topic.iter() {
            partitions.push(partition(image, id.index, state));
            described += 1;
            if described % PARTITIONS_A_STEP == 0 {
                pause().await;
            }
        }
        answers.push(
            MetadataResponseTopic::default()
                .with_name(Some(topic_name(&topic.name)))
                .with_topic_id(topic.id.0)
                .with_is_internal(topic.is_internal())
                .with_partitions(partitions),
        );
    }
    answers
}

fn partition(image: &Image, index: i32, partition: &Partition) -> MetadataResponsePartition {
    let leaderless = ResponseError::LeaderNotAvailable.code();
    MetadataResponsePartition::default()
        .with_error_code(partition.leader.map_or(leaderless, |_| 0))
        .with_partition_index(index)
        .with_leader_id(NodeId::to_wire(partition.leader).into())
        .with_leader_epoch(partition.leader_epoch.0)
        .with_replica_nodes(broker_ids(&partition.replicas))
        .with_isr_nodes(broker_ids(&partition.isr))
        .with_offline_replicas(offline_replicas(image, partition))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use skidway_metadata::MetadataRecord;
    use skidway_records::{PartitionId, TopicId};

    use super::*;

    #[test]
    fn a_reply_pauses_as_often_as_it_is_large() {
        let mut image = Image::default();
        for (number, name, steps) in [(1, "large", 3), (2, "small", 0)] {
            let topic = TopicId(uuid::Uuid::from_u128(number));
            image.apply(&MetadataRecord::TopicCreated { id: topic, name: name.into() });
            for index in 0..=steps * PARTITIONS_A_STEP as i32 {
                let (id, partition) = (PartitionId { topic, index }, Arc::default());
                image.apply(&MetadataRecord::PartitionSet { id, partition });
            }
        }
        let describe = |asked| {
            let mut pauses = 0;
            let topics = describe_in_steps(&image, asked, async || pauses += 1).now_or_never();
            (Vec::from_iter(topics.unwrap().iter().map(|it| it.partitions.len())), pauses)
        };
        assert_eq!(describe(None), (vec![3 * PARTITIONS_A_STEP + 1, 1], 3));
        let small = Arc::clone(image.topic_named("small").unwrap());
        assert_eq!(describe(Some(vec![Ok(small)])), (vec![1], 0));
    }
}
