//! Gets a coordinator's records committed, and holds back the replies that depend on them.
//!
//! The rules have acted on a record before it gets here, so none may be skipped: the writer tries
//! until it succeeds or the leadership ends.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use skidway_protocol::ResponseError;
use skidway_records::{CheckedBatch, Offset, ValidBatch};
use skidway_replica::{Acks, Leadership, Partition, ShardReplicas};

use crate::Round;

/// How often to look whether a full disk has room, or replicas are back.
pub(super) const RETRY: Duration = Duration::from_millis(100);

pub struct PartitionWriter {
    pub(crate) partition: Rc<Partition>,
    pub(crate) leadership: Rc<Leadership>,
    committed: Cell<Round>,
    /// The round in flight has taken longer than a request may wait.
    is_stalled: Cell<bool>,
    waiting: RefCell<Vec<(Round, oneshot::Sender<()>)>>,
}

impl PartitionWriter {
    pub(super) fn new(partition: Rc<Partition>, leadership: Rc<Leadership>) -> Self {
        Self {
            partition,
            leadership,
            committed: Cell::default(),
            is_stalled: Cell::new(false),
            waiting: RefCell::default(),
        }
    }

    pub(crate) fn has_lost_leadership(&self) -> bool {
        self.leadership.has_ended()
    }

    /// Whether a record written now is likely to be committed soon.
    pub(super) fn can_commit(&self) -> bool {
        !self.is_stalled.get() && self.leadership.rules().has_min_isr()
    }

    /// Fails all who wait. Their records may yet be committed.
    pub(super) fn release_all(&self) {
        self.waiting.take();
    }

    /// Completes when `round` is committed, or when that is in doubt.
    pub(crate) async fn committed(&self, round: Round) -> Result<(), ResponseError> {
        if round > self.committed.get() && !self.is_stalled.get() {
            let (sender, receiver) = oneshot::channel();
            self.waiting.borrow_mut().push((round, sender));
            let _ = receiver.await;
        }
        if round <= self.committed.get() {
            Ok(())
        } else if self.has_lost_leadership() {
            Err(ResponseError::NotCoordinator)
        } else {
            Err(ResponseError::CoordinatorNotAvailable)
        }
    }

    /// Completes when the `batches` of `round` are committed, which may be never.
    pub(super) async fn write(
        &self,
        shard: &ShardReplicas,
        round: Round,
        batches: Vec<CheckedBatch>,
    ) {
        let mut commit = pin!(async {
            let mut end = Offset::default();
            for batch in batches {
                end = self.append(shard, ValidBatch::trusted(batch)).await;
            }
            self.replicated(shard, end).await;
        });
        let timeout = shard.env.settings.offsets_commit_timeout;
        if shard.env.host.within(timeout, &mut commit).await.is_none() {
            self.is_stalled.set(true);
            self.release_all();
            commit.await;
            self.is_stalled.set(false);
        }
        self.committed.set(round);
        // Dropping a sender wakes its receiver.
        self.waiting.borrow_mut().retain(|&(awaited, _)| awaited > round);
    }

    async fn append(&self, shard: &ShardReplicas, batch: ValidBatch) -> Offset {
        loop {
            shard.append_queue.admit(|| ()).await;
            match self.partition.append_internal(&self.leadership, &batch) {
                Ok(end) => return end,
                Err(_) => shard.env.host.sleep(RETRY).await,
            }
        }
    }

    /// Completes when the high watermark reaches `end` under this leadership, which may be never.
    pub(super) async fn replicated(&self, shard: &ShardReplicas, end: Offset) {
        while self.leadership.pending_ack(Acks::All, end).await.is_err() {
            shard.env.host.sleep(RETRY).await;
        }
    }
}
