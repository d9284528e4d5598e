//! Which connections there are, and when to make another.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use skidway_protocol::{ApiRequest, ResponseError};

use super::{Connection, handshake};
use crate::client::Client;
use crate::sync::lock;
use crate::time::Instant;
use crate::{Error, ErrorKind, Result};

/// When any broker can be used, how long to wait for one before also trying the next.
const HEAD_START: Duration = Duration::from_millis(100);
/// A broker whose reply has been pending this long may be hung, so it is tried last.
const SUSPECT_AFTER: Duration = Duration::from_millis(400);
/// How many of a large cluster's brokers are tried before the bootstrap list.
const MAX_CANDIDATES: usize = 5;

/// Names a connection. Bootstrap addresses have negative node ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Route {
    pub(crate) node: i32,
    pub(crate) class: TrafficClass,
}

/// A broker answers a connection's requests in order, so slow ones get a connection of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum TrafficClass {
    General,
    /// For requests that wait for other clients, such as JoinGroup.
    Waiting,
    /// For records, on the shard that owns them if that is known.
    Data(Option<u16>),
}

impl Route {
    pub(crate) fn general(node: i32) -> Self {
        Self { node, class: TrafficClass::General }
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    addresses: BTreeMap<i32, Arc<str>>,
    slots: BTreeMap<Route, PoolEntry>,
    undialled: Vec<Connection>,
}

struct PoolEntry {
    connection: Connection,
    /// How many attempts in a row have failed before the end of the handshake.
    failures: u32,
    next_attempt: Instant,
}

impl Pool {
    pub(crate) fn new(seeds: Vec<Arc<str>>) -> Self {
        Self { addresses: (1..).map(|index| -index).zip(seeds).collect(), ..Self::default() }
    }

    /// Records a broker's address, and closes any connections to its old one.
    pub(crate) fn learn(&mut self, node: i32, address: &Arc<str>) {
        if node < 0 || self.addresses.get(&node) == Some(address) {
            return;
        }
        self.addresses.insert(node, address.clone());
        self.slots.retain(|route, slot| {
            if route.node == node {
                let message = format_args!("broker {node} has moved to {address}");
                slot.connection.close(Error::new(ErrorKind::Disconnected, message));
            }
            route.node != node
        });
    }

    pub(crate) fn close(&mut self) {
        self.undialled.clear();
        for slot in mem::take(&mut self.slots).into_values() {
            slot.connection.close(Error::closed());
        }
    }

    pub(crate) fn take_undialled(&mut self) -> Vec<Connection> {
        mem::take(&mut self.undialled)
    }

    pub(super) fn dial(&mut self, connection: Connection) {
        if !connection.is_closed() {
            self.undialled.push(connection);
        }
    }

    /// Notes how a handshake ended.
    pub(super) fn on_handshake_end(&mut self, client: &Client, connection: &Connection) {
        let Some(slot) = self.slots.get_mut(&connection.route()) else {
            return;
        };
        if connection.was_opened() {
            slot.failures = 0;
            return;
        }
        if let (1, Some(error)) = (slot.failures, connection.requests().failure()) {
            tracing::warn!("{error}");
        }
        slot.next_attempt = client.now() + client.backoff(slot.failures) / 2;
    }

    fn open_connection(&self, node: i32) -> Option<&Connection> {
        let connection = &self.slots.get(&Route::general(node))?.connection;
        (connection.was_opened() && !connection.is_closed()).then_some(connection)
    }
}

impl Client {
    /// The connection for `route`, open or still connecting. It is created if there is none.
    pub(crate) fn dial(&self, route: Route) -> Result<Connection> {
        let mut pool = lock(&self.0.pool);
        if self.is_stopped() {
            return Err(Error::closed());
        }
        let (failures, next_attempt) = match pool.slots.get(&route) {
            Some(slot) if !slot.connection.is_closed() => return Ok(slot.connection.clone()),
            Some(slot) => (slot.failures, slot.next_attempt),
            None => (0, Instant::default()),
        };
        let address = pool.addresses.get(&route.node).ok_or_else(|| {
            let message = format_args!("the cluster lists no broker {}", route.node);
            Error::new(ErrorKind::Unreachable, message)
        })?;
        let connection = Connection::new(self, route, address.clone(), None);
        let failures = failures.saturating_add(1);
        let slot = PoolEntry { connection: connection.clone(), failures, next_attempt };
        pool.slots.insert(route, slot);
        drop(pool);
        self.spawn(handshake::establish(self.clone(), connection.clone(), next_attempt));
        Ok(connection)
    }

