//! AlterReplicaLogDirs.

use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use skidway_metadata::FormatVersion;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::alter_replica_log_dirs_request::AlterReplicaLogDirTopic;
use skidway_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use skidway_protocol::messages::{
    AlterReplicaLogDirsRequest as Request, AlterReplicaLogDirsResponse as Response,
};
use skidway_security::acl::Operation::Alter;

use super::describe_log_dirs::{DISK_TIMEOUT, working_directory};
use crate::api::access::Resource::Cluster;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};
use crate::node::{BrokerLifecycle, DirectoryRequest, DirectoryRoom};
use crate::shard::Shard;

/// In place of a path, it leaves the choice to the node again. Kafka's reassignment files use the
/// word so, though its brokers do not.
const ANY: &str = "any";
/// No topic has a longer name.
const LONGEST_TOPIC: usize = 249;

impl Api for Request {
    const VERSIONS: RangeInclusive<i16> = 1..=2;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        Authorization::whole(access.check(Alter, Cluster), |code| respond(self, || code))
    }

    async fn handle(call: &Call, request: Self) -> Response {
        let (shard, mut requests, mut checks) = (&call.shard, Vec::new(), Vec::new());
        for dir in &request.dirs {
            let to = target(shard, &dir.path);
            for AlterReplicaLogDirTopic { name, partitions, .. } in &dir.topics {
                let is_too_long = name.len() > LONGEST_TOPIC;
                let to = if is_too_long { Err(ResponseError::InvalidTopicException) } else { to };
                checks.extend(partitions.iter().map(|_| to.map(drop)));
                if let Ok(to) = to {
                    let topic = Arc::<str>::from(name.as_str());
                    let ask = |&index| DirectoryRequest { topic: Arc::clone(&topic), index, to };
                    requests.extend(partitions.iter().map(ask));
                }
            }
        }
        let mut answers = choose(shard, requests).await.into_iter();
        let mut checks = checks.into_iter();
        respond(&request, || {
            let check = checks.next().expect("each partition was checked");
            let answer = check.and_then(|()| answers.next().expect("each request has an answer"));
            answer.err().map_or(0, |error| error.code())
        })
    }
}

/// The index of the directory at `path`, or None for any.
fn target(shard: &Shard, path: &str) -> Result<Option<usize>, ResponseError> {
    let is_listed = shard.env.settings.data_dirs.iter().any(|it| it == Path::new(path));
    if !is_listed && path != ANY {
        Err(ResponseError::LogDirNotFound)
    } else if shard.env.image().format() < FormatVersion::V2 {
        Err(ResponseError::UnsupportedVersion)
    } else if is_listed {
        working_directory(shard, Path::new(path)).map(Some).ok_or(ResponseError::KafkaStorageError)
    } else {
        Ok(None)
    }
}

async fn choose(shard: &Shard, requests: Vec<DirectoryRequest>) -> Vec<Result<(), ResponseError>> {
    if requests.is_empty() {
        return Vec::new();
    }
    let (env, replicas) = (&shard.env, &shard.replicas);
    let rooms = replicas.stores.iter().enumerate().map(async |(index, store)| {
        requests.iter().any(|it| it.to == Some(index)).then_some(())?;
        env.host.within(DISK_TIMEOUT, store.room()).await?
    });
    let by_directory = join_all(rooms).await.into_iter().map(|it| it.unwrap_or(0)).collect();
    let sizes = replicas.replica_sizes().await.into_iter();
    let replica_bytes = sizes.map(|it| (it.partition, it.bytes)).collect();
    let room = DirectoryRoom { by_directory, replica_bytes };
    let choose = move |it: Rc<BrokerLifecycle>| it.choose_directories(requests, room);
    env.mail.call(env.node.lifecycle_thread(), choose).await
}

/// `next_code` is asked for each partition of `request` in turn.
fn respond(request: &Request, mut next_code: impl FnMut() -> i16) -> Response {
    let topics = request.dirs.iter().flat_map(|dir| &dir.topics).map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            AlterReplicaLogDirPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(next_code())
        });
        AlterReplicaLogDirTopicResult::default()
            .with_topic_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    Response::default().with_results(topics.collect())
}
