//! DescribeLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use skidway_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};

use super::fields::{text, topic_name};
use crate::api::{Api, Call};

pub(super) struct DescribeLogDirs;

impl Api for DescribeLogDirs {
    type Request = DescribeLogDirsRequest;

    const VERSIONS: RangeInclusive<i16> = 1..=4;

    async fn handle(call: &Call, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
        let dir = &call.shard.settings.data_dir;
        let result = DescribeLogDirsResult::default().with_log_dir(text(&dir.to_string_lossy()));
        let bytes = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
        let result = match call.shard.host.disk.space(dir).await {
            Ok(space) => result
                .with_total_bytes(bytes(space.total))
                .with_usable_bytes(bytes(space.available))
                .with_topics(topics(call, &request).await),
            Err(_) => result.with_error_code(ResponseError::KafkaStorageError.code()),
        };
        DescribeLogDirsResponse::default().with_results(vec![result])
    }
}

async fn topics(call: &Call, request: &DescribeLogDirsRequest) -> Vec<DescribeLogDirsTopic> {
    let asked: Option<BTreeSet<_>> = request.topics.as_ref().map(|topics| {
        let all =
            (topics.iter()).flat_map(|it| it.partitions.iter().map(|&i| (it.topic.as_str(), i)));
        all.collect()
    });
    let mut replicas = call.shard.replica_sizes().await;
    replicas.sort_by_key(|replica| replica.partition);
    let image = call.shard.image();
    let mut topics: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for replica in replicas {
        let index = replica.partition.index;
        if let Some(topic) = image.topic(replica.partition.topic)
            && asked
                .as_ref()
                .is_none_or(|asked| asked.contains(&(&topic.name, index)))
        {
            let partition = DescribeLogDirsPartition::default()
                .with_partition_index(index)
                .with_partition_size(replica.bytes as i64)
                .with_offset_lag((replica.high_watermark - replica.end).max(0));
            topics.entry(&topic.name).or_default().push(partition);
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        (DescribeLogDirsTopic::default().with_name(topic_name(name))).with_partitions(partitions)
    });
    topics.collect()
}
