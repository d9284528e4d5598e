//! Turning each new image of the metadata into what shards need of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use skidway_metadata::{Configs, Image, Topic};
use skidway_records::TopicId;
use skidway_replica::{MetadataUpdate, PlacedTopic, ReplicaPlacement};
use skidway_settings::TopicConfig;
use skidway_shard::MetadataView;

use super::log_dirs::LogDirAssignment;
use super::placement::{ReplicaRole, ShardAssignment};

pub(super) struct MetadataPublisher {
    view: MetadataView,
    placement: ShardAssignment,
    pub(super) log_dirs: LogDirAssignment,
    configs: BTreeMap<TopicId, (Arc<Configs>, Arc<TopicConfig>)>,
}

impl MetadataPublisher {
    /// `view` has our registration and settings, and an empty image.
    pub(super) fn new(view: MetadataView, shards: usize, log_dirs: LogDirAssignment) -> Self {
        Self { view, placement: ShardAssignment::new(shards), log_dirs, configs: BTreeMap::new() }
    }

    /// `failed` has the data directories that have failed, now or before.
    pub(super) fn advance(&mut self, image: Image, failed: Vec<usize>) -> MetadataUpdate {
        let earlier = std::mem::replace(&mut self.view.image, image.clone());
        let mut ids = image.topics_changed_since(&earlier);
        if image.broker_configs_changed_since(&earlier) {
            self.view.settings = Arc::new(image.settings(&self.view.settings));
            ids.extend(std::mem::take(&mut self.configs).into_keys());
            ids.sort();
            ids.dedup();
        }
        for &directory in &failed {
            let topics = self.log_dirs.fail(directory);
            ids.retain(|id| !topics.contains(id));
            ids.extend(topics);
        }
        let (mut changed, mut deleted, mut leader_changes) = (Vec::new(), Vec::new(), 0);
        for id in ids {
            let Some(topic) = image.topic(id) else {
                self.placement.forget(id);
                self.log_dirs.forget(id);
                self.configs.remove(&id);
                deleted.push(id);
                continue;
            };
            changed.push(self.place(topic));
            let before = earlier.topic(id).into_iter().flat_map(|it| &it.partitions);
            let pairs = before.zip(&topic.partitions);
            leader_changes +=
                pairs.filter(|(a, b)| b.leader.is_some() && a.leader != b.leader).count();
        }
        MetadataUpdate { view: self.view.clone(), changed, deleted, failed, leader_changes }
    }

    fn place(&mut self, topic: &Arc<Topic>) -> PlacedTopic {
        let settings = &self.view.settings;
        let known = self.configs.get(&topic.id);
        let config = match known.filter(|(overrides, _)| *overrides == topic.configs) {
            Some((_, config)) => Arc::clone(config),
            None => Arc::new(settings.topic(&*topic.configs)),
        };
        let entry = (Arc::clone(&topic.configs), Arc::clone(&config));
        self.configs.insert(topic.id, entry);
        let assign_directory = |(id, partition): (_, &Arc<_>)| self.log_dirs.place(id, partition);
        let directories: Vec<_> = topic.iter().map(assign_directory).collect();
        let roles = topic.partitions.iter().zip(&directories).map(|(partition, directory)| {
            directory.as_ref()?;
            let rank = partition.replicas.iter().position(|&id| id == settings.node_id)?;
            Some(if rank == 0 { ReplicaRole::Lead } else { ReplicaRole::Follow })
        });
        let shards = self.placement.place(topic.id, roles);
        let placement = |(shard, directory): (Option<usize>, Option<usize>)| {
            let (shard, directory) = shard.zip(directory)?;
            Some(ReplicaPlacement { shard, directory })
        };
        PlacedTopic {
            metadata: Arc::clone(topic),
            config,
            placements: shards.into_iter().zip(directories).map(placement).collect(),
        }
    }
}
