//! Getting a follower's reports to the connection from its leader, which any shard may hold.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use skidway_host::Signal;
use skidway_records::NodeId;
use skidway_shard::ShardEnv;

use crate::rules::ReplicationReport;

/// Names a receiver to any shard of this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReceiverId {
    /// The broker at the other end.
    pub(crate) node: NodeId,
    /// The shard that holds it.
    pub(crate) shard: usize,
    serial: u64,
}

/// The reports that one receiver has yet to send.
#[derive(Default)]
pub(super) struct ReportQueue {
    pub(super) reports: RefCell<Vec<ReplicationReport>>,
    /// Raised when there is something to send.
    pub(super) work: Signal,
    /// The shards whose replicas may follow through the receiver.
    owners: RefCell<BTreeSet<usize>>,
}

/// The queues of a shard's receivers, and its partitions' reports to receivers on other shards.
pub(crate) struct ReportRouter {
    env: Rc<ShardEnv>,
    open: RefCell<BTreeMap<u64, Rc<ReportQueue>>>,
    serials: Cell<u64>,
    outbound: RefCell<BTreeMap<usize, Vec<(ReceiverId, ReplicationReport)>>>,
    reported: Signal,
}

impl ReportRouter {
    pub(crate) fn new(env: Rc<ShardEnv>) -> Rc<Self> {
        Rc::new(Self {
            env,
            open: RefCell::default(),
            serials: Cell::new(0),
            outbound: RefCell::default(),
            reported: Signal::default(),
        })
    }

    /// Adds a receiver for a connection from `node`.
    pub(super) fn open(&self, node: NodeId) -> (ReceiverId, Rc<ReportQueue>) {
        let (shard, serial) = (self.env.index, self.serials.replace(self.serials.get() + 1));
        let queue = Rc::<ReportQueue>::default();
        self.open.borrow_mut().insert(serial, Rc::clone(&queue));
        (ReceiverId { node, shard, serial }, queue)
    }

    /// Notes that a replica on the shard `owner` follows through one of this shard's receivers.
    pub(crate) fn add_owner(&self, id: ReceiverId, owner: usize) {
        if let Some(queue) = self.open.borrow().get(&id.serial) {
            queue.owners.borrow_mut().insert(owner);
        }
    }

    /// Gives the shards whose replicas must be told.
    pub(super) fn close(&self, id: ReceiverId) -> BTreeSet<usize> {
        let queue = self.open.borrow_mut().remove(&id.serial);
        queue.map(|it| it.owners.take()).unwrap_or_default()
    }

    /// Has a receiver send a report, unless it has closed.
    pub(crate) fn send(&self, to: ReceiverId, report: ReplicationReport) {
        if to.shard != self.env.index {
            let mut outbound = self.outbound.borrow_mut();
            outbound.entry(to.shard).or_default().push((to, report));
            self.reported.raise();
        } else if let Some(queue) = self.open.borrow().get(&to.serial) {
            queue.reports.borrow_mut().push(report);
            queue.work.raise();
        }
    }

    /// Mails reports to the shards that hold their receivers, many in one message.
    pub(crate) async fn run(self: Rc<Self>) {
        loop {
            let any = || !self.outbound.borrow().is_empty();
            self.reported.until(any).await;
            self.flush();
        }
    }

    /// Mails them now.
    pub(crate) fn flush(&self) {
        for (shard, reports) in self.outbound.take() {
            self.env.mail.tell(shard, move |router: &Rc<Self>| {
                for (to, report) in reports {
                    router.send(to, report);
                }
            });
        }
    }
}
