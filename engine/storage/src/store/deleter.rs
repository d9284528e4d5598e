//! Removes files that no checkpoint needs any more, at a pace that leaves the disk to producers.

use crate::env::StoreEnv;
use crate::fs::{flush_dir, if_present, remove_tree};
use crate::layout::LogName;
use crate::log::OpenLogs;
use crate::log::unlinked_file::UnlinkedFile;

pub(super) async fn work(env: &StoreEnv, logs: &OpenLogs) {
    let queue = &env.delete_queue;
    let has_work = || !queue.expiring.borrow().is_empty() || !queue.deleted.borrow().is_empty();
    loop {
        queue.added.until(has_work).await;
        let expiring = logs.find(&queue.expiring.take());
        if !expiring.is_empty() {
            for log in &expiring {
                log.retention.unlist_expired();
                log.writer.include_in_checkpoint();
            }
            env.checkpointer.commit().await;
            for log in &expiring {
                log.retention.remove_expired().await;
            }
        }
        for name in queue.deleted.take() {
            remove_log(env, &name).await;
        }
    }
}

async fn remove_log(env: &StoreEnv, name: &LogName) {
    let (disk, path) = (&*env.host.disk, env.layout().log(name));
    let list = async || {
        // Of a symbolic link, only the link is removed.
        if disk.is_symlink(&path).await? {
            return Ok(Some(Vec::new()));
        }
        if_present(disk.list(&path).await)
    };
    if let Some(entries) = env.io.retry("list", &path, list).await {
        for entry in entries.iter().filter(|entry| !entry.is_dir) {
            let file = path.join(&entry.name);
            let unlinked = UnlinkedFile::hold(env, &file, entry.len).await;
            env.remove_file(&file).await;
            if let Some(unlinked) = unlinked {
                unlinked.release(env).await;
            }
        }
        let remove = async || {
            remove_tree(disk, &path).await?;
            flush_dir(disk, &env.layout().logs()).await
        };
        env.io.retry("remove", &path, remove).await;
    }
    env.checkpointer.note_removed(name.id);
}
