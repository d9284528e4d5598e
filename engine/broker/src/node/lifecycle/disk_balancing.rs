//! Running the [`DiskBalancer`]: measuring the disks and the replicas, and starting its moves.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use skidway_host::{Instant, Space};
use skidway_metadata::FormatVersion;
use skidway_records::{Offset, PartitionId};
use skidway_replica::ShardReplicas;
use skidway_settings::Settings;
use skidway_storage::{DataDir, DataDirs};

use super::BrokerLifecycle;
use super::disk_balancer::{DiskBalancer, DiskLoad, Limits, ReplicaLoad};
use super::log_dirs::LogDirAssignment;

/// A disk that hangs is left out of the round.
const DISK_TIMEOUT: Duration = Duration::from_secs(5);

/// Where each replica ended at one instant.
#[derive(Default)]
struct LogEnds {
    at: Instant,
    by_replica: BTreeMap<PartitionId, Offset>,
}

impl BrokerLifecycle {
    pub(super) async fn balance_disks(self: Rc<Self>, dirs: Arc<DataDirs>) {
        let (mut balancer, mut ends) = (DiskBalancer::default(), LogEnds::default());
        let mut was_quiet = true;
        loop {
            let settings = || self.control().image().settings(&self.settings);
            self.host.sleep(settings().balancer_interval).await;
            let (settings, image) = (settings(), self.control().image());
            let is_on = settings.balancer_enabled && image.format() >= FormatVersion::V2;
            self.cancel_needless_moves(&dirs, &settings, is_on);
            // The files of the last move may take a while to go, so one round passes in between.
            let is_quiet = self.directory_moves.are_over();
            if !std::mem::replace(&mut was_quiet, is_quiet) || !is_quiet {
                continue;
            }
            let disks = if is_on { self.measure_disks(&dirs, &settings).await } else { Vec::new() };
            let mut replicas = Vec::new();
            if DiskBalancer::needs_replicas(Limits::new(&settings), &disks) {
                replicas = self.measure_replicas(&settings, &mut ends).await;
            } else {
                ends = LogEnds::default();
            }
            let (this, limits) = (Rc::clone(&self), Limits::new(&settings));
            let decide = move |log_dirs: &mut LogDirAssignment| {
                for replica in &mut replicas {
                    replica.may_move &= log_dirs.of(replica.id) == Some(replica.directory)
                        && !log_dirs.is_pinned(replica.id);
                }
                let moves = balancer.decide(this.host.now(), limits, &disks, &replicas);
                moves.iter().for_each(|&(id, to)| this.directory_moves.add(id, to, true));
                log_dirs.set_filling(balancer.filling());
                this.node.metrics.filling_directories.set(balancer.filling().len() as u64);
                (balancer, moves.is_empty())
            };
            (balancer, was_quiet) = self.with_log_dirs(decide).await;
        }
    }

    /// Gives up the balancer's own moves if it is switched off, or their directory is cordoned.
    fn cancel_needless_moves(
        self: &Rc<Self>,
        dirs: &Arc<DataDirs>,
        settings: &Settings,
        is_on: bool,
    ) {
        for order in self.directory_moves.all().into_iter().filter(|it| it.is_automatic) {
            if !is_on || settings.cordoned_dirs.contains(dirs.opened()[order.to].path()) {
                self.directory_moves.cancel(order.partition);
            }
        }
        self.start_directory_moves(dirs);
    }

    async fn measure_disks(&self, dirs: &DataDirs, settings: &Settings) -> Vec<DiskLoad> {
        let measured = join_all(dirs.opened().iter().map(|dir| self.measure_disk(dir))).await;
        let mut disks = BTreeMap::new();
        for (index, measured) in measured.into_iter().enumerate() {
            if let Some((file_system, space)) = measured {
                let new = DiskLoad { directories: Vec::new(), target: None, space };
                let disk = disks.entry(file_system).or_insert(new);
                disk.directories.push(index);
                if !settings.cordoned_dirs.contains(dirs.opened()[index].path()) {
                    disk.target.get_or_insert(index);
                }
            }
        }
        disks.into_values().collect()
    }

    /// The id and the size of its file system, if it works and states them.
    async fn measure_disk(&self, dir: &DataDir) -> Option<(u64, Space)> {
        let (disk, path) = (&self.host.disk, (!dir.has_failed()).then(|| dir.path())?);
        let measure =
            async { Some((disk.file_system_id(path).await.ok()??, disk.space(path).await.ok()??)) };
        self.host.within(DISK_TIMEOUT, measure).await?
    }

    /// Traffic is the records since the `earlier` measurement, at the log's mean size for one.
    async fn measure_replicas(
        &self,
        settings: &Settings,
        earlier: &mut LogEnds,
    ) -> Vec<ReplicaLoad> {
        let sizes = self.mail.call(0, async |it: Rc<ShardReplicas>| it.replica_sizes().await).await;
        let by_replica = sizes.iter().map(|it| (it.partition, it.end)).collect();
        let earlier = std::mem::replace(earlier, LogEnds { at: self.host.now(), by_replica });
        let seconds = (self.host.now() - earlier.at).as_secs_f64();
        let rate = settings.directory_move_rate.min(settings.balancer_rate);
        let loads = sizes.into_iter().map(|size| {
            let records = earlier.by_replica.get(&size.partition).map_or(0, |&end| size.end - end);
            let share = records.max(0) as f64 / (size.end - size.start).max(1) as f64;
            let traffic = (share * size.bytes as f64 / seconds) as u64;
            // A coordinator would fail over, and the copy of a replica this busy would never end.
            let may_move = !size.is_internal && traffic <= rate / 2;
            let (id, directory, bytes) = (size.partition, size.directory, size.bytes);
            ReplicaLoad { id, directory, bytes, traffic, may_move }
        });
        loads.collect()
    }
}
