//! Frees a removed file's blocks a little at a time.
//!
//! Freeing a whole segment at once can stop the device for a second, above all on a file system
//! that discards as it frees, and every flush waits behind that. But shortening a file destroys it
//! for all its users, so that is done only while the host can show that it has no other.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::{File, OpenMode};

use crate::env::StoreEnv;
use crate::fs::{flush_dir, if_present, remove_tree};

/// How long one step may block the device, and the pause after it.
const STEP_TIME: Duration = Duration::from_micros(500);
const PAUSE: Duration = Duration::from_millis(1);
/// How often to check whether the store's own handles have closed. The pause doubles each time.
const CHECKS: u32 = 6;

/// A file that is kept open while its name is removed. Dropping it destroys nothing that is in use.
pub(crate) struct UnlinkedFile {
    file: Rc<dyn File>,
    size: u64,
}

impl UnlinkedFile {
    /// Holds on to the file at `path`, unless it is small.
    pub(crate) async fn hold(env: &StoreEnv, path: &Path, size: u64) -> Option<Self> {
        if size <= env.config.removal_step_bytes {
            return None;
        }
        let file = env.host.disk.open(path, OpenMode::Existing).await.ok()?;
        Some(Self { file, size })
    }

    async fn has_no_other_user(&self, env: &StoreEnv) -> bool {
        for check in 0..CHECKS {
            env.host.sleep(PAUSE * (1 << check)).await;
            if self.file.is_unreachable().await.unwrap_or(false) {
                return true;
            }
        }
        false
    }

    /// Frees it, at least twice as fast as the store is written. On a full disk, it frees all at
    /// once.
    pub(crate) async fn release(mut self, env: &StoreEnv) {
        let least = env.config.removal_step_bytes;
        let (mut step, mut appended) = (least, env.appended_bytes());
        while self.size > 0 && !env.io.is_full() && self.has_no_other_user(env).await {
            let before = std::mem::replace(&mut appended, env.appended_bytes());
            self.size = self.size.saturating_sub(step.max(2 * (appended - before)));
            self.size -= self.size % least;
            let began = env.host.now();
            if self.file.set_size(self.size).await.is_err() {
                return;
            }
            step = match env.host.now() - began {
                took if took < STEP_TIME / 2 => 2 * step,
                took if took > STEP_TIME => least.max(step / 2),
                _ => step,
            };
        }
    }
}

/// Removes the file at `path`, which has about this `size`, if it exists.
pub(crate) async fn remove_gradually(env: &StoreEnv, path: &Path, size: u64) {
    let unlinked = UnlinkedFile::hold(env, path, size).await;
    env.remove_file(path).await;
    if let Some(unlinked) = unlinked {
        unlinked.release(env).await;
    }
}

/// Durably removes a log's directory, if it exists.
pub(crate) async fn remove_directory(env: &StoreEnv, path: &Path) {
    let disk = &*env.host.disk;
    let list = async || {
        // Of a symbolic link, only the link is removed.
        if disk.is_symlink(path).await? {
            return Ok(Some(Vec::new()));
        }
        if_present(disk.list(path).await)
    };
    if let Some(entries) = env.io.retry("list", path, list).await {
        for entry in entries.iter().filter(|entry| !entry.is_dir) {
            remove_gradually(env, &path.join(&entry.name), entry.len).await;
        }
        let remove = async || {
            remove_tree(disk, path).await?;
            flush_dir(disk, &env.layout().logs()).await
        };
        env.io.retry("remove", path, remove).await;
    }
}
