//! Spreading recovery over a node's threads, within the node's memory and open files.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use skidway_host::{Host, LocalFuture, Signal};

use crate::open_error::OpenError;
use crate::timeout_disk::with_disk_timeout;

/// The most jobs that one worker has at a time.
const JOBS_PER_WORKER: usize = 16;
/// What a job needs for the log that it is reading.
const MEMORY_PER_JOB: usize = 2 << 20;
const FILES_PER_JOB: usize = 2;
/// More would save little mail, and could leave one worker with all the large logs.
const MOST_ITEMS_PER_JOB: usize = 16;

/// A piece of recovery. It is called on a worker's thread, with that thread's host.
pub type RecoveryJob = Box<dyn FnOnce(Host) -> LocalFuture<()> + Send>;

/// The threads that recover a node's logs.
pub trait RecoveryWorkers {
    /// How many there are: at least one.
    fn count(&self) -> usize;

    /// Runs `job` on one of them, beside any others that it has. Completes when the job has ended.
    fn run(&self, index: usize, job: RecoveryJob) -> LocalFuture<()>;
}

/// A thread that does its own recovery.
impl RecoveryWorkers for Host {
    fn count(&self) -> usize {
        1
    }

    fn run(&self, _: usize, job: RecoveryJob) -> LocalFuture<()> {
        job(self.clone())
    }
}

/// What a node may use in all. Recovery stays within it however many workers there are, except that
/// it holds at least one whole journal.
#[derive(Clone, Copy, Debug)]
pub struct RecoveryLimits {
    /// In bytes.
    pub memory: usize,
    /// Open files.
    pub open_files: usize,
}

impl Default for RecoveryLimits {
    fn default() -> Self {
        Self { memory: 256 << 20, open_files: 1024 }
    }
}

/// Decides when and where the jobs of all of a node's directories run.
pub(crate) struct Scheduler<'a> {
    workers: &'a dyn RecoveryWorkers,
    most_jobs: usize,
    /// A worker's index for each further job that it may be given.
    free_workers: RefCell<VecDeque<usize>>,
    /// For the checkpoints and journals that are being read.
    file_memory: u64,
    free_file_memory: Cell<u64>,
    /// Only the first of those who wait for a worker, or for memory, waits for `freed`.
    worker_queue: futures::lock::Mutex<()>,
    memory_queue: futures::lock::Mutex<()>,
    freed: Signal,
}

impl<'a> Scheduler<'a> {
    pub(crate) fn new(workers: &'a dyn RecoveryWorkers, limits: RecoveryLimits) -> Self {
        let affordable =
            (limits.memory / 4 / MEMORY_PER_JOB).min(limits.open_files / 2 / FILES_PER_JOB);
        let most_jobs = affordable.clamp(1, JOBS_PER_WORKER * workers.count());
        let file_memory = limits.memory as u64 / 2;
        Self {
            workers,
            most_jobs,
            free_workers: RefCell::new((0..most_jobs).map(|job| job % workers.count()).collect()),
            file_memory,
            free_file_memory: Cell::new(file_memory),
            worker_queue: Default::default(),
            memory_queue: Default::default(),
            freed: Signal::default(),
        }
    }

    /// The jobs of one directory. With `has_timeout`, they fail if its disk gives no answer.
    pub(crate) fn jobs(&'a self, has_timeout: bool) -> Jobs<'a> {
        Jobs { scheduler: self, has_timeout, failure: RefCell::default() }
    }
}

/// Memory for the contents of files, until it is dropped.
pub(super) struct FileMemory<'a>(&'a Scheduler<'a>, u64);

impl Drop for FileMemory<'_> {
    fn drop(&mut self) {
        self.0.free_file_memory.update(|free| free + self.1);
        self.0.freed.raise();
    }
}

/// A job of the directory has failed. [`Jobs::explain`] has the error.
pub(super) struct JobFailed;

/// The jobs of one directory. After one has failed no other starts. Await them all even so, or they
/// would go on changing a directory that is no longer locked.
pub(crate) struct Jobs<'a> {
    scheduler: &'a Scheduler<'a>,
    has_timeout: bool,
    failure: RefCell<Option<OpenError>>,
}

impl Jobs<'_> {
    /// Waits until files of this many bytes may be read, and decoded beside them.
    pub(super) async fn memory_for(&self, file_bytes: u64) -> FileMemory<'_> {
        let scheduler = self.scheduler;
        let bytes = file_bytes.saturating_mul(2).min(scheduler.file_memory);
        let _first = scheduler.memory_queue.lock().await;
        scheduler.freed.until(|| scheduler.free_file_memory.get() >= bytes).await;
        scheduler.free_file_memory.update(|free| free - bytes);
        FileMemory(scheduler, bytes)
    }

    /// Runs `job` on the next worker that is free.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(&Host) -> Result<T, OpenError> + Send + 'static,
    ) -> Result<T, JobFailed> {
        let Scheduler { workers, free_workers, worker_queue, freed, .. } = self.scheduler;
        let first = worker_queue.lock().await;
        freed.until(|| !free_workers.borrow().is_empty()).await;
        if self.failure.borrow().is_some() {
            return Err(JobFailed);
        }
        let worker = free_workers.borrow_mut().pop_front().expect("one is free");
        drop(first);

        // A channel would wake this thread's task from another thread.
        let outcome = Arc::new(Mutex::new(None));
        let (sender, has_timeout) = (Arc::clone(&outcome), self.has_timeout);
        let job = move |host: Host| -> LocalFuture<()> {
            let host = if has_timeout { with_disk_timeout(&host) } else { host };
            Box::pin(async move {
                let result = job(&host).await;
                *sender.lock().expect("a panic ends the process") = Some(result);
            })
        };
        workers.run(worker, Box::new(job)).await;
        free_workers.borrow_mut().push_back(worker);
        freed.raise();
        let outcome = outcome.lock().expect("a panic ends the process").take();
        outcome.expect("a worker runs its job to the end").map_err(|error| {
            self.failure.borrow_mut().get_or_insert(error);
            JobFailed
        })
    }

    /// Does `step` to each of `items`, on all the workers.
    pub(super) async fn map<I: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<I>,
        step: impl AsyncFn(&Host, I) -> Result<T, OpenError> + Copy + Send + 'static,
    ) -> Result<Vec<T>, JobFailed> {
        let size = (items.len() / self.scheduler.most_jobs).clamp(1, MOST_ITEMS_PER_JOB);
        let (mut all, mut items) = (Vec::with_capacity(items.len()), items.into_iter());
        let next = || Some(Vec::from_iter(items.by_ref().take(size))).filter(|it| !it.is_empty());
        let jobs = std::iter::from_fn(next).map(|items| {
            self.run(async move |host: &Host| {
                let mut done = Vec::with_capacity(items.len());
                for item in items {
                    done.push(step(host, item).await?);
                }
                Ok(done)
            })
        });
        for done in join_all(jobs).await {
            all.extend(done?);
        }
        Ok(all)
    }

    /// The error of the first job that failed.
    pub(super) fn explain(&self, _: JobFailed) -> OpenError {
        self.failure.take().expect("a job has failed")
    }
}
