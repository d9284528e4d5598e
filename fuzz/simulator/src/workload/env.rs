//! What the workloads of a run share with each other and with the faults.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use skidway_host::{Host, Instant, Signal};
use skidway_records::NodeId;
use skidway_sim::Sim;

use super::Actor;
use crate::check::BalancingHistory;
use crate::history::{History, Time};
use crate::plan::Plan;
use crate::{Counts, Violation};

/// Readers go on until the writers have finished.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Writer,
    Reader,
}

pub(crate) struct RunEnv {
    pub(crate) plan: Plan,
    pub(crate) brokers: Vec<NodeId>,
    pub(crate) history: RefCell<History>,
    pub(crate) balancing: RefCell<BalancingHistory>,
    pub(crate) counts: RefCell<Counts>,
    /// Raised just before a fault, so that requests are in flight when it starts.
    pub(crate) before_fault: Signal,
    /// The latest time up to which any topic was exposed, for topics created meanwhile.
    pub(crate) exposed_until: Cell<Option<Time>>,
    hosts: [Host; 2],
    /// A time of the run, and what the first host's clock said then.
    origin: (Time, Instant),
    has_faults: Cell<bool>,
    unfinished: RefCell<BTreeMap<String, Role>>,
    violation: RefCell<Option<Violation>>,
}

impl RunEnv {
    /// The machines on which the clients run.
    pub(crate) const MACHINES: [&str; 2] = ["clientA", "clientB"];

    pub(crate) fn new(sim: &Sim, plan: Plan) -> Self {
        let hosts = Self::MACHINES.map(|name| sim.machine(name).host());
        let brokers = plan.nodes.iter().filter(|node| node.is_broker());
        Self {
            brokers: brokers.map(|node| node.id).collect(),
            plan,
            history: RefCell::default(),
            balancing: RefCell::default(),
            counts: RefCell::default(),
            before_fault: Signal::default(),
            exposed_until: Cell::new(None),
            origin: (sim.elapsed(), hosts[0].now()),
            hosts,
            has_faults: Cell::new(true),
            unfinished: RefCell::default(),
            violation: RefCell::default(),
        }
    }

    pub(super) fn spawn<F: Future<Output = Result<(), Violation>> + 'static>(
        self: &Rc<Self>,
        kind: &str,
        role: Role,
        rng: &mut Rng,
        workload: impl FnOnce(Actor) -> F,
    ) {
        let name = format!("{kind} {}", self.unfinished.borrow().len());
        self.unfinished.borrow_mut().insert(name.clone(), role);
        let (env, host) = (Rc::clone(self), &self.hosts[rng.usize(..2)]);
        let work = workload(Actor::new(name.clone(), self, host, rng.fork()));
        host.spawn(async move {
            if let Err(mut violation) = work.await {
                violation.detail += &format!(" (seen by {name} at {:?})", env.now());
                env.violation.borrow_mut().get_or_insert(violation);
            }
            env.unfinished.borrow_mut().remove(&name);
        });
    }

    pub(crate) fn now(&self) -> Time {
        self.origin.0 + (self.hosts[0].now() - self.origin.1)
    }

    pub(crate) fn count(&self, name: &'static str, count: usize) {
        self.counts.borrow_mut().add(name, count as u64);
    }

    /// Whether more faults may come. Once none can, each workload must finish.
    pub(crate) fn has_faults(&self) -> bool {
        self.has_faults.get()
    }

    pub(crate) fn end_faults(&self) {
        self.has_faults.set(false);
        self.before_fault.raise();
    }

    pub(super) fn has_writers(&self) -> bool {
        self.unfinished.borrow().values().any(|&role| role == Role::Writer)
    }

    /// The names of the workloads that still run.
    pub(crate) fn unfinished(&self) -> Vec<String> {
        self.unfinished.borrow().keys().cloned().collect()
    }

    /// The first violation that a workload found.
    pub(crate) fn result(&self) -> Result<(), Violation> {
        self.violation.borrow().clone().map_or(Ok(()), Err)
    }
}
