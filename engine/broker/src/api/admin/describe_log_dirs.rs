//! DescribeLogDirs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_controller::api::{text, topic_name};
use skidway_protocol::ResponseError;
use skidway_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use skidway_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use skidway_records::PartitionId;
use skidway_replica::{DirectoryMove, ReplicaSize};
use skidway_security::acl::Operation::Describe;

use crate::api::access::Resource::Cluster;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};
use crate::node::BrokerLifecycle;
use crate::shard::Shard;

/// A disk that hangs must not hide the others.
pub(super) const DISK_TIMEOUT: Duration = Duration::from_secs(10);

/// A replica's log, or the copy of it in the directory that it is moving to.
struct ListedLog {
    partition: PartitionId,
    directory: usize,
    bytes: u64,
    lag: i64,
    is_future: bool,
}

impl Api for DescribeLogDirsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Describe, Cluster), |code| {
            Self::Response::default().with_error_code(code)
        })
    }

    async fn handle(call: &Call, request: Self) -> DescribeLogDirsResponse {
        let (env, mut moves) = (&call.shard.env, Vec::new());
        // First, so that a move which ends meanwhile shows as ended, and not as given up.
        if env.settings.data_dirs.len() > 1 {
            let list = async |it: Rc<BrokerLifecycle>| it.directory_moves();
            moves = env.mail.call(env.node.lifecycle_thread(), list).await;
        }
        let replicas = logs(call.shard.replicas.replica_sizes().await, &moves);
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

/// In the order of their partitions.
fn logs(mut replicas: Vec<ReplicaSize>, moves: &[Arc<DirectoryMove>]) -> Vec<ListedLog> {
    replicas.sort_by_key(|replica| replica.partition);
    let moves = BTreeMap::from_iter(moves.iter().map(|it| (it.partition, it)));
    let mut logs = Vec::new();
    for ReplicaSize { partition, directory, bytes, end, high_watermark, .. } in replicas {
        let lag = (high_watermark - end).max(0);
        logs.push(ListedLog { partition, directory, bytes, lag, is_future: false });
        if let Some(order) = moves.get(&partition).filter(|it| it.to != directory) {
            let (directory, copied) = (order.to, order.progress());
            let (bytes, lag) = (copied.bytes, (end - copied.end).max(0));
            logs.push(ListedLog { partition, directory, bytes, lag, is_future: true });
        }
    }
    logs
}

/// The index of the directory at `path`, unless it is offline.
pub(super) fn working_directory(shard: &Shard, path: &Path) -> Option<usize> {
    let mut directories = shard.replicas.stores.iter().map(|store| store.directory());
    directories.position(|dir| dir.path() == path && !dir.has_failed())
}

/// None if the directory is offline.
async fn describe(
    call: &Call,
    request: &DescribeLogDirsRequest,
    path: &Path,
    replicas: &[ListedLog],
) -> Option<DescribeLogDirsResult> {
    let index = working_directory(&call.shard, path)?;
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
    replicas: impl Iterator<Item = &'a ListedLog>,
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
                .with_offset_lag(replica.lag)
                .with_is_future_key(replica.is_future);
            topics.entry(&topic.name).or_default().push(partition);
        }
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        DescribeLogDirsTopic::default().with_name(topic_name(name)).with_partitions(partitions)
    });
    topics.collect()
}
