//! Whether the node is fit to serve: what its shards, the controller and its operator are told.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use skidway_controller::Contact;
use skidway_metadata::Nodes;
use skidway_replica::{Reachability, ShardReplicas};
use skidway_shard::ContactStatus;

use super::BrokerLifecycle;
use crate::node::status::NotReady;

#[derive(Default)]
pub(super) struct HealthState {
    /// The latest report of each shard.
    links: RefCell<BTreeMap<usize, Reachability>>,
    /// What the shards were last told.
    status: RefCell<ContactStatus>,
    pub(super) unreachable: RefCell<Nodes>,
    fault: Cell<Option<NotReady>>,
}

impl BrokerLifecycle {
    pub(crate) fn on_reachability(&self, shard: usize, found: Reachability) {
        let mut links = self.health.links.borrow_mut();
        links.insert(shard, found);
        let all = links.values().flat_map(|it| it.unreachable.iter().copied());
        let unreachable = Nodes::from_iter(BTreeSet::from_iter(all));
        drop(links);
        let before = self.health.unreachable.replace(unreachable.clone());
        for node in unreachable.iter().filter(|node| !before.contains(node)) {
            tracing::warn!("cannot reach broker {node}, though it is not fenced");
        }
        for node in before.iter().filter(|node| !unreachable.contains(node)) {
            tracing::info!("broker {node} can be reached again, or has been fenced");
        }
        if unreachable != before {
            self.control().report_unreachable(unreachable);
        }
        self.report_health();
    }

    /// Tells the shards of any change in the node's contact with the cluster.
    pub(super) fn share_contact(&self) {
        let status = ContactStatus {
            may_be_cut_off: self.control().contact() == Contact::Lost,
            fenced_at: self.control().fenced_at(),
            unreachable: self.health.unreachable.borrow().clone(),
        };
        if self.health.status.replace(status.clone()) != status {
            for shard in 0..self.node.shards.len() {
                let status = status.clone();
                let tell = move |shard: &Rc<ShardReplicas>| shard.set_contact(status);
                self.mail.tell(shard, tell);
            }
        }
    }

    /// What is wrong with this node in particular, if anything. It is logged and counted too.
    pub(super) fn diagnose(&self) -> Option<NotReady> {
        let unreachable = self.health.unreachable.borrow().len();
        // One broker that cannot be reached may as well be the broken one itself.
        let cannot_connect = unreachable > 1
            && self.control().contact() == Contact::InTouch
            && !(self.health.links.borrow().values()).any(|it| it.reaches_any);
        let fault = if self.node.is_disk_stalled() || self.control().is_disk_stalled() {
            Some(NotReady::DiskStalled)
        } else if self.is_cut_off() {
            Some(NotReady::CutOff)
        } else {
            cannot_connect.then_some(NotReady::CannotConnect)
        };
        match (self.health.fault.replace(fault), fault) {
            (before, Some(now)) if before != fault => {
                tracing::warn!("this node is not ready: {now}")
            }
            (Some(before), None) => tracing::info!("this node has recovered from: {before}"),
            _ => {}
        }
        let metrics = &self.node.metrics;
        metrics.disk_stalled.set((fault == Some(NotReady::DiskStalled)).into());
        metrics.cut_off.set((fault == Some(NotReady::CutOff)).into());
        metrics.unreachable_brokers.set(unreachable as u64);
        fault
    }

    fn is_cut_off(&self) -> bool {
        let control = self.control();
        let most_are_suspended = || {
            let shards = || self.node.shards.iter();
            let suspended: u64 = shards().map(|it| it.metrics.suspended_replicas.get()).sum();
            2 * suspended > shards().map(|it| it.replicated.load(Relaxed)).sum()
        };
        let is_fenced_unawares = self.active.get() && control.fenced_at() > control.index();
        match control.contact() {
            Contact::InTouch => false,
            Contact::NoMajority => is_fenced_unawares,
            Contact::Lost => is_fenced_unawares || most_are_suspended(),
        }
    }
}
