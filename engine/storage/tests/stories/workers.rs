//! Recovery on several threads.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use skidway_host::{Host, LocalFuture};
use skidway_sim::{DiskOperation, PowerLoss, SimMachine};
use skidway_storage::{DataDir, DataDirs, OpenError, RecoveryJob, RecoveryLimits, RecoveryWorkers};

use crate::node::{Node, ROOT, SMALL};

const LOGS: i32 = 200;

pub(crate) struct Workers {
    caller: Host,
    /// Each with the count of jobs that it was given.
    threads: Vec<(Host, Cell<usize>)>,
    running: Rc<Cell<usize>>,
}

impl Workers {
    pub(crate) fn new(machine: &SimMachine, count: usize) -> Self {
        let threads = (0..count).map(|_| (machine.host(), Cell::new(0))).collect();
        Self { caller: machine.host(), threads, running: Rc::default() }
    }

    /// Opens the data directory for as many shards as there are workers.
    pub(crate) async fn open(&self, limits: RecoveryLimits) -> Result<DataDir, OpenError> {
        let paths = [PathBuf::from(ROOT)];
        let dirs = DataDirs::open_on(&self.caller, &paths, self.count(), self, limits).await?;
        Ok(dirs.main().clone())
    }
}

impl RecoveryWorkers for Workers {
    fn count(&self) -> usize {
        self.threads.len()
    }

    fn run(&self, index: usize, job: RecoveryJob) -> LocalFuture<()> {
        let ((host, jobs), running) = (&self.threads[index], Rc::clone(&self.running));
        jobs.update(|count| count + 1);
        running.update(|count| count + 1);
        let ((sender, done), work) = (oneshot::channel(), job(host.clone()));
        host.spawn(async move {
            work.await;
            running.update(|count| count - 1);
            _ = sender.send(());
        });
        Box::pin(async { _ = done.await })
    }
}

/// A node with one shard, whose many logs each have a record in the journal only.
fn crashed_with_a_full_journal() -> Node {
    let mut node = Node::with(1, |node| {
        (node.config.journal_bytes, node.config.memory) = (4 << 20, 64 << 20);
    });
    (0..LOGS).for_each(|index| drop(node.produce(&node.log(index), 1, SMALL)));
    node.lose_power(PowerLoss::LoseAll);
    assert!(node.segments().is_empty());
    node
}

#[test]
fn the_logs_of_one_journal_are_recovered_on_all_workers() {
    let time_with = |count| {
        let mut node = crashed_with_a_full_journal();
        let slow = Duration::from_millis(10);
        node.disk().set_latency(slow..slow * 11 / 10);
        let (workers, began) = (Workers::new(&node.machine, count), node.sim.elapsed());
        node.wait(workers.open(RecoveryLimits { memory: 16 << 30, open_files: 4096 })).unwrap();
        let took = node.sim.elapsed() - began;
        assert!(workers.threads.iter().all(|(_, jobs)| jobs.get() > 0));
        node.reboot();
        assert!((0..LOGS).all(|index| node.log(index).end().0 == 1));
        took
    };
    let (one, many) = (time_with(1), time_with(16));
    assert!(many < one / 2, "{one:?} and {many:?}");
}

#[test]
fn many_workers_together_stay_within_the_node_s_open_files() {
    let node = crashed_with_a_full_journal();
    node.disk().reset_stats();
    let limits = RecoveryLimits { memory: 16 << 30, open_files: 40 };
    node.wait(Workers::new(&node.machine, 64).open(limits)).unwrap();
    assert!(node.disk().stats().peak_open_files <= limits.open_files / 2);
}

#[test]
fn no_job_outlives_a_recovery_that_fails() {
    let mut node = crashed_with_a_full_journal();
    let workers = Workers::new(&node.machine, 4);
    let (disk, clock, running) = (node.disk(), &workers.caller, &workers.running);
    let fail = async {
        while running.get() < 8 {
            clock.sleep(Duration::from_micros(100)).await;
        }
        disk.fail_next(DiskOperation::Write);
    };
    let open = async { (workers.open(RecoveryLimits::default()).await.err(), running.get()) };
    let (outcome, ()) = node.wait(futures::future::join(open, fail));
    assert!(matches!(outcome, (Some(OpenError::Io { .. }), 0)), "{outcome:?}");
    node.disk().mend();
    node.reboot();
    assert!((0..LOGS).all(|index| node.log(index).end().0 == 1));
}
