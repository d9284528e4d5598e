//! Removes files that no checkpoint needs any more, at a pace that leaves the disk to producers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use skidway_host::Signal;

use super::{UnlinkedFile, flush_dir, if_present};
use crate::discard::remove_tree;
use crate::layout::LogName;
use crate::{Log, Store};

#[derive(Default)]
pub(crate) struct FileDeleter {
    /// Logs with segments before their start.
    expiring: RefCell<Vec<Weak<Log>>>,
    /// Logs whose deletion is in a checkpoint.
    deleted: RefCell<VecDeque<LogName>>,
    added: Signal,
}

impl FileDeleter {
    pub(crate) fn add_expiring(&self, log: Weak<Log>) {
        self.expiring.borrow_mut().push(log);
        self.added.raise();
    }

    pub(super) fn add_deleted(&self, name: LogName) {
        self.deleted.borrow_mut().push_back(name);
        self.added.raise();
    }

    /// Removes files, for as long as the thread lives.
    pub(super) async fn work(&self, store: &Store) {
        let has_work = || !self.expiring.borrow().is_empty() || !self.deleted.borrow().is_empty();
        loop {
            self.added.until(has_work).await;
            let expiring = self.expiring.take();
            let logs: Vec<_> = expiring.iter().filter_map(Weak::upgrade).collect();
            if !logs.is_empty() {
                remove_segments(store, &logs).await;
            }
            for name in self.deleted.take() {
                remove_log(store, &name).await;
            }
        }
    }
}

async fn remove_segments(store: &Store, logs: &[Rc<Log>]) {
    logs.iter().for_each(|log| log.drop_expired());
    store.checkpointer.commit().await;
    for log in logs {
        while let Some(unlinked) = log.remove_one_expired().await {
            if let Some(unlinked) = unlinked {
                unlinked.release(store).await;
            }
        }
    }
}

async fn remove_log(store: &Store, name: &LogName) {
    let (disk, path) = (&*store.host.disk, store.layout().log(name));
    let list = async || {
        // What a link leads to stays.
        if disk.is_symlink(&path).await? {
            return Ok(Some(Vec::new()));
        }
        if_present(disk.list(&path).await)
    };
    if let Some(entries) = store.io.retry("list", &path, list).await {
        for entry in entries.iter().filter(|entry| !entry.is_dir) {
            let file = path.join(&entry.name);
            let unlinked = UnlinkedFile::hold(store, &file, entry.len).await;
            let remove = async || if_present(disk.remove_file(&file).await);
            store.io.retry("remove", &file, remove).await;
            if let Some(unlinked) = unlinked {
                unlinked.release(store).await;
            }
        }
        let remove = async || {
            remove_tree(disk, &path).await?;
            flush_dir(disk, &store.layout().logs()).await
        };
        store.io.retry("remove", &path, remove).await;
    }
    // The base checkpoint lists the logs of earlier runs until the next start.
    if name.id.run() == store.directory.run() {
        let mut header = store.checkpointer.header.borrow_mut();
        header.deleted.remove(&name.id);
    }
}
