//! Raising the data directory's generation, so that an older copy of it can be told from it.
//!
//! The generation goes to the disk first and to the metadata second. So the true directory is never
//! behind the metadata, and any copy from before the last raise is.

use std::rc::Rc;
use std::sync::Arc;

use skidway_host::Instant;
use skidway_metadata::{FormatVersion, Generation, Request};
use skidway_storage::DataDirs;

use super::BrokerLifecycle;

impl BrokerLifecycle {
    /// Raises the generation now, and from then on while the node stores anything. Call it once the
    /// controller has judged the generation that this run found, and before the shards store anything.
    pub(super) async fn begin_generations(self: &Rc<Self>, dirs: &Arc<DataDirs>) {
        // A node on its own has nobody to be compared with.
        if self.control().bound_address().is_some() {
            let found = Generation(dirs.main().generation());
            let first = self.raise_generation(dirs, found).await;
            self.host.spawn(Rc::clone(self).keep_raising_generation(Arc::clone(dirs), first));
        }
    }

    /// For a node that is no broker, and so does not register.
    pub(super) async fn keep_controller_generation(self: Rc<Self>, dirs: Arc<DataDirs>) {
        let control = self.control();
        let has_generations = || control.image().format() >= FormatVersion::V2;
        control.changed().until(has_generations).await;
        // This changes nothing for an old copy, which must catch up before it gets a new generation.
        self.record_generation(Generation(dirs.main().generation())).await;
        self.begin_generations(&dirs).await;
    }

    async fn keep_raising_generation(self: Rc<Self>, dirs: Arc<DataDirs>, mut latest: Generation) {
        let (control, pause) = (self.control(), self.settings.session_timeout);
        let (mut written, mut image, mut raised) = (0, control.image(), self.host.now());
        loop {
            self.host.sleep(pause).await;
            // The whole cluster then adds about one entry to the metadata in each pause.
            let interval = pause * control.image().brokers().count() as u32;
            let shards = self.node.shards.iter();
            let now_written = shards.map(|it| it.metrics.disk_written_bytes.get()).sum();
            if self.host.now() - raised >= interval
                && (now_written != written || control.image().changed_beyond_generations(&image))
            {
                (written, image, raised) = (now_written, control.image(), self.host.now());
                latest = self.raise_generation(&dirs, latest).await;
            }
        }
    }

    async fn raise_generation(&self, dirs: &DataDirs, latest: Generation) -> Generation {
        let control = self.control();
        let image = control.image();
        if image.format() < FormatVersion::V2 {
            return latest;
        }
        // The index puts it above one that a lost directory had reached but not recorded.
        let floor = latest.max(image.generation(self.settings.node_id));
        let next = Generation(control.index().max(floor.0.saturating_add(1)));
        dirs.save_generation(&self.host, next.0).await;
        control.reached_generation(next);
        self.record_generation(next).await;
        self.node.metrics.directory_generation.set(next.0);
        next
    }

    /// Completes once this node's metadata is as recent as the controller's answer.
    async fn record_generation(&self, generation: Generation) {
        let control = self.control();
        let request = Request::RecordGeneration(self.settings.node_id, generation);
        loop {
            if let Ok((_, index)) = control.ask(&request, Instant::NEVER).await {
                return control.changed().until(|| control.index() >= index).await;
            }
            self.host.sleep(self.settings.heartbeat_interval).await;
        }
    }
}
