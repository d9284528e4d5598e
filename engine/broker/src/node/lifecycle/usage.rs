//! Reports the broker's usage to the cluster's balancer. The rules are in `usage_meter`.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use skidway_metadata::{DiskUsage, FormatVersion, Request, Sender};
use skidway_records::PartitionId;
use skidway_replica::take_activity;
use skidway_settings::Settings;
use skidway_storage::DataDirs;

use super::BrokerLifecycle;
use super::usage_meter::UsageMeter;

const TIMEOUT: Duration = Duration::from_secs(2);
/// Replicas taken in between two turns for other tasks.
const STRIDE: usize = 1024;

impl BrokerLifecycle {
    pub(super) async fn report_usage(self: Rc<Self>, dirs: Arc<DataDirs>) {
        let control = self.control();
        // A node on its own has nobody to be balanced with.
        if control.bound_address().is_none() {
            return;
        }
        self.joined().await;
        let (mut meter, mut measured) = (UsageMeter::default(), self.host.now());
        loop {
            let before = control.image();
            let settings = before.settings(&self.settings);
            let is_changed = || control.image().broker_configs_changed_since(&before);
            self.host.within(settings.balancer_interval, control.changed().until(is_changed)).await;
            let image = control.image();
            if self.host.now() - measured < settings.balancer_interval {
                continue;
            }
            let elapsed = self.host.now() - std::mem::replace(&mut measured, self.host.now());
            if !settings.balancer_enabled
                || image.format() < FormatVersion::V2
                || image.brokers().nth(1).is_none()
            {
                meter = UsageMeter::default();
                continue;
            }
            let mut pinned = BTreeSet::new();
            if dirs.opened().len() > 1 {
                pinned = self.with_log_dirs(|it| it.pinned()).await;
            }
            let shards = (0..self.node.shards.len()).map(|it| self.mail.call(it, take_activity));
            let is_movable = |id: PartitionId| {
                let found = image.topic(id.topic).zip(image.partition(id));
                found.is_some_and(|(topic, it)| topic.allows_balancing(it, &settings))
                    && !pinned.contains(&id)
            };
            let mut round = meter.begin(elapsed, settings.balancer_interval);
            for stride in join_all(shards).await.iter().flat_map(|it| it.chunks(STRIDE)) {
                stride.iter().for_each(|replica| round.add(replica, is_movable(replica.id)));
                self.host.system.yield_now().await;
            }
            let mut usage = round.finish();
            // Without a report the balancer waits, which is right while a disk does not answer.
            let disk = self.host.within(TIMEOUT, self.disk_usage(&dirs, &settings)).await;
            if let (Some(Ok(disk)), Some(epoch)) = (disk, control.broker_epoch()) {
                usage.disk = disk;
                let request = Request::ReportUsage(Sender { node: settings.node_id, epoch }, usage);
                drop(control.ask(&request, self.host.now() + TIMEOUT).await);
            }
        }
    }

    async fn disk_usage(
        &self,
        dirs: &DataDirs,
        settings: &Settings,
    ) -> std::io::Result<Option<DiskUsage>> {
        let (mut capacity, mut used, mut room) = (0, 0, None::<u64>);
        for (index, dir) in dirs.opened().iter().enumerate().filter(|(_, it)| !it.has_failed()) {
            let Some(space) = self.host.disk.space(dir.path()).await? else {
                return Ok(None);
            };
            capacity += space.total;
            used += space.total.saturating_sub(space.available);
            let is_full = self.node.without_room() >> index & 1 == 1;
            if !is_full && !settings.cordoned_dirs.contains(dir.path()) {
                room = Some(room.map_or(space.available, |it| it.min(space.available)));
            }
        }
        Ok((capacity > 0).then_some(DiskUsage { capacity, used, room: room.unwrap_or(0) }))
    }
}
