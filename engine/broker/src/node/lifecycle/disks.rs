//! Managing the data directories. The rules are in `log_dirs`.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::join_all;
use skidway_metadata::{Image, Request, Sender};
use skidway_records::PartitionId;
use skidway_replica::MetadataUpdate;
use skidway_storage::DataDirs;

use super::BrokerLifecycle;
use super::log_dirs::{LogDirAssignment, Unsaved};
use super::publisher::MetadataPublisher;
use crate::shard::Shard;

const ASK_TIMEOUT: Duration = Duration::from_secs(2);
/// Long enough for the metadata to show what came of a request.
const ASK_PAUSE: Duration = Duration::from_millis(250);
const RESIGNATIONS_AT_ONCE: usize = 10_000;

/// Reads or changes where the replicas are. What it gives is called once the roster has its changes.
pub(super) type LogDirsJob = Box<dyn FnOnce(&mut LogDirAssignment) -> Box<dyn FnOnce()>>;

/// The indexes of the directories that a shard has given up.
pub(super) fn failed(dirs: &DataDirs) -> Vec<usize> {
    let opened = dirs.opened();
    // The failure of the main one, which is the first, ends the process.
    Vec::from_iter((1..opened.len()).filter(|&index| opened[index].has_failed()))
}

impl BrokerLifecycle {
    /// Where the replicas that `image` gives this node are. All other logs are cleared away.
    pub(super) async fn assign_log_dirs(&self, dirs: &DataDirs, image: &Image) -> LogDirAssignment {
        let me = self.settings.node_id;
        let ids = dirs.opened().iter().map(|it| (it.id(), it.path()));
        let in_main = dirs.main().partitions();
        let log_dirs = LogDirAssignment::new(
            me,
            &Vec::from_iter(ids),
            in_main,
            dirs.replica_locations(),
            image,
        );
        if log_dirs.offline_replicas() > 0 {
            tracing::error!(
                "{} replicas are offline: a data directory that held them is not listed, is \
                 empty or cannot be read",
                log_dirs.offline_replicas()
            );
        }
        let mut strays = Vec::new();
        for (index, dir) in dirs.opened().iter().enumerate() {
            let is_stray = |&id: &PartitionId| log_dirs.of(id) != Some(index);
            for id in dir.partitions().into_iter().filter(is_stray) {
                // A copy that was replaced may have what an unclean election gave up, so it is kept.
                let is_needless = match image.partition(id) {
                    Some(partition) => !partition.replicas.contains(&me),
                    None => image.was_deleted(id.topic),
                };
                strays.push((index, id, is_needless));
            }
        }
        let clear = |shard: Rc<Shard>| async move {
            let stores = &shard.replicas.stores;
            let clear = |(index, id, is_needless)| async move {
                if is_needless {
                    stores.get(index).delete(id).await
                } else {
                    stores.get(index).set_aside(id).await
                }
            };
            join_all(strays.into_iter().map(clear)).await;
        };
        self.mail.call(0, clear).await;
        for (id, to) in log_dirs.unfinished_moves() {
            self.directory_moves.add(id, to, false);
        }
        log_dirs
    }

    /// The next update for the shards, once the list of replica locations has what it puts in which directory.
    pub(super) async fn place(
        &self,
        dirs: &DataDirs,
        publisher: &mut MetadataPublisher,
        image: Image,
        failed: &[usize],
    ) -> MetadataUpdate {
        let (opened, without_room) = (dirs.opened().len(), self.node.without_room());
        for index in 0..opened {
            publisher.log_dirs.set_full(index, without_room >> index & 1 == 1);
        }
        let offline = self.settings.data_dirs.len() - opened + failed.len();
        self.node.metrics.offline_directories.set(offline as u64);
        let update = publisher.advance(image, failed.into());
        self.save_roster(dirs, &mut publisher.log_dirs).await;
        update
    }

    async fn save_roster(&self, dirs: &DataDirs, log_dirs: &mut LogDirAssignment) {
        let (unsaved, all) = (log_dirs.take_unsaved(), || log_dirs.locations());
        match unsaved {
            Unsaved::All => dirs.save_replica_locations(&self.host, &all()).await,
            Unsaved::Changes(changes) if changes.is_empty() => {}
            Unsaved::Changes(changes) => {
                dirs.update_replica_locations(&self.host, &changes, all).await
            }
        }
    }

    /// Runs `job` between two updates of the shards, and completes once its changes are durable.
    pub(super) async fn with_log_dirs<R: 'static>(
        &self,
        job: impl FnOnce(&mut LogDirAssignment) -> R + 'static,
    ) -> R {
        let (sender, result) = oneshot::channel();
        self.log_dirs_jobs.borrow_mut().push(Box::new(move |log_dirs| {
            let result = job(log_dirs);
            Box::new(move || drop(sender.send(result)))
        }));
        if let Some(control) = self.controller.control.get() {
            control.changed().raise();
        }
        match result.await {
            Ok(result) => result,
            // The thread is ending.
            Err(oneshot::Canceled) => std::future::pending().await,
        }
    }

    /// Runs the jobs that wait, and later ones too until it `has_news` for the shards.
    pub(super) async fn run_log_dirs_jobs(
        self: &Rc<Self>,
        dirs: &Arc<DataDirs>,
        log_dirs: &mut LogDirAssignment,
        has_news: impl Fn() -> bool,
    ) {
        loop {
            let jobs = self.log_dirs_jobs.take().into_iter();
            let replies = Vec::from_iter(jobs.map(|job| job(log_dirs)));
            self.save_roster(dirs, log_dirs).await;
            self.start_directory_moves(dirs);
            replies.into_iter().for_each(|reply| reply());
            let has_work = || has_news() || !self.log_dirs_jobs.borrow().is_empty();
            self.control().changed().until(has_work).await;
            if has_news() {
                return;
            }
        }
    }

    /// Tells the controller of offline replicas, until the metadata shows that it has heard.
    pub(super) async fn resign_offline_replicas(self: Rc<Self>) {
        loop {
            let any = || !self.resignations.borrow().is_empty();
            self.controller.changed.until(any).await;
            let sender = Sender {
                node: self.settings.node_id,
                epoch: self.control().broker_epoch().expect("metadata has been published"),
            };
            let some = {
                let all = self.resignations.borrow();
                all[..all.len().min(RESIGNATIONS_AT_ONCE)].to_vec()
            };
            let (request, deadline) =
                (Request::Resign(sender, some), self.host.now() + ASK_TIMEOUT);
            drop(self.control().ask(&request, deadline).await);
            self.host.sleep(ASK_PAUSE).await;
        }
    }
}
