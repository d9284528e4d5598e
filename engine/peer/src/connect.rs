//! From a peer's `host:port` to a socket, on any thread's host.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use skidway_dial::{Connector, Dial, Lookup, NameCache, Unconfirmed};
use skidway_host::{Host, Instant, IoFuture, Socket};

/// After this a dial fails, so that its caller can report it. The next dial awaits the same lookup.
const LOOKUP_LIMIT: Duration = Duration::from_secs(10);

struct HostConnector<'a>(&'a Host);

impl Connector for HostConnector<'_> {
    type Socket = Box<dyn Socket>;
    type Attempt = IoFuture<Self::Socket>;

    fn look_up(&mut self, lookup: Lookup) {
        let mut found = self.0.network.look_up(lookup.name());
        match (&mut found).now_or_never() {
            Some(found) => lookup.finish(found),
            None => self.0.spawn(found.map(|found| lookup.finish(found))),
        }
    }

    fn connect(&mut self, address: SocketAddr) -> Self::Attempt {
        self.0.network.connect(&address.to_string())
    }
}

fn since_origin(host: &Host) -> Duration {
    host.now() - Instant::default()
}

/// Gives each of the name's addresses at least `limit` to accept. The lookup does not count.
pub async fn connect(
    host: &Host,
    names: &NameCache,
    address: &str,
    limit: Duration,
) -> io::Result<(Box<dyn Socket>, Unconfirmed)> {
    let connector = &mut HostConnector(host);
    let mut dial = Dial::start(connector, names, address, since_origin(host), LOOKUP_LIMIT);
    let mut timer = None;
    poll_fn(|cx| {
        loop {
            let now = since_origin(host);
            if let Poll::Ready(outcome) = dial.poll(cx, connector, now) {
                return Poll::Ready(outcome);
            }
            let deadline = dial.last_attempt().map(|started| started + limit);
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            let next = deadline.into_iter().chain(dial.wake_at(now)).min();
            let next = next.map_or(Instant::NEVER, |next| Instant::default() + next);
            if timer.insert(host.clock.sleep_until(next)).poll_unpin(cx).is_pending() {
                return Poll::Pending;
            }
        }
    })
    .await
}

/// Looks up a new peer's name now, so that a failover does not wait for the resolver later.
pub fn prefetch(host: &Host, names: &NameCache, address: &str) {
    if let Some(lookup) = names.prefetch(address, since_origin(host)) {
        HostConnector(host).look_up(lookup);
    }
}
