//! Telling the controller of changes to the ISR, resignations and log ends, in batches.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::Signal;
use skidway_metadata::{IsrChange, LogReport, Request, Resignation};
use skidway_records::{LeaderEpoch, PartitionId};
use skidway_shard::ShardEnv;

/// Whatever is lost is noticed again by a later round.
const ASK_TIMEOUT: Duration = Duration::from_secs(2);

/// What is yet to be said to the controller: the latest request for each partition.
#[derive(Default)]
pub(crate) struct AlterPartitionQueue {
    unsent: RefCell<Unsent>,
    added: Signal,
}

#[derive(Default)]
struct Unsent {
    isr_changes: BTreeMap<PartitionId, IsrChange>,
    log_reports: BTreeMap<PartitionId, LogReport>,
    resignations: BTreeMap<PartitionId, Resignation>,
    rejections: BTreeMap<PartitionId, (PartitionId, LeaderEpoch)>,
}

impl AlterPartitionQueue {
    pub(crate) fn change_isr(&self, change: IsrChange) {
        self.unsent.borrow_mut().isr_changes.insert(change.partition, change);
        self.added.raise();
    }

    pub(crate) fn report_log(&self, report: LogReport) {
        self.unsent.borrow_mut().log_reports.insert(report.partition, report);
        self.added.raise();
    }

    pub(crate) fn reject_leader(&self, partition: PartitionId, epoch: LeaderEpoch) {
        self.unsent.borrow_mut().rejections.insert(partition, (partition, epoch));
        self.added.raise();
    }

    pub(crate) fn resign(&self, resignation: Resignation) {
        self.unsent.borrow_mut().resignations.insert(resignation.partition, resignation);
        self.added.raise();
    }
}

pub(crate) async fn tell_controller(env: Rc<ShardEnv>, queue: Rc<AlterPartitionQueue>) {
    fn values<T>(map: BTreeMap<PartitionId, T>) -> Option<Vec<T>> {
        (!map.is_empty()).then(|| map.into_values().collect())
    }
    loop {
        let added = queue.added.next();
        let (unsent, sender) = (queue.unsent.take(), env.sender());
        let requests = [
            values(unsent.resignations).map(|all| Request::Resign(sender, all)),
            values(unsent.rejections).map(|all| Request::RejectLeaders(sender, all)),
            values(unsent.log_reports).map(|all| Request::ReportLogEnds(sender, all)),
            values(unsent.isr_changes).map(|all| Request::ChangeIsr(sender, all)),
        ];
        for request in requests.into_iter().flatten() {
            let deadline = env.host.now() + ASK_TIMEOUT;
            // The metadata shows what came of it, so the reply doesn't matter.
            let ask = move |control: Rc<skidway_controller::ControllerHandle>| async move {
                drop(control.ask(&request, deadline).await);
            };
            env.on_controller(ask).await;
        }
        added.await;
    }
}
