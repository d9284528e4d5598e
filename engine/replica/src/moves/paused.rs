//! The work that a shard holds back while replicas move.

use std::cell::RefCell;

use futures::channel::oneshot;
use rustc_hash::FxHashMap;
use skidway_host::Signal;
use skidway_records::PartitionId;

#[derive(Default)]
pub(super) struct PausedPartitions {
    by_id: RefCell<FxHashMap<PartitionId, Pause>>,
    resumed: Signal,
}

#[derive(Default)]
struct Pause {
    /// The end of one move and the start of the next may come from different shards, in any order.
    moves: usize,
    held: Vec<Box<dyn FnOnce()>>,
}

impl PausedPartitions {
    #[inline]
    pub(super) fn contains(&self, id: PartitionId) -> bool {
        let by_id = self.by_id.borrow();
        !by_id.is_empty() && by_id.contains_key(&id)
    }

    pub(super) fn pause(&self, id: PartitionId) {
        self.by_id.borrow_mut().entry(id).or_default().moves += 1;
    }

    /// Runs `job` when the partition resumes, or now if it is not paused.
    pub(super) fn hold<R: 'static>(
        &self,
        id: PartitionId,
        job: impl FnOnce() -> R + 'static,
    ) -> oneshot::Receiver<R> {
        let (sender, result) = oneshot::channel();
        let job = move || drop(sender.send(job()));
        if let Some(pause) = self.by_id.borrow_mut().get_mut(&id) {
            pause.held.push(Box::new(job));
            return result;
        }
        job();
        result
    }

    pub(super) fn resume(&self, id: PartitionId) {
        let mut by_id = self.by_id.borrow_mut();
        let pause = by_id.get_mut(&id).expect("every shard answered the pause");
        pause.moves -= 1;
        if pause.moves == 0 {
            let held = std::mem::take(&mut pause.held);
            by_id.remove(&id);
            drop(by_id);
            held.into_iter().for_each(|job| job());
            self.resumed.raise();
        }
    }

    pub(super) async fn until_empty(&self) {
        self.resumed.until(|| self.by_id.borrow().is_empty()).await;
    }
}
