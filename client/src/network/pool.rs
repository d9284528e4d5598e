//! Which connections there are, and when to make another.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use skidway_protocol::{ApiRequest, ResponseError};

use super::{Link, handshake};
use crate::client::Client;
use crate::sync::lock;
use crate::time::Instant;
use crate::{Error, ErrorKind, Result};

/// When any broker will do, how long one is waited for before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(100);
/// A broker that has owed a reply for this long may be hung, so it is tried last.
const SUSPECT_AFTER: Duration = Duration::from_millis(400);
/// How many of a large cluster's brokers are tried before the bootstrap list.
const MAX_CANDIDATES: usize = 5;

/// Names a connection. Bootstrap addresses have negative node ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Route {
    pub(crate) node: i32,
    pub(crate) lane: Lane,
}

/// A broker answers a connection in order, so requests that it holds get one of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Lane {
    General,
    /// For requests that wait for other clients.
    Waiting,
    /// For records, on the shard that owns them if that is known.
    Data(Option<u16>),
}

impl Route {
    pub(crate) fn general(node: i32) -> Self {
        let lane = Lane::General;
        Self { node, lane }
    }
}

pub(crate) struct Pool {
    addresses: BTreeMap<i32, Arc<str>>,
    slots: BTreeMap<Route, Slot>,
    undialled: Vec<Link>,
}

struct Slot {
    link: Link,
    /// The attempts in a row that did not get through the handshake.
    failures: u32,
    next_attempt: Instant,
}

impl Pool {
    pub(crate) fn new(seeds: Vec<Arc<str>>) -> Self {
        Self {
            addresses: (1..).map(|index| -index).zip(seeds).collect(),
            slots: BTreeMap::new(),
            undialled: Vec::new(),
        }
    }

    /// Notes where a broker is. Connections to where it was are closed.
    pub(crate) fn learn(&mut self, node: i32, address: &Arc<str>) {
        if node < 0 || self.addresses.get(&node) == Some(address) {
            return;
        }
        self.addresses.insert(node, address.clone());
        self.slots.retain(|route, slot| {
            if route.node == node {
                let message = format_args!("broker {node} has moved to {address}");
                (slot.link).close(Error::new(ErrorKind::Disconnected, message));
            }
            route.node != node
        });
    }

    pub(crate) fn close(&mut self) {
        self.undialled.clear();
        for slot in mem::take(&mut self.slots).into_values() {
            slot.link.close(Error::closed());
        }
    }

    pub(crate) fn take_undialled(&mut self) -> Vec<Link> {
        mem::take(&mut self.undialled)
    }

    pub(super) fn dial(&mut self, link: Link) {
        if !link.is_closed() {
            self.undialled.push(link);
        }
    }

    /// Notes how a handshake ended.
    pub(super) fn settle(&mut self, client: &Client, link: &Link) {
        let Some(slot) = self.slots.get_mut(&link.route()) else {
            return;
        };
        if link.was_opened() {
            slot.failures = 0;
            return;
        }
        if let (1, Some(error)) = (slot.failures, link.wire().failure()) {
            tracing::warn!("{error}");
        }
        slot.next_attempt = client.now() + client.backoff(slot.failures) / 2;
    }

    fn open_link(&self, node: i32) -> Option<&Link> {
        let link = &self.slots.get(&Route::general(node))?.link;
        (link.was_opened() && !link.is_closed()).then_some(link)
    }
}

impl Client {
    /// The connection for `route`, open or on its way. It is made if there is none.
    pub(crate) fn dial(&self, route: Route) -> Result<Link> {
        let mut pool = lock(&self.0.pool);
        if self.is_stopped() {
            return Err(Error::closed());
        }
        let (failures, next_attempt) = match pool.slots.get(&route) {
            Some(slot) if !slot.link.is_closed() => return Ok(slot.link.clone()),
            Some(slot) => (slot.failures, slot.next_attempt),
            None => (0, Instant::default()),
        };
        let address = pool.addresses.get(&route.node).ok_or_else(|| {
            let message = format_args!("the cluster lists no broker {}", route.node);
            Error::new(ErrorKind::Unreachable, message)
        })?;
        let link = Link::new(self, route, address.clone());
        let slot = Slot {
            link: link.clone(),
            failures: failures.saturating_add(1),
            next_attempt,
        };
        pool.slots.insert(route, slot);
        drop(pool);
        self.spawn(handshake::establish(
            self.clone(),
            link.clone(),
            next_attempt,
        ));
        Ok(link)
    }

