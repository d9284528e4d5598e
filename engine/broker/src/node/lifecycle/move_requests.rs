//! Moves of replicas that are asked for from outside the node.

use std::future::poll_fn;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

use skidway_host::Notifier;
use skidway_records::PartitionId;
use skidway_replica::ShardReplicas;

use super::BrokerLifecycle;

/// Where any thread may ask for a replica to move to a shard.
pub(crate) struct MoveRequests {
    notifier: Arc<dyn Notifier>,
    asked: Mutex<Vec<(PartitionId, usize)>>,
}

impl MoveRequests {
    pub(crate) fn new(notifier: Arc<dyn Notifier>) -> Self {
        Self { notifier, asked: Mutex::default() }
    }

    pub(crate) fn ask(&self, partition: PartitionId, shard: usize) {
        self.asked().push((partition, shard));
        self.notifier.notify();
    }

    fn asked(&self) -> MutexGuard<'_, Vec<(PartitionId, usize)>> {
        self.asked.lock().expect("a panic ends the process")
    }
}

impl BrokerLifecycle {
    pub(super) async fn serve_move_requests(self: Rc<Self>) {
        let notifier = Arc::clone(&self.requests.moves.notifier).listen();
        loop {
            let asked = std::mem::take(&mut *self.requests.moves.asked());
            for (id, shard) in asked {
                let to = shard % self.node.shards.len();
                drop(self.mail.call(to, move |it: Rc<ShardReplicas>| it.move_replica(id, to)));
            }
            poll_fn(|cx| notifier.poll_notified(cx)).await;
        }
    }
}
