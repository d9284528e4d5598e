//! The life of this node's broker, as the controller is told of it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use skidway_host::{Instant, Signal};
use skidway_metadata::{
    BrokerEpoch, BrokerState, Heartbeat, Nodes, Registration, RegistrationError, Reply, Request,
    Sender,
};

use super::state::Driver;
use super::{ControllerError, FatalError, requests};
use crate::raft::{ControlMessage, ControlRequest, TICKS_TO_ELECTION};

/// A registration that is in this node's image.
#[derive(Clone, Copy)]
struct Registered {
    epoch: BrokerEpoch,
    index: u64,
}

#[derive(Default)]
pub(crate) struct Session {
    registered: Cell<Option<Registered>>,
    /// The index that the broker's shards have applied.
    applied: Cell<u64>,
    leaving: Cell<bool>,
    unreachable: RefCell<Nodes>,
    /// Raised when a heartbeat should not wait for its time.
    pub(crate) news: Signal,
}

impl Session {
    pub(crate) fn epoch(&self) -> Option<BrokerEpoch> {
        self.registered.get().map(|registered| registered.epoch)
    }

    pub(crate) fn set_applied(&self, index: u64) {
        let before = self.wanted();
        self.applied.set(index);
        if self.wanted() != before {
            self.news.raise();
        }
    }

    pub(crate) fn set_unreachable(&self, brokers: Nodes) {
        self.unreachable.replace(brokers);
        self.news.raise();
    }

    pub(crate) fn leave(&self) {
        self.leaving.set(true);
        self.news.raise();
    }

    fn wanted(&self) -> BrokerState {
        match self.registered.get() {
            _ if self.leaving.get() => BrokerState::ShuttingDown,
            Some(registered) if self.applied.get() >= registered.index => BrokerState::Active,
            _ => BrokerState::Fenced,
        }
    }
}

pub(crate) async fn run(driver: Rc<Driver>, registration: Registration) {
    let refusal = match register(&driver, registration).await {
        Ok(registered) => {
            driver.changed.until(|| driver.index.get() >= registered.index).await;
            driver.session.registered.set(Some(registered));
            driver.changed.raise();
            let refusal = send_heartbeat(&driver, registered.epoch).await;
            // Were it to exit, a supervisor would start it again and again.
            if driver.image.borrow().is_decommissioned(driver.node) {
                return tracing::warn!("this node has been decommissioned, and may be stopped");
            }
            refusal
        }
        Err(refusal) => refusal,
    };
    driver.fail(FatalError::Broker(refusal));
}

async fn register(
    driver: &Driver,
    registration: Registration,
) -> Result<Registered, RegistrationError> {
    let request = ControlRequest::Broker(Request::Register(registration).encode().into());
    let mut warned = false;
    loop {
        let answer = requests::ask(driver, request.clone(), Instant::NEVER).await;
        match answer.map(|answer| (Reply::decode(&answer.body), answer.index)) {
            Ok((Ok(Reply::Registered(epoch)), index)) => return Ok(Registered { epoch, index }),
            Ok((Ok(Reply::Refused(refusal)), _)) => return Err(refusal),
            Err(error @ ControllerError::NoMajority) if !std::mem::replace(&mut warned, true) => {
                tracing::warn!("waiting to register: {error}");
            }
            _ => {}
        }
        driver.host.sleep(driver.election_tick()).await;
    }
}

/// Sends heartbeats for as long as the metadata holds the registration.
async fn send_heartbeat(driver: &Driver, epoch: BrokerEpoch) -> RegistrationError {
    let (node, session) = (driver.node, &driver.session);
    // Alone, nobody could take over, and an idle node should sleep.
    let interval = if driver.has_peer_port {
        driver.settings.heartbeat_interval
    } else {
        driver.election_tick() * TICKS_TO_ELECTION as u32
    };
    while driver.image.borrow().broker(node).is_some_and(|broker| broker.epoch == epoch) {
        let heartbeat = Heartbeat {
            wanted: session.wanted(),
            progressing: driver.hooks.makes_progress()
                && !driver.writer.is_stalled(driver.host.now()),
            unreachable: session.unreachable.borrow().clone(),
            has_room: driver.hooks.has_room(),
        };
        let request = Request::Heartbeat(Sender { node, epoch }, heartbeat);
        let message = ControlMessage::Notice(request.encode().into());
        let voters: Vec<_> = driver.quorum.borrow().me().voters.keys().copied().collect();
        for connection in voters.iter().filter_map(|&voter| driver.connections.to(voter)) {
            connection.send(&message);
        }
        driver.notice(&request);
        driver.host.within(interval, session.news.next()).await;
    }
    RegistrationError::StaleEpoch
}
