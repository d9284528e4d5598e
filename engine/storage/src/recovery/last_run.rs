//! Reading the checkpoints of the last run, and deciding which of them counts for each log.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use futures::future::{join, join_all};
use skidway_host::{Disk, Host};

use super::list;
use super::workers::{JobFailed, Jobs};
use crate::checkpoint::{CHECKPOINT_FORMAT, Checkpoint};
use crate::layout::{Layout, LogId};
use crate::manifest::LogManifest;
use crate::mirror;
use crate::open_error::OpenError;

pub(super) struct LastRun {
    /// 0 if there was none.
    pub(super) number: u64,
    pub(super) base: Vec<LogManifest>,
    /// No log is in two of them, and none that is deleted is in any.
    pub(super) shards: BTreeMap<usize, Checkpoint>,
    /// The logs that any shard has deleted.
    pub(super) deleted: BTreeSet<LogId>,
    /// The shards that have a readable checkpoint of any run.
    pub(super) readable: BTreeSet<usize>,
    /// Whether none is missing, so that no log can have changed since the record that was found.
    pub(super) is_whole: bool,
}

impl LastRun {
    pub(super) async fn read(
        disk: &dyn Disk,
        layout: &Layout,
        jobs: &Jobs<'_>,
    ) -> Result<Self, OpenError> {
        let entries = list(disk, &layout.checkpoints()).await?;
        let read = async |path: PathBuf| {
            let [first, _] = mirror::copies(&path);
            let len = entries.iter().find(|it| first.ends_with(&it.name)).map_or(0, |it| it.len);
            let _memory = jobs.memory_for(len).await;
            let restore = async move |host: &Host| {
                let document = mirror::restore(&*host.disk, CHECKPOINT_FORMAT, &path).await?;
                Ok(document.and_then(|document| Checkpoint::decode(document).ok()))
            };
            jobs.run(restore).await
        };
        let numbers = BTreeSet::from_iter(entries.iter().filter_map(|it| shard_of(&it.name)));
        let shards = join_all(numbers.iter().map(|&shard| read(layout.shard_checkpoint(shard))));
        let (base, shards) = join(read(layout.base_checkpoint()), shards).await;
        let explain = |failed| jobs.explain(failed);
        let shards = Result::<Vec<_>, JobFailed>::from_iter(shards).map_err(explain)?;
        let shards = numbers.into_iter().zip(shards).filter_map(|(shard, it)| Some((shard, it?)));
        Ok(Self::new(base.map_err(explain)?, shards.collect()))
    }

    /// Treats these logs as if a checkpoint listed them as deleted.
    pub(super) fn delete(&mut self, logs: impl Iterator<Item = LogId>) {
        self.deleted.extend(logs);
        for checkpoint in self.shards.values_mut() {
            checkpoint.logs.retain(|log| !self.deleted.contains(&log.manifest.name.id));
        }
    }

    fn new(base: Option<Checkpoint>, mut shards: BTreeMap<usize, Checkpoint>) -> Self {
        let readable: BTreeSet<_> = shards.keys().copied().collect();
        let all = base.iter().chain(shards.values());
        let number = all.map(|found| found.header.run).max().unwrap_or(0);
        shards.retain(|_, found| number > 0 && found.header.run == number);
        let base = base.filter(|base| base.header.run == number);
        let has_all =
            |base: &Checkpoint| (0..base.header.shards).all(|shard| readable.contains(&shard));
        let deleted = shards.values().flat_map(|it| it.header.deleted.iter().copied()).collect();
        keep_latest_records(&mut shards, &deleted);
        Self {
            is_whole: base.as_ref().map_or(number == 0, has_all),
            base: base.into_iter().flat_map(|base| base.logs).map(|log| log.manifest).collect(),
            number,
            shards,
            deleted,
            readable,
        }
    }
}

/// Leaves each log only to the last shard that has recorded it.
fn keep_latest_records(shards: &mut BTreeMap<usize, Checkpoint>, deleted: &BTreeSet<LogId>) {
    let mut owners = BTreeMap::new();
    for (&shard, checkpoint) in &*shards {
        for log in checkpoint.logs.iter().filter(|log| !deleted.contains(&log.manifest.name.id)) {
            let owner = owners.entry(log.manifest.name.id).or_insert((log.moves, shard));
            *owner = (log.moves, shard).max(*owner);
        }
    }
    for (&shard, checkpoint) in shards {
        checkpoint
            .logs
            .retain(|log| owners.get(&log.manifest.name.id) == Some(&(log.moves, shard)));
    }
}

/// The shard whose checkpoint has this file name.
pub(super) fn shard_of(name: &str) -> Option<usize> {
    name.split_once('.')?.0.parse().ok()
}