    /// The open connection for `route`, or the failure of one attempt to make it.
    pub(crate) async fn link(&self, route: Route) -> Result<Link> {
        if !lock(&self.0.pool).addresses.contains_key(&route.node) {
            self.refreshed().await?;
        }
        self.dial(route)?.opened().await
    }

    /// An open connection to any broker: the least busy if there are some already.
    pub(crate) async fn any_link(&self) -> Result<Link> {
        let open = {
            let pool = lock(&self.0.pool);
            let open = (pool.addresses.keys().rev()).filter_map(|&node| pool.open_link(node));
            open.min_by_key(|link| link.wire().pending()).cloned()
        };
        match open {
            Some(link) => Ok(link),
            None => self.random_link().await,
        }
    }

    /// An open connection to a broker chosen afresh, so that one which is cut off from its cluster
    /// is not believed for ever. If none answers, the bootstrap list is tried again.
    pub(crate) async fn random_link(&self) -> Result<Link> {
        let seeds = (lock(&self.0.pool).addresses.range(..0).map(|it| *it.0)).collect();
        let mut nodes = self.shuffled(self.metadata().brokers.keys().copied().collect());
        let (now, mut silent) = (self.now(), BTreeSet::new());
        for (route, slot) in &lock(&self.0.pool).slots {
            if slot.link.wire().silence(now) > SUSPECT_AFTER {
                silent.insert(route.node);
            }
        }
        nodes.sort_by_key(|node| silent.contains(node));
        nodes.truncate(MAX_CANDIDATES);
        nodes.extend(self.shuffled(seeds));
        self.first_to_open(nodes).await
    }

    /// Checks that the bootstrap list leads to a cluster, and that at least one of its brokers is
    /// where it says it is.
    pub(crate) async fn verify(&self) -> Result<()> {
        let brokers = self.refreshed().await?.brokers.keys().copied().collect();
        let reached = self.first_to_open(self.shuffled(brokers)).await;
        reached.map(drop).map_err(|error| {
            if error.kind() == ErrorKind::Unauthorized {
                return error;
            }
            let message = format_args!(
                "{} answers, but {error}; the broker must advertise an address that works from \
                 here (--advertise, or advertised.listeners)",
                self.settings().bootstrap
            );
            Error::new(error.kind(), message)
        })
    }

    /// One attempt at the request that `build` makes for the version agreed on.
    pub(crate) async fn call<R: ApiRequest>(
        &self,
        route: Route,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        self.link(route).await?.call(versions, build).await
    }

    /// As [`call`](Self::call), to any broker.
    pub(crate) async fn call_any<R: ApiRequest>(
        &self,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        self.any_link().await?.call(versions, build).await
    }

    fn shuffled(&self, mut nodes: Vec<i32>) -> Vec<i32> {
        fastrand::Rng::with_seed(self.random()).shuffle(&mut nodes);
        nodes
    }

    async fn first_to_open(&self, nodes: Vec<i32>) -> Result<Link> {
        let mut untried = nodes.into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failures = Vec::new();
        loop {
            let mut patience = Instant::NEVER;
            if let Some(node) = untried.next() {
                attempts.push(async move { self.dial(Route::general(node))?.opened().await });
                patience = self.now() + HEAD_START;
            }
            match self.before(patience, attempts.next()).await {
                _ if self.is_stopped() => return Err(Error::closed()),
                Some(Some(Ok(link))) => return Ok(link),
                Some(Some(Err(failure))) => failures.push(failure),
                Some(None) => return Err(summary(&failures)),
                None => {}
            }
        }
    }
}

/// One error for the failures of all candidates. It is worth retrying if any of them is, unless one
/// has refused the password: the others would too.
fn summary(failures: &[Error]) -> Error {
    const SHOWN: usize = 3;
    let is_refusal = |failure: &&Error| failure.is(ResponseError::SaslAuthenticationFailed);
    if let Some(refusal) = failures.iter().find(is_refusal) {
        return refusal.clone();
    }
    let hopeful = failures.iter().find(|failure| failure.is_retriable());
    let Some(leading) = hopeful.or(failures.first()) else {
        return Error::new(ErrorKind::Unreachable, "the cluster lists no broker");
    };
    let mut causes: Vec<_> = failures.iter().take(SHOWN).map(Error::to_string).collect();
    if failures.len() > SHOWN {
        causes.push(format!("and {} more", failures.len() - SHOWN));
    }
    Error::new(leading.kind(), causes.join("; "))
}
