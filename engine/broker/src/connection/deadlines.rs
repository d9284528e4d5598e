//! What a connection does when time passes: it ends, or its timer is set.

use std::task::Context;

use skidway_host::Instant;

use super::closed::Closed;
use super::slow_clients::{CHECK_INTERVAL, ClientWait};
use super::{Blocked, Connection};
use crate::api::PendingProduce;
use crate::client::login::LoginStage;

impl Connection {
    /// Enforces the deadlines that have passed, and sets the timer for the next.
    pub(super) fn check_deadlines(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        blocked: &Blocked,
    ) -> Result<(), Closed> {
        let mut next = self.produces.front().map_or(Instant::NEVER, PendingProduce::deadline);
        let login = self.client.login.borrow();
        match (login.login_deadline(), &login.stage) {
            (deadline, _) if now < deadline => next = next.min(deadline),
            (_, LoginStage::UserDeleted) => return Err(Closed::UserDeleted),
            _ => return Err(Closed::SlowLogin),
        }
        drop(login);
        // As in Kafka, this also ends a long poll, whose client may have left without our noticing.
        if let Some(limit) = self.shard.env.settings.connections_max_idle {
            if now >= self.active_at + limit {
                return Err(Closed::Idle);
            }
            next = next.min(self.active_at + limit);
        }
        if let Some(until) = self.client.end_turn(&self.shard.quotas, now) {
            // Its quota may be lifted meanwhile.
            let until = until.min(now + CHECK_INTERVAL);
            self.client.count_muted(&self.shard.active_clients, now, until);
            next = next.min(until);
        }
        if self.check_memory(now, blocked)? {
            next = next.min(now + CHECK_INTERVAL);
        }
        self.timer.wake_by(cx, &self.shard.env.host, now, next);
        Ok(())
    }

    /// Closes it if it holds scarce memory for too long, or says whether it holds or awaits any and
    /// must look again.
    fn check_memory(&mut self, now: Instant, blocked: &Blocked) -> Result<bool, Closed> {
        let memory = &self.shard.request_memory;
        let waits_for_disk = self.admission.is_some() || !self.produces.is_empty();
        let (request, may_await_memory) = match blocked {
            Blocked::OnBytes(_) => (self.request_buffer.awaits_client(now), false),
            Blocked::OnWork => {
                (self.request_buffer.pause(memory, waits_for_disk, now), !waits_for_disk)
            }
        };
        let since = self.active_at;
        let long_poll =
            self.client_holds_memory.then_some(ClientWait { since, moved_at: now, sent: 0 });
        let reply = self.response_queue.awaits_client(since, now).or(long_poll);
        if request.is_some_and(|hold| hold.blocks_requests(now, memory))
            || reply.is_some_and(|hold| hold.blocks_replies(now, &self.shard.env.reply_memory))
        {
            return Err(Closed::SlowClient);
        }
        Ok(request.is_some() || reply.is_some() || may_await_memory)
    }
}
