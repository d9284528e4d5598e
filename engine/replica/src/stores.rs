//! A shard's store in each data directory, and the watch that it keeps on their disks.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, select_all};
use skidway_host::Histogram;
use skidway_settings::Settings;
use skidway_shard::{ControllerClient, Resources, ShardEnv};
use skidway_storage::{Counters, DataDirs, Store, StoreConfig};

/// A disk that sits on one operation for this long is not making progress.
const STALL: Duration = Duration::from_secs(10);
/// A disk that the node can do without has failed once it has been seen stalled for this long.
const HANG: Duration = Duration::from_secs(5);

/// In the order of [`DataDirs::opened`], so the main directory's is the first.
pub struct Stores {
    all: Box<[Rc<Store>]>,
    /// It is added up round by round, so that a pause of the process doesn't count.
    seen_stalled: Box<[Cell<Duration>]>,
}

impl Stores {
    /// They share their limits with each other, and with the stores of all other shards.
    pub(super) fn start(env: &ShardEnv, directories: &DataDirs) -> Self {
        let (node, settings, opened) = (&env.node, &env.settings, directories.opened());
        let config = node.store_config.get_or_init(|| {
            let Resources { memory, open_files, store_config, .. } = node.resources;
            let config = StoreConfig {
                journal_bytes: settings.journal_bytes,
                checkpoint_interval: settings.checkpoint_interval,
                retention_check_interval: settings.retention_check_interval,
                compaction_interval: settings.compaction_interval,
                producer_expiry: settings.producer_id_expiration,
                // Half of the descriptors are left for connections.
                ..store_config(memory, open_files / 2)
            };
            config.shared(&node.memory.whole, opened.len())
        });
        let start = |(directory, opened)| {
            let config = StoreConfig { directory, ..config.clone() };
            Store::start_with_codecs(
                env.host.clone(),
                opened,
                env.index,
                config,
                Rc::clone(&env.codecs),
            )
        };
        Self {
            all: opened.iter().cloned().enumerate().map(start).collect(),
            seen_stalled: opened.iter().map(|_| Cell::default()).collect(),
        }
    }

    /// Passes on the settings that can change while the node runs.
    pub(super) fn follow(&self, settings: &Settings) {
        for store in &self.all {
            store.set_compaction_interval(settings.compaction_interval);
            store.set_producer_expiry(settings.producer_id_expiration);
        }
    }

    /// Tells the lifecycle thread when one fails.
    pub(super) fn report_failures(&self, env: &Rc<ShardEnv>) {
        for store in &self.all[1..] {
            let (store, shard) = (Rc::clone(store), Rc::clone(env));
            env.host.spawn(async move {
                store.failed().await;
                let tell = |it: &Rc<ControllerClient>| it.on_disk_failure();
                shard.mail.tell(shard.node.lifecycle_thread(), tell);
            });
        }
    }

    /// The store in the directory with this index.
    pub fn get(&self, directory: usize) -> &Rc<Store> {
        &self.all[directory]
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &Rc<Store>> {
        self.all.iter()
    }

    /// Whether any disk takes appends.
    #[inline]
    pub fn have_capacity(&self) -> bool {
        self.all.iter().any(|store| store.has_capacity())
    }

    pub(super) async fn wait_for_capacity(&self) {
        select_all(self.all.iter().map(|store| Box::pin(store.wait_for_capacity()))).await;
    }

    pub(super) fn main_makes_progress(&self) -> bool {
        self.all[0].stalled_for() < STALL
    }

    /// Gives up the other disks if they hang. Call it after every `interval`.
    pub(super) fn watch_for_hangs(&self, interval: Duration) {
        for (store, seen) in self.all.iter().zip(&self.seen_stalled).skip(1) {
            if store.stalled_for() < STALL {
                seen.set(Duration::ZERO)
            } else {
                seen.update(|sum| sum + interval)
            }
            if seen.get() >= HANG {
                store.fail("its disk does not answer");
            }
        }
    }

    /// A bit for each directory, which is clear if that works and has room. All others are set.
    pub(super) fn without_room(&self) -> u64 {
        let stores = self.all.iter().enumerate();
        let roomy = stores.filter(|(_, it)| !it.is_full() && !it.directory().has_failed());
        !roomy.fold(0, |bits, (index, _)| bits | 1 << index)
    }

    /// Whether one that works refuses appends.
    pub(super) fn is_any_full(&self) -> bool {
        self.all.iter().any(|it| it.is_full() && !it.directory().has_failed())
    }

    /// Adds one counter up.
    pub(super) fn sum(&self, counter: impl Fn(Counters) -> u64) -> u64 {
        self.all.iter().map(|it| counter(it.counters())).sum()
    }

    /// The time that the disks took for each kind of operation.
    pub fn disk_latencies(&self) -> [(&'static str, Histogram); 3] {
        let mut sums = self.all[0].disk_latencies();
        for store in &self.all[1..] {
            for ((_, sum), (_, times)) in sums.iter_mut().zip(store.disk_latencies()) {
                *sum += &times;
            }
        }
        sums
    }

    /// Flushes everything. Appends fail from here on.
    pub async fn close(&self) {
        join_all(self.all.iter().map(|store| store.close())).await;
    }
}
