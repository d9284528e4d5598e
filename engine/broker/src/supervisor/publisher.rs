//! Turning each new image of the metadata into what shards need of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use skidway_cluster::{Configs, Image, Topic};
use skidway_records::TopicId;
use skidway_settings::TopicConfig;

use super::placement::{Duty, Placement};
use crate::shard::View;

/// A step from one view to the next. Every shard gets every one, in order.
pub(crate) struct Update {
    pub(crate) view: View,
    pub(crate) changed: Vec<PlacedTopic>,
    pub(crate) deleted: Vec<TopicId>,
    /// How many partitions got another leader.
    pub(super) leader_changes: usize,
}

pub(crate) struct PlacedTopic {
    pub(crate) metadata: Arc<Topic>,
    /// The same allocation for as long as nothing in it changes.
    pub(crate) config: Arc<TopicConfig>,
    /// For each partition, the shard that has this node's replica.
    pub(crate) owners: Vec<Option<usize>>,
}

pub(super) struct Publisher {
    view: View,
    placement: Placement,
    configs: BTreeMap<TopicId, (Arc<Configs>, Arc<TopicConfig>)>,
}

impl Publisher {
    /// `view` has our registration and settings, and an empty image.
    pub(super) fn new(view: View, shards: usize) -> Self {
        Self {
            view,
            placement: Placement::new(shards),
            configs: BTreeMap::new(),
        }
    }

    pub(super) fn advance(&mut self, image: Image) -> Update {
        let earlier = std::mem::replace(&mut self.view.image, image.clone());
        let mut ids = image.topics_changed_since(&earlier);
        if image.broker_configs_changed_since(&earlier) {
            self.view.settings = Arc::new(image.settings(&self.view.settings));
            ids.extend(std::mem::take(&mut self.configs).into_keys());
            ids.sort();
            ids.dedup();
        }
        let (mut changed, mut deleted, mut leader_changes) = (Vec::new(), Vec::new(), 0);
        for id in ids {
            let Some(topic) = image.topic(id) else {
                self.placement.forget(id);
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
        let duties = topic.partitions.iter().map(|partition| {
            let rank = partition
                .replicas
                .iter()
                .position(|&id| id == settings.node_id)?;
            Some(if rank == 0 { Duty::Lead } else { Duty::Follow })
        });
        PlacedTopic {
            metadata: Arc::clone(topic),
            config,
            owners: self.placement.place(topic.id, duties),
        }
    }
}
