//! DescribeLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use skidway_controller::api::{text, topic_name};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use skidway_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use skidway_replica::ReplicaSize;
use skidway_security::acl::Operation::Describe;

use crate::api::access::Resource::Cluster;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

/// A disk that hangs must not hide the others.
const DISK_TIMEOUT: Duration = Duration::from_secs(10);

impl Api for DescribeLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Describe, Cluster), |code| {
            Self::Response::default().with_error_code(code)
        })
    }

    async fn handle(call: &Call, request: Self) -> DescribeLogDirsResponse {
        let mut replicas = call.shard.replicas.replica_sizes().await;
        replicas.sort_by_key(|replica| replica.partition);
        let mut results = Vec::new();
        for path in &call.shard.env.settings.data_dirs {
            let result = describe(call, &request, path, &replicas).await;
            let error = ResponseError::KafkaStorageError.code();
            let result = result.unwrap_or(DescribeLogDirsResult::default().with_error_code(error));
            results.push(result.with_log_dir(text(&path.to_string_lossy())));
        }
        DescribeLogDirsResponse::default().with_results(results)
    }
}

/// None if the directory is offline.
async fn describe(
    call: &Call,
    request: &DescribeLogDirsRequest,
    path: &Path,
    replicas: &[ReplicaSize],
) -> Option<DescribeLogDirsResult> {
    let mut directories = call.shard.replicas.stores.iter().map(|store| store.directory());
    let index = directories.position(|dir| dir.path() == path && !dir.has_failed())?;
    let host = &call.shard.env.host;
    let space = host.within(DISK_TIMEOUT, host.disk.space(path)).await?.ok()?;
    let bytes = |count: u64| i64::try_from(count).unwrap_or(i64::MAX);
    let held = replicas.iter().filter(|replica| replica.directory == index);
    let result = DescribeLogDirsResult::default()
        .with_total_bytes(space.map_or(-1, |it| bytes(it.total)))
        .with_usable_bytes(space.map_or(-1, |it| bytes(it.available)))
        .with_topics(topics(call, request, held));
    Some(result)
}

fn topics<'a>(
    call: &Call,
    request: &DescribeLogDirsRequest,
    replicas: impl Iterator<Item = &'a ReplicaSize>,
) -> Vec<DescribeLogDirsTopic> {
    let asked: Option<BTreeSet<_>> = request.topics.as_ref().map(|topics| {
        let all =
            topics.iter().flat_map(|it| it.partitions.iter().map(|&i| (it.topic.as_str(), i)));
        all.collect()
    });
    let image = call.shard.env.image();
    let mut topics: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for replica in replicas {
        let index = replica.partition.index;
        if let Some(topic) = image.topic(replica.partition.topic)
            && asked.as_ref().is_none_or(|asked| asked.contains(&(&topic.name, index)))
        {
            let partition = DescribeLogDirsPartition::default()
                .with_partition_index(index)
                .with_partition_size(replica.bytes as i64)
                .with_offset_lag((replica.high_watermark - replica.end).max(0));
            topics.entry(&topic.name).or_default().push(partition);
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
    });
    topics.collect()
}
