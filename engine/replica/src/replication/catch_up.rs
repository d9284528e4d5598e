//! Sending a follower what is no longer in memory, without holding up partitions that are.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::{Rc, Weak};

use skidway_host::{Budget, Signal};
use skidway_peer::{ConnectionError, PeerConnection};
use skidway_shard::ShardEnv;
use skidway_storage::ReadError;

use super::move_throttle::move_rate;
use super::sender::ReplicationSender;
use super::stream::{FollowerStream, Throttles};
use crate::rules::{FULL_PAYLOAD, ReplicationRequest};

/// The size of a read under a throttle, to keep the rate even and let a change of it show sooner.
/// It is also what a queue may read while the node's budget for replication is spent.
const SMALL_READ: usize = FULL_PAYLOAD / 16;

/// Streams that take turns at one read each.
#[derive(Default)]
pub(super) struct CatchUpQueue {
    waiting: RefCell<VecDeque<Weak<FollowerStream>>>,
    /// The follower's throttle has yet to let us go on.
    held: Cell<bool>,
    changed: Signal,
}

impl CatchUpQueue {
    pub(super) fn add(&self, stream: &Rc<FollowerStream>) {
        self.waiting.borrow_mut().push_back(Rc::downgrade(stream));
        self.changed.raise();
    }

    pub(super) fn resume(&self) {
        self.held.set(false);
        self.changed.raise();
    }

    pub(super) fn clear(&self) {
        self.waiting.take();
        self.held.set(false);
    }

    pub(super) async fn run(
        &self,
        env: &ShardEnv,
        memory: &Budget,
        sender: &ReplicationSender,
        connection: &PeerConnection,
        paced: bool,
    ) -> Result<Infallible, ConnectionError> {
        loop {
            let may_go = || !self.held.get() && !self.waiting.borrow().is_empty();
            self.changed.until(may_go).await;
            let next = self.waiting.borrow_mut().pop_front().unwrap_or_default();
            let most = if memory.available() < FULL_PAYLOAD { SMALL_READ } else { FULL_PAYLOAD };
            let reading = memory.charge(most);
            let Some((size, throttles)) = self.send(env, connection, &next, paced, most).await
            else {
                continue;
            };
            let sending = memory.charge(size);
            drop(reading);
            sender.work.raise();
            connection.drained().await;
            drop(sending);
            if paced {
                let (now, settings) = (env.host.now(), &env.view().settings);
                let mut due = env.node.catch_up.spend(now, size, settings.catch_up_rate);
                if throttles.leader {
                    let rate = settings.leader_throttled_rate;
                    due = due.max(env.node.leader_throttle.spend(now, size, rate));
                }
                env.host.clock.sleep_until(due).await;
            }
        }
    }

    /// Reads and queues a stream's next batches. Says how many bytes, and under which throttles.
    async fn send(
        &self,
        env: &ShardEnv,
        connection: &PeerConnection,
        stream: &Weak<FollowerStream>,
        paced: bool,
        most: usize,
    ) -> Option<(usize, Throttles)> {
        // The stream isn't held across the read, so that it ends when its leadership does.
        let (partition, cursor, round) = stream.upgrade()?.catch_up_position()?;
        let throttles =
            if paced { stream.upgrade()?.throttles(env, &partition) } else { Throttles::default() };
        let mut step = if throttles == Throttles::default() { most } else { SMALL_READ };
        let log = &partition.log;
        let lag = log.end() - cursor.next;
        if let Some(stream) = stream.upgrade().filter(|_| paced)
            && let Some(rate) = move_rate(env, &partition, stream.follower())
        {
            if let Some(pause) = stream.move_throttle.pause(lag, rate, env.host.now()) {
                stream.pause_catching_up(env, pause);
                return None;
            }
            step = step.min(usize::try_from(rate / 10).unwrap_or(step).max(SMALL_READ));
        }
        let read = log.read(cursor.next, log.end(), step, true).await;
        let stream = stream.upgrade()?;
        stream.catch_up_position().filter(|&(_, now, then)| (now, then) == (cursor, round))?;
        match read {
            Ok(read) if !stream.missed_tombstones(log, cursor) => {
                let request = stream.push(&partition, cursor, Some(&read), throttles.follower);
                self.held.set(throttles.follower);
                stream.move_throttle.on_sent(lag, read.end - cursor.next, read.size);
                env.metrics().replicated_out_bytes.add(read.size);
                connection.queue(&ReplicationRequest::encode_all(&[request]), read.slices);
                return Some((read.size, throttles));
            }
            Ok(_) | Err(ReadError::OutOfRange) => stream.restart(),
            Err(ReadError::Damaged(_) | ReadError::Deleted) => stream.back_off(),
        }
        None
    }
}
