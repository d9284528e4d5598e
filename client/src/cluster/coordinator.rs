//! Finding the coordinator of a group or of a transactional id.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use skidway_protocol::messages::FindCoordinatorRequest;
use skidway_protocol::{ApiRequest, ResponseError};

use crate::client::Client;
use crate::network::{Route, TrafficClass};
use crate::sync::lock;
use crate::types::text;
use crate::{Error, Result, config};

/// The first version that asks for a list of keys.
const LISTS_SINCE: i16 = 4;

/// A group or a transactional id, as FindCoordinator takes them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CoordinatorKey {
    Group(String),
    Transaction(String),
}

impl fmt::Display for CoordinatorKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Group(id) => write!(f, "group {id:?}"),
            Self::Transaction(id) => write!(f, "transactional id {id:?}"),
        }
    }
}

impl Client {
    /// The coordinator's node id, from the cache or after one attempt to find it.
    pub(crate) async fn coordinator(&self, of: &CoordinatorKey) -> Result<i32> {
        if let Some(&node) = lock(&self.0.cluster).coordinators.get(of) {
            return Ok(node);
        }
        let found = self.find_coordinator(of).await;
        let node =
            found.map_err(|it| it.context(format_args!("finding the coordinator of {of}")))?;
        lock(&self.0.cluster).coordinators.insert(of.clone(), node);
        Ok(node)
    }

    pub(crate) fn forget_coordinator(&self, of: &CoordinatorKey) {
        lock(&self.0.cluster).coordinators.remove(of);
    }

    /// Sends, once, a request that the coordinator may hold for `wait`. It fails if `code` finds in
    /// the reply that the coordinator has moved or is not ready. The caller checks other errors.
    pub(crate) async fn call_coordinator<R: ApiRequest>(
        &self,
        of: &CoordinatorKey,
        wait: Duration,
        versions: RangeInclusive<i16>,
        build: impl FnOnce(i16) -> R,
        code: impl FnOnce(&R::Response) -> i16,
    ) -> Result<R::Response> {
        use ResponseError::{CoordinatorLoadInProgress, CoordinatorNotAvailable, NotCoordinator};
        let node = self.coordinator(of).await?;
        let class = if wait.is_zero() { TrafficClass::General } else { TrafficClass::Waiting };
        let attempt = async {
            let connection = self.connection(Route { node, class }).await?;
            let version = connection.version::<R>(versions)?;
            let reply = connection.send(version, &build(version), wait);
            let response = reply.await?;
            let code = code(&response);
            match ResponseError::try_from_code(code) {
                Some(CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator) => {
                    Err(Error::broker(code, None))
                }
                _ => Ok(response),
            }
        };
        attempt.await.inspect_err(|error| {
            if !error.is(CoordinatorLoadInProgress) {
                self.forget_coordinator(of);
            }
        })
    }

    async fn find_coordinator(&self, of: &CoordinatorKey) -> Result<i32> {
        let (key_type, key) = match of {
            CoordinatorKey::Group(id) => (0, text(id)),
            CoordinatorKey::Transaction(id) => (1, text(id)),
        };
        let connection = self.random_connection().await?;
        let version = connection.version::<FindCoordinatorRequest>(1..=6)?;
        let request = FindCoordinatorRequest::default().with_key_type(key_type);
        let request = match version {
            LISTS_SINCE.. => request.with_coordinator_keys(vec![key]),
            _ => request.with_key(key),
        };
        let it = connection.send(version, &request, Duration::ZERO).await?;
        let (code, message, node, host, port) = match it.coordinators.first() {
            Some(it) => (it.error_code, &it.error_message, it.node_id, &it.host, it.port),
            None if version >= LISTS_SINCE => {
                return Err(connection.malformed("it names no coordinator"));
            }
            None => (it.error_code, &it.error_message, it.node_id, &it.host, it.port),
        };
        Error::check(code, message.as_deref())?;
        if node.0 < 0 {
            return Err(connection.malformed("it names no coordinator"));
        }
        lock(&self.0.pool).learn(node.0, &config::address(host, port));
        Ok(node.0)
    }
}
