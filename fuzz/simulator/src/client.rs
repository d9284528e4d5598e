//! A small Kafka client. Each call is one attempt: its callers decide what to retry.

mod admin;
mod committed;
mod connection;
mod directories;
mod metadata;
mod records;
mod transactions;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use skidway_host::Host;
use skidway_protocol::messages::TopicName;
use skidway_protocol::{ApiRequest, ResponseError, StrBytes};
use skidway_records::NodeId;

pub use self::admin::NewTopic;
pub use self::committed::Committed;
pub(crate) use self::connection::Connection;
pub use self::metadata::{Metadata, PartitionState, TopicState};
pub use self::records::{Acks, Log, fetch_request};
pub(crate) use self::records::{EARLIEST, LATEST};
pub use self::transactions::{Coordinator, Protocol, TransactionalProducer, commit_request};
use crate::cluster::client_address;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClientError {
    /// The connection could not be made, or it broke.
    #[error("connection failed: {0}")]
    Connection(io::ErrorKind),
    /// No reply came in time.
    #[error("no reply came in time")]
    NoReply,
    /// The broker answered with an error, and perhaps a message.
    #[error("{0:?} {1}")]
    Refused(ResponseError, String),
}

impl ClientError {
    /// The broker's error, if it answered.
    pub fn code(&self) -> Option<ResponseError> {
        match self {
            Self::Refused(error, _) => Some(*error),
            _ => None,
        }
    }

    /// The error that a reply's code and message stand for, if any.
    pub fn check(code: i16, message: Option<&StrBytes>) -> Result<(), Self> {
        let message = || message.map(ToString::to_string).unwrap_or_default();
        ResponseError::try_from_code(code).map_or(Ok(()), |it| Err(Self::Refused(it, message())))
    }
}

impl From<io::Error> for ClientError {
    fn from(error: io::Error) -> Self {
        Self::Connection(error.kind())
    }
}

/// A topic's name as requests carry it.
pub fn topic_name(name: &str) -> TopicName {
    TopicName(StrBytes::from_string(name.into()))
}

/// Keeps one idle connection to each broker that it has called.
pub struct Client {
    host: Host,
    timeout: Duration,
    idle: RefCell<BTreeMap<NodeId, Connection>>,
}

impl Client {
    /// A client that asks brokers to answer within `timeout`, and waits twice as long.
    pub fn new(host: Host, timeout: Duration) -> Self {
        Self { host, timeout, idle: RefCell::default() }
    }

    /// The thread that it runs on.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Sends a request and waits for its reply.
    pub async fn call<R: ApiRequest>(
        &self,
        node: NodeId,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let mut connection = self.connect(node).await?;
        connection.ask(version, request);
        let response = self.in_time(connection.receive::<R>(version)).await?;
        self.keep(node, connection);
        Ok(response)
    }

    /// Closes its idle connections.
    pub fn close_idle(&self) {
        self.idle.take();
    }

    /// The value for a request's own timeout field.
    pub(crate) fn timeout_ms(&self) -> i32 {
        self.timeout.as_millis() as i32
    }

    /// Takes the idle connection to `node`, or makes one.
    pub(crate) async fn connect(&self, node: NodeId) -> Result<Connection, ClientError> {
        if let Some(connection) = self.idle.borrow_mut().remove(&node) {
            return Ok(connection);
        }
        let dialled = self.host.network.connect(&client_address(node));
        Ok(Connection::new(self.in_time(dialled).await?))
    }

    /// Gives back a connection on which no reply is outstanding.
    pub(crate) fn keep(&self, node: NodeId, connection: Connection) {
        self.idle.borrow_mut().insert(node, connection);
    }

    pub(crate) async fn in_time<T>(
        &self,
        operation: impl Future<Output = io::Result<T>>,
    ) -> Result<T, ClientError> {
        let result = self.host.within(2 * self.timeout, operation).await;
        Ok(result.ok_or(ClientError::NoReply)??)
    }
}
