//! Removes files that no checkpoint needs any more, at a pace that leaves the disk to producers.

use crate::env::StoreEnv;
use crate::log::OpenLogs;
use crate::log::unlinked_file::remove_directory;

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
            remove_directory(env, &env.layout().log(&name)).await;
            env.checkpointer.note_removed(name.id);
        }
    }
}
