//! Getting an answer from the active controller, wherever it is.

use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::{Either, select};
use skidway_host::Instant;
use skidway_records::NodeId;

use super::ControllerError;
use super::connection::ControlConnection;
use super::state::Driver;
use crate::raft::{ControlMessage, ControlRequest, TICKS_TO_ELECTION};

/// Time for several elections. With no leader by then, waiting on would only hide the cause.
const LEADERLESS_TICKS: u32 = 6 * TICKS_TO_ELECTION as u32;

pub(crate) struct ControlResponse {
    pub(crate) body: Bytes,
    /// The log index at which it holds.
    pub(crate) index: u64,
}

/// Where the active controller sends an answer.
pub(crate) enum Requester {
    Local(oneshot::Sender<ControlResponse>),
    Remote(Rc<ControlConnection>, u64),
}

impl Requester {
    pub(crate) fn answer(self, answer: ControlResponse) {
        match (self, answer) {
            (Self::Local(sender), answer) => drop(sender.send(answer)),
            (Self::Remote(connection, id), ControlResponse { body, index }) => {
                connection.send(&ControlMessage::Answer { id, index, body });
            }
        }
    }

    /// Has it ask again.
    pub(crate) fn reject(self) {
        if let Self::Remote(connection, id) = self {
            connection.send(&ControlMessage::NotActive(id));
        }
    }
}

/// Asks until there is an answer. A controller that is lost may have decided the request already.
pub(crate) async fn ask(
    driver: &Driver,
    request: ControlRequest,
    deadline: Instant,
) -> Result<ControlResponse, ControllerError> {
    let host = &driver.host;
    let leader = || driver.quorum.borrow().leader();
    let leader_deadline = host.now() + driver.election_tick() * LEADERLESS_TICKS;
    loop {
        let elected = driver.changed.until(|| leader().is_some());
        host.before(deadline.min(leader_deadline), elected).await;
        let node = leader().ok_or(ControllerError::NoMajority)?;
        match host.before(deadline, ask_once(driver, node, &request)).await {
            Some(Some(answer)) => return Ok(answer),
            Some(None) if host.now() < deadline => host.sleep(driver.election_tick() / 8).await,
            _ if leader().is_none() => return Err(ControllerError::NoMajority),
            _ => return Err(ControllerError::TimedOut),
        }
    }
}

async fn ask_once(
    driver: &Driver,
    node: NodeId,
    request: &ControlRequest,
) -> Option<ControlResponse> {
    let answer = if node == driver.node {
        let (sender, receiver) = oneshot::channel();
        driver.answer(Requester::Local(sender), request.clone());
        receiver
    } else {
        driver.connections.to(node)?.ask(request.clone())
    };
    let replaced = || driver.quorum.borrow().leader().is_some_and(|leader| leader != node);
    match select(answer, pin!(driver.changed.until(replaced))).await {
        Either::Left((answer, _)) => answer.ok(),
        Either::Right(_) => None,
    }
}
