//! Getting an answer from the active controller, wherever it is.

use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::{Either, select};
use skidway_host::Instant;
use skidway_records::NodeId;

use super::AskError;
use super::link::Link;
use super::state::Driver;
use crate::raft::{Letter, Question, TICKS_TO_ELECTION};

/// Time for several elections. With no leader by then, waiting on would only hide the cause.
const LEADERLESS_TICKS: u32 = 6 * TICKS_TO_ELECTION as u32;

pub(crate) struct Answer {
    pub(crate) body: Bytes,
    /// The log index at which it holds.
    pub(crate) index: u64,
}

/// Where the active controller sends an answer.
pub(crate) enum Asker {
    Local(oneshot::Sender<Answer>),
    Remote(Rc<Link>, u64),
}

impl Asker {
    pub(crate) fn answer(self, answer: Answer) {
        match (self, answer) {
            (Self::Local(sender), answer) => drop(sender.send(answer)),
            (Self::Remote(link, id), Answer { body, index }) => {
                link.send(&Letter::Answer { id, index, body });
            }
        }
    }

    /// Has it ask again.
    pub(crate) fn turn_away(self) {
        if let Self::Remote(link, id) = self {
            link.send(&Letter::NotActive(id));
        }
    }
}

/// Asks until there is an answer. A controller that is lost may have decided the question already.
pub(crate) async fn ask(
    driver: &Driver,
    question: Question,
    deadline: Instant,
) -> Result<Answer, AskError> {
    let host = &driver.host;
    let leader = || driver.quorum.borrow().leader();
    let patience = host.now() + driver.election_tick() * LEADERLESS_TICKS;
    loop {
        let elected = driver.changed.until(|| leader().is_some());
        host.before(deadline.min(patience), elected).await;
        let node = leader().ok_or(AskError::NoMajority)?;
        match host
            .before(deadline, ask_once(driver, node, &question))
            .await
        {
            Some(Some(answer)) => return Ok(answer),
            Some(None) if host.now() < deadline => host.sleep(driver.election_tick() / 8).await,
            _ if leader().is_none() => return Err(AskError::NoMajority),
            _ => return Err(AskError::TimedOut),
        }
    }
}

async fn ask_once(driver: &Driver, node: NodeId, question: &Question) -> Option<Answer> {
    let answer = if node == driver.node {
        let (sender, receiver) = oneshot::channel();
        driver.answer(Asker::Local(sender), question.clone());
        receiver
    } else {
        driver.links.to(node)?.ask(question.clone())
    };
    let replaced = || {
        driver
            .quorum
            .borrow()
            .leader()
            .is_some_and(|leader| leader != node)
    };
    match select(answer, pin!(driver.changed.until(replaced))).await {
        Either::Left((answer, _)) => answer.ok(),
        Either::Right(_) => None,
    }
}
