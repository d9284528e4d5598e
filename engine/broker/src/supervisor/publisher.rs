//! Turning each new image of the metadata into what shards need of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use skidway_metadata::{Configs, Image, Topic};
use skidway_records::TopicId;
use skidway_settings::TopicConfig;

use super::homes::Homes;
use super::placement::{Duty, Placement};
use crate::shard::View;

/// A step from one view to the next. Every shard gets every one, in order.
pub(crate) struct Update {
    pub(crate) view: View,
    pub(crate) changed: Vec<PlacedTopic>,
    pub(crate) deleted: Vec<TopicId>,
    /// The data directories that have failed, by index.
    pub(crate) failed: Vec<usize>,
    /// How many partitions got another leader.
    pub(super) leader_changes: usize,
}

pub(crate) struct PlacedTopic {
    pub(crate) metadata: Arc<Topic>,
    /// The same allocation for as long as nothing in it changes.
    pub(crate) config: Arc<TopicConfig>,
    /// For each partition, where this node's replica is.
    pub(crate) sites: Vec<Option<Site>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub(crate) shard: usize,
    pub(crate) directory: usize,
}

pub(super) struct Publisher {
    view: View,
    placement: Placement,
    pub(super) homes: Homes,
    configs: BTreeMap<TopicId, (Arc<Configs>, Arc<TopicConfig>)>,
}

impl Publisher {
    /// `view` has our registration and settings, and an empty image.
    pub(super) fn new(view: View, shards: usize, homes: Homes) -> Self {
        Self {
            view,
            placement: Placement::new(shards),
            homes,
            configs: BTreeMap::new(),
        }
    }

    /// `failed` has the data directories that have failed, now or before.
    pub(super) fn advance(&mut self, image: Image, failed: Vec<usize>) -> Update {
        let earlier = std::mem::replace(&mut self.view.image, image.clone());
        let mut ids = image.topics_changed_since(&earlier);
        if image.broker_configs_changed_since(&earlier) {
            self.view.settings = Arc::new(image.settings(&self.view.settings));
            ids.extend(std::mem::take(&mut self.configs).into_keys());
            ids.sort();
            ids.dedup();
        }
        for &directory in &failed {
            let topics = self.homes.fail(directory);
            ids.retain(|id| !topics.contains(id));
            ids.extend(topics);
        }
        let (mut changed, mut deleted, mut leader_changes) = (Vec::new(), Vec::new(), 0);
        for id in ids {
            let Some(topic) = image.topic(id) else {
                self.placement.forget(id);
                self.homes.forget(id);
                self.configs.remove(&id);
                deleted.push(id);
                continue;
            };
            changed.push(self.place(topic));
            let before = earlier.topic(id).into_iter().flat_map(|it| &it.partitions);
            let pairs = before.zip(&topic.partitions);
            leader_changes += pairs
                .filter(|(a, b)| b.leader.is_some() && a.leader != b.leader)
                .count();
        }
        Update {
            view: self.view.clone(),
            changed,
            deleted,
            failed,
            leader_changes,
        }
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
        let house = |(id, partition): (_, &Arc<_>)| self.homes.place(id, partition);
        let directories: Vec<_> = topic.iter().map(house).collect();
        let duties = topic
            .partitions
            .iter()
            .zip(&directories)
            .map(|(partition, directory)| {
                directory.as_ref()?;
                let rank = partition
                    .replicas
                    .iter()
                    .position(|&id| id == settings.node_id)?;
                Some(if rank == 0 { Duty::Lead } else { Duty::Follow })
            });
        let shards = self.placement.place(topic.id, duties);
        let site = |(shard, directory): (Option<usize>, Option<usize>)| {
            let (shard, directory) = shard.zip(directory)?;
            Some(Site { shard, directory })
        };
        PlacedTopic {
            metadata: Arc::clone(topic),
            config,
            sites: shards.into_iter().zip(directories).map(site).collect(),
        }
    }
}
