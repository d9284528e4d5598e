//! Where appends wait for one of several disks, while the others go on.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use skidway_host::{Charge, Instant, Signal};
use skidway_shard::ShardEnv;
use skidway_storage::Store;

use super::INFLATED_PER_TURN;

/// How often it looks for jobs whose time is up, and at whether the node is fenced.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// A job's deadline came before its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedOut;

pub(super) struct WaitingJob {
    pub(super) run: Box<dyn FnOnce(Result<(), TimedOut>)>,
    pub(super) deadline: Instant,
    /// Its connection stops counting its bytes if the client leaves.
    pub(super) _charge: Charge,
}

/// Lets jobs through in the order of their coming, while its store has capacity.
#[derive(Default)]
pub(super) struct DirectoryQueue {
    waiting: RefCell<VecDeque<WaitingJob>>,
    arrived: Signal,
}

impl DirectoryQueue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.borrow().is_empty()
    }

    pub(super) fn push(&self, job: WaitingJob) {
        self.waiting.borrow_mut().push_back(job);
        self.arrived.raise();
    }

    pub(super) async fn run(&self, env: &ShardEnv, store: &Store) {
        let (host, mut check_at) = (&env.host, Instant::default());
        loop {
            self.arrived.until(|| !self.is_empty()).await;
            if host.now() >= check_at {
                self.expire(host.now());
                check_at = host.now() + CHECK_INTERVAL;
            }
            host.before(check_at, store.wait_for_capacity()).await;
            let (inflated, next) = (env.inflated_bytes(), || self.waiting.borrow_mut().pop_front());
            // A fenced node refuses them, which needs no disk.
            while (store.has_capacity() || env.contact.is_fenced())
                && env.inflated_bytes() - inflated <= INFLATED_PER_TURN
                && let Some(job) = next()
            {
                (job.run)(Ok(()));
            }
            host.system.yield_now().await;
        }
    }

    fn expire(&self, now: Instant) {
        let (late, waiting): (VecDeque<_>, _) =
            self.waiting.take().into_iter().partition(|job| job.deadline <= now);
        self.waiting.replace(waiting);
        late.into_iter().for_each(|job| (job.run)(Err(TimedOut)));
    }
}
