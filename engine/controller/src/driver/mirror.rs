//! Another thread's copy of what the controller's thread knows.

use std::cell::{Ref, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use skidway_host::{Host, LocalFuture, Signal};
use skidway_metadata::{BrokerEpoch, Image};
use skidway_peer::Identity;
use skidway_records::NodeId;

use super::job::{self, Job, JobResult};
use super::state::Driver;
use super::{Contact, ControllerHandle, Counters};
use crate::raft::Membership;

/// Some of [`Summary`] changes with time alone, and raises no signal.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// The part of the state that is cheap to read. The rest changes only with `index`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Summary {
    pub(crate) index: u64,
    pub(crate) leader: Option<NodeId>,
    pub(crate) is_active: bool,
    pub(crate) contact: Contact,
    pub(crate) fenced_at: u64,
    pub(crate) is_disk_stalled: bool,
    pub(crate) broker_epoch: Option<BrokerEpoch>,
    pub(crate) counters: Counters,
    pub(crate) bound: Option<SocketAddr>,
}

impl Summary {
    pub(crate) fn of(driver: &Driver) -> Self {
        let role = driver.role.borrow();
        Self {
            index: driver.index.get(),
            leader: driver.quorum.borrow().leader(),
            is_active: role.is_active(),
            contact: driver.contact.contact.get(),
            fenced_at: driver.contact.fenced_at.get(),
            is_disk_stalled: driver.writer.is_stalled(driver.host.now()),
            broker_epoch: driver.session.epoch(),
            counters: Counters {
                heals: role.controller.heals,
                balancer: role.controller.balancer.counters(),
                ..driver.counters.get()
            },
            bound: driver.bound,
        }
    }
}

/// All of the state, at one moment.
pub(crate) struct ControllerState {
    /// Tasks may take their results in another order than they were sent in.
    serial: u64,
    pub(crate) summary: Summary,
    pub(crate) image: Image,
    pub(crate) membership: Membership,
    pub(crate) identity: Identity,
}

impl ControllerState {
    fn of(driver: &Driver) -> Self {
        Self {
            serial: driver.states_sent.replace(driver.states_sent.get() + 1),
            summary: Summary::of(driver),
            image: driver.image.borrow().clone(),
            membership: driver.quorum.borrow().membership().clone(),
            identity: driver.identity(),
        }
    }
}

type Call = Box<dyn Fn(Job<Rc<ControllerHandle>>) -> JobResult>;

/// Every job brings the state back with its result, and one job always waits for news. So the copy
/// is never older than a result, and a thread that falls behind has no backlog of states.
pub(crate) struct Mirror {
    call: Call,
    state: RefCell<ControllerState>,
    pub(crate) changed: Signal,
}

impl Mirror {
    pub(crate) async fn start(host: &Host, call: Call) -> Rc<Self> {
        let first = async |it: Rc<ControllerHandle>| ControllerState::of(it.driver());
        let state = RefCell::new(job::run(&call, first).await);
        let mirror = Rc::new(Self { call, state, changed: Signal::default() });
        host.spawn(Rc::clone(&mirror).keep_current());
        mirror
    }

    pub(crate) fn state(&self) -> Ref<'_, ControllerState> {
        self.state.borrow()
    }

    /// Starts `job` on the controller's thread, after all earlier ones.
    pub(crate) fn run<F>(
        self: &Rc<Self>,
        job: impl FnOnce(Rc<Driver>) -> F + Send + 'static,
    ) -> LocalFuture<F::Output>
    where
        F: Future<Output: Send + 'static> + 'static,
    {
        let result = job::run(&self.call, |handle: Rc<ControllerHandle>| {
            let work = job(Rc::clone(handle.driver()));
            work.map(move |output| (output, ControllerState::of(handle.driver())))
        });
        let mirror = Rc::clone(self);
        Box::pin(async move {
            let (output, state) = result.await;
            mirror.take_in(state);
            output
        })
    }

    fn take_in(&self, state: ControllerState) {
        let summary = state.summary;
        let is_newer = state.serial > self.state().serial;
        if is_newer && self.state.replace(state).summary != summary {
            self.changed.raise();
        }
    }

    async fn keep_current(self: Rc<Self>) {
        loop {
            let seen = self.state().summary;
            self.run(move |driver| async move {
                let news = driver.changed.until(|| Summary::of(&driver) != seen);
                driver.host.within(REFRESH_INTERVAL, news).await;
            })
            .await;
        }
    }
}
