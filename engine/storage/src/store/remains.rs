//! Gives a removed file's blocks back a little at a time.
//!
//! Freeing a whole segment at once can stop the device for a second, above all on a file system that
//! discards as it frees, and every flush waits behind that.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::{File, OpenMode};

use crate::Store;

/// How long one step may hold up the device, and how long it is then left alone.
const STEP_TIME: Duration = Duration::from_micros(500);
const REST: Duration = Duration::from_millis(1);

/// A file that is kept open while its name is removed. Dropping it frees all that is left of it.
pub(crate) struct Remains {
    file: Rc<dyn File>,
    size: u64,
}

impl Remains {
    /// Holds on to the file at `path`, unless it is small or somebody has linked a backup to it.
    pub(crate) async fn hold(store: &Store, path: &Path, size: u64) -> Option<Self> {
        if size <= store.config.removal_step_bytes {
            return None;
        }
        let file = store.host.disk.open(path, OpenMode::Existing).await.ok()?;
        let is_shared = file.has_several_names().await.ok()?;
        (!is_shared).then_some(Self { file, size })
    }

    /// Frees it, at least twice as fast as the store is written. A full disk gets it all at once.
    pub(crate) async fn release(mut self, store: &Store) {
        let least = store.config.removal_step_bytes;
        let (mut step, mut appended) = (least, store.counters().appended_bytes);
        while self.size > 0 && !store.io.is_full() {
            let before = std::mem::replace(&mut appended, store.counters().appended_bytes);
            self.size = self.size.saturating_sub(step.max(2 * (appended - before)));
            self.size -= self.size % least;
            let began = store.host.now();
            if self.file.set_size(self.size).await.is_err() {
                return;
            }
            step = match store.host.now() - began {
                took if took < STEP_TIME / 2 => 2 * step,
                took if took > STEP_TIME => least.max(step / 2),
                _ => step,
            };
            store.host.sleep(REST).await;
        }
    }
}
