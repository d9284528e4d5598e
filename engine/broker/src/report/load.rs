//! The load of a broker's shards and disks.

use std::path::Path;
use std::rc::Rc;

use futures::future::join_all;
use skidway_metadata::RELEASE;
use skidway_report::ReportError;
use skidway_report::node::{DiskLoad, LoadQuery, LoadReport, ShardLoad};
use skidway_security::acl::Operation::Describe;
use skidway_shard::ShardMetrics;

use super::{Answer, require};
use crate::api::access::{Authorizer, Resource};
use crate::node::stats::disk_stats;
use crate::shard::Shard;

impl Answer for LoadQuery {
    async fn answer(
        self,
        shard: &Rc<Shard>,
        access: Option<&Authorizer>,
    ) -> Result<LoadReport, ReportError> {
        require(access, Describe, Resource::Cluster)?;
        let env = &shard.env;
        let disks = join_all(env.settings.data_dirs.iter().map(|path| disk(shard, path))).await;
        Ok(LoadReport {
            time: env.wall_clock().0,
            release: RELEASE.into(),
            shards: env.node.shards.iter().map(|it| shard_load(&it.metrics)).collect(),
            disks,
            disk_moves: env.node.metrics.disk_moves_pending.get(),
        })
    }
}

async fn disk(shard: &Shard, path: &Path) -> DiskLoad {
    let opened = shard.replicas.stores.iter().map(|store| store.directory());
    let stats = disk_stats(&shard.env.host, path.to_owned(), opened).await;
    DiskLoad {
        path: path.to_string_lossy().into(),
        is_online: stats.is_online,
        size_bytes: stats.space.map(|it| it.total),
        available_bytes: stats.space.map(|it| it.available),
    }
}

fn shard_load(metrics: &ShardMetrics) -> ShardLoad {
    ShardLoad {
        cpu_percent: metrics.cpu_percent.get(),
        connections: metrics.connections.get(),
        partitions: metrics.partitions.get(),
        leaders: metrics.leaders.get(),
        under_replicated_partitions: metrics.under_replicated_partitions.get(),
        damaged_partitions: metrics.damaged_partitions.get(),
        diverged_partitions: metrics.diverged_partitions.get(),
        disk_full: metrics.disk_full.get(),
        log_bytes: metrics.log_bytes.get(),
        requests: metrics.requests.get(),
        produced_records: metrics.produced_records.get(),
        produced_bytes: metrics.produced_bytes.get(),
        fetched_bytes: metrics.fetched_bytes.get(),
    }
}
