//! One attempt to connect to `host:port`.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::names::split;
use crate::{Lookup, NameCache, Unconfirmed};

/// How long to wait for a lookup before trying the name's cached addresses.
const RESOLUTION_DELAY: Duration = Duration::from_millis(50);
/// How long to wait for it if the cached addresses have all failed. The name may have new ones, but
/// more often its server is restarting, and the caller should be free to dial again.
const NEW_ADDRESS_DELAY: Duration = Duration::from_secs(1);
/// How long an address may be silent before the next is tried as well.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// A lookup may belong to another thread, which can't wake this one. So the cache is asked again,
/// soon at first, and then at this interval.
const MAX_RECHECK_INTERVAL: Duration = Duration::from_millis(20);

/// What a [`Dial`] needs from its runtime.
pub trait Connector {
    /// A connection.
    type Socket;
    /// A connection being made. Dropping it gives up.
    type Attempt: Future<Output = io::Result<Self::Socket>> + Unpin;

    /// Starts a lookup. It must not wait for other lookups, or delay them.
    fn look_up(&mut self, lookup: Lookup);

    /// Starts connecting.
    fn connect(&mut self, address: SocketAddr) -> Self::Attempt;
}

/// Call [`poll`](Self::poll) when woken, and at [`wake_at`](Self::wake_at). The limit on connecting
/// is the caller's, and counts from [`last_attempt`](Self::last_attempt).
pub struct Dial<A> {
    cache: NameCache,
    /// None for an IP address.
    name: Option<Arc<str>>,
    port: u16,
    started: Duration,
    lookup_limit: Duration,
    /// While a lookup may still add addresses: how many lookups had finished before it.
    awaited: Option<u64>,
    /// Every address that has been queued in `untried`.
    known: Vec<SocketAddr>,
    untried: VecDeque<SocketAddr>,
    attempts: Vec<(SocketAddr, A)>,
    last_attempt: Option<Duration>,
    next_attempt: Duration,
    failure: Option<io::Error>,
}

impl<S, A: Future<Output = io::Result<S>> + Unpin> Dial<A> {
    /// Begins to dial `host:port`. It fails if the host has no address after `lookup_limit`.
    pub fn start(
        connector: &mut impl Connector<Socket = S, Attempt = A>,
        cache: &NameCache,
        address: &str,
        now: Duration,
        lookup_limit: Duration,
    ) -> Self {
        let mut dial = Self {
            cache: cache.clone(),
            name: None,
            port: 0,
            started: now,
            lookup_limit,
            awaited: None,
            known: Vec::new(),
            untried: VecDeque::new(),
            attempts: Vec::new(),
            last_attempt: None,
            next_attempt: now,
            failure: None,
        };
        match (address.parse(), split(address)) {
            (Ok(literal), _) => dial.untried.push_back(literal),
            (_, Err(error)) => dial.failure = Some(error),
            (_, Ok((name, port))) => {
                dial.awaited = Some(cache.get(&name).finished);
                if let Some(lookup) = cache.refresh(&name, now) {
                    connector.look_up(lookup);
                }
                (dial.name, dial.port) = (Some(name), port);
            }
        }
        dial
    }

    /// The first connection that is accepted, or an error once every address has failed.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        connector: &mut impl Connector<Socket = S, Attempt = A>,
        now: Duration,
    ) -> Poll<io::Result<(S, Unconfirmed)>> {
        let expects_more = self.take_addresses(now);
        loop {
            if let Some((address, socket)) = self.poll_attempts(cx, now) {
                return Poll::Ready(Ok((socket, self.cache.promote(self.name.take(), address))));
            }
            let Some(address) = self.untried.pop_front_if(|_| now >= self.next_attempt) else {
                break;
            };
            self.attempts.push((address, connector.connect(address)));
            (self.last_attempt, self.next_attempt) = (Some(now), now + ATTEMPT_DELAY);
        }
        if expects_more || !self.attempts.is_empty() {
            return Poll::Pending;
        }
        Poll::Ready(Err(self.failure.take().unwrap_or_else(|| {
            let limit = self.lookup_limit;
            let message = format!("the name server has not answered in {limit:?}");
            io::Error::new(ErrorKind::TimedOut, message)
        })))
    }

    /// When to poll again even if nothing wakes the task.
    pub fn wake_at(&self, now: Duration) -> Option<Duration> {
        let pause = now.saturating_sub(self.started) / 4;
        let recheck = now + pause.clamp(Duration::from_millis(1), MAX_RECHECK_INTERVAL);
        let recheck = self.awaited.map(|_| recheck);
        let next = self.untried.front().map(|_| self.next_attempt);
        recheck.into_iter().chain(next).min()
    }

    /// When the last address was tried. None while there are more to try or to look up, so that
    /// neither a lookup nor silent addresses use up the time of the one that would answer.
    pub fn last_attempt(&self) -> Option<Duration> {
        self.last_attempt.filter(|_| self.untried.is_empty() && !self.attempts.is_empty())
    }

    /// Queues the cache's addresses. Returns whether to wait for more if they all fail.
    fn take_addresses(&mut self, now: Duration) -> bool {
        let (Some(name), Some(awaited)) = (&self.name, self.awaited) else {
            return false;
        };
        let entry = self.cache.get(name);
        let is_pending = entry.is_pending && entry.finished == awaited;
        if is_pending && entry.addresses.is_empty() {
            return now.saturating_sub(self.started) < self.lookup_limit;
        }
        if is_pending && now < entry.started + RESOLUTION_DELAY {
            return true;
        }
        if !is_pending {
            self.awaited = None;
        }
        if entry.addresses.is_empty() {
            self.failure = entry.failure.map(|(kind, text)| io::Error::new(kind, text));
        }
        for mut address in entry.addresses {
            address.set_port(self.port);
            if !self.known.contains(&address) {
                self.known.push(address);
                self.untried.push_back(address);
            }
        }
        is_pending && now < entry.started + NEW_ADDRESS_DELAY
    }

    fn poll_attempts(&mut self, cx: &mut Context<'_>, now: Duration) -> Option<(SocketAddr, S)> {
        let mut index = 0;
        while let Some((address, attempt)) = self.attempts.get_mut(index) {
            match Pin::new(attempt).poll(cx) {
                Poll::Ready(Ok(socket)) => return Some((*address, socket)),
                Poll::Ready(Err(error)) => {
                    drop(self.attempts.remove(index));
                    self.next_attempt = now;
                    // A refusal comes from the host itself, so it says more than "no route".
                    self.failure.take_if(|it| it.kind() != ErrorKind::ConnectionRefused);
                    self.failure.get_or_insert(error);
                }
                Poll::Pending => index += 1,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests;