    /// The open connection for `route`, or the failure of one attempt to make it.
    pub(crate) async fn connection(&self, route: Route) -> Result<Connection> {
        if !lock(&self.0.pool).addresses.contains_key(&route.node) {
            self.refreshed().await?;
        }
        self.dial(route)?.opened().await
    }

    /// An open connection to any broker: the least busy if there are some already.
    pub(crate) async fn any_connection(&self) -> Result<Connection> {
        let open = {
            let pool = lock(&self.0.pool);
            let open = pool.addresses.keys().rev().filter_map(|&node| pool.open_connection(node));
            open.min_by_key(|connection| connection.requests().pending()).cloned()
        };
        match open {
            Some(connection) => Ok(connection),
            None => self.random_connection().await,
        }
    }

    /// An open connection to a random broker, so that the client does not keep using one that is
    /// cut off from its cluster. If none answers, the bootstrap list is tried again.
    pub(crate) async fn random_connection(&self) -> Result<Connection> {
        let seeds = lock(&self.0.pool).addresses.range(..0).map(|it| *it.0).collect();
        let mut nodes = self.shuffled(self.metadata().brokers.keys().copied().collect());
        let (now, mut silent) = (self.now(), BTreeSet::new());
        for (route, slot) in &lock(&self.0.pool).slots {
            if slot.connection.requests().silence(now) > SUSPECT_AFTER {
                silent.insert(route.node);
            }
        }
        nodes.sort_by_key(|node| silent.contains(node));
        nodes.truncate(MAX_CANDIDATES);
        nodes.extend(self.shuffled(seeds));
        self.first_to_open(nodes).await
    }

    /// Checks that the bootstrap list leads to a cluster, and that at least one broker can be
    /// reached at its advertised address.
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
        self.connection(route).await?.call(versions, build).await
    }

    /// As [`call`](Self::call), to any broker.
    pub(crate) async fn call_any<R: ApiRequest>(
        &self,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        self.any_connection().await?.call(versions, build).await
    }

    fn shuffled(&self, mut nodes: Vec<i32>) -> Vec<i32> {
        fastrand::Rng::with_seed(self.random()).shuffle(&mut nodes);
        nodes
    }

    async fn first_to_open(&self, nodes: Vec<i32>) -> Result<Connection> {
        let mut untried = nodes.into_iter();
        let mut attempts = FuturesUnordered::new();
        let mut failures = Vec::new();
        loop {
            let mut next_start = Instant::NEVER;
            if let Some(node) = untried.next() {
                attempts.push(async move { self.dial(Route::general(node))?.opened().await });
                next_start = self.now() + HEAD_START;
            }
            match self.before(next_start, attempts.next()).await {
                _ if self.is_stopped() => return Err(Error::closed()),
                Some(Some(Ok(connection))) => return Ok(connection),
                Some(Some(Err(failure))) => failures.push(failure),
                Some(None) => return Err(summary(&failures)),
                None => {}
            }
        }
    }
}

/// One error for the failures of all candidates. It is retriable if any of them is, unless one
/// broker refused the password: the others would too.
fn summary(failures: &[Error]) -> Error {
    const SHOWN: usize = 3;
    let is_refusal = |failure: &&Error| failure.is(ResponseError::SaslAuthenticationFailed);
    if let Some(refusal) = failures.iter().find(is_refusal) {
        return refusal.clone();
    }
    let retriable = failures.iter().find(|failure| failure.is_retriable());
    let Some(leading) = retriable.or(failures.first()) else {
        return Error::new(ErrorKind::Unreachable, "the cluster lists no broker");
    };
    let mut causes: Vec<_> = failures.iter().take(SHOWN).map(Error::to_string).collect();
    if failures.len() > SHOWN {
        causes.push(format!("and {} more", failures.len() - SHOWN));
    }
    Error::new(leading.kind(), causes.join("; "))
}
