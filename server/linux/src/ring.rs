//! A thread's io_uring ring, and the owner of everything that the kernel is still using.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::oneshot;
use io_uring::squeue::Entry;
use io_uring::types::{SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode};
use skidway_host::IoFuture;
use slab::Slab;

use crate::placement::CpuList;
use crate::readiness::Readiness;
use crate::zero_copy::ZeroCopySend;

const SUBMISSION_ENTRIES: u32 = 256;

/// More than these are not lost: the kernel keeps them until there is room.
const COMPLETION_ENTRIES: u32 = 1024;

/// The kernel may post as few as 20 completions in a call. A turn therefore calls again, up to this
/// often, so that a disk's completion behind those of sockets does not wait for a whole round of
/// tasks.
const CALLS_PER_TURN: usize = 16;

/// Marks an entry whose completion nobody waits for.
const IGNORED: u64 = u64::MAX;

/// Work for the kernel that may take several submissions.
///
/// # Safety
/// The memory and the descriptor that an entry names must stay valid, wherever the value is moved,
/// until [`Operation::advance`] is called.
pub(crate) unsafe trait Operation: Sized + 'static {
    type Output;

    /// What to submit next.
    fn entry(&mut self) -> Entry;

    /// Takes the result of the last entry, and either ends or asks for another.
    fn advance(self, result: io::Result<usize>) -> ControlFlow<io::Result<Self::Output>, Self>;
}

/// An operation of any type, with the channel for its result.
trait InFlight {
    fn complete(self: Box<Self>, result: io::Result<usize>, ring: &Ring);
}

impl<O: Operation> InFlight for (O, oneshot::Sender<io::Result<O::Output>>) {
    fn complete(self: Box<Self>, result: io::Result<usize>, ring: &Ring) {
        let (operation, reply) = *self;
        match operation.advance(result) {
            ControlFlow::Continue(operation) => ring.queue_operation(operation, reply),
            ControlFlow::Break(output) => drop(reply.send(output)),
        }
    }
}

/// An operation of one entry. `finish` owns what the entry points at.
struct SingleEntry<F> {
    entry: Entry,
    finish: F,
}

// SAFETY: `Ring::start_entry` makes its caller promise it.
unsafe impl<T, F: FnOnce(usize) -> T + 'static> Operation for SingleEntry<F> {
    type Output = T;

    fn entry(&mut self) -> Entry {
        self.entry.clone()
    }

    fn advance(self, result: io::Result<usize>) -> ControlFlow<io::Result<T>, Self> {
        ControlFlow::Break(result.map(self.finish))
    }
}

/// What a completion's `user_data` stands for.
enum Slot {
    Operation(Box<dyn InFlight>),
    Watch(Rc<Readiness>),
    ZeroCopySend(Box<ZeroCopySend>),
}

/// Entries wait here until [`Ring::turn`] submits them all in one system call.
pub(crate) struct Ring {
    uring: RefCell<IoUring>,
    queued: RefCell<VecDeque<Entry>>,
    slots: RefCell<Slab<Slot>>,
    enter_flags: EnterFlags,
}

impl Ring {
    /// A ring for the calling thread. The kernel's workers for it run on `cpus`.
    pub(crate) fn new(cpus: &CpuList) -> io::Result<Self> {
        // With deferred task work the kernel never interrupts the thread to post a completion. It
        // raises a flag in shared memory, so a busy thread can look without a system call.
        let uring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)?;
        uring.submit()?;
        uring.submitter().register_iowq_aff(&cpus.to_mask())?;
        let mut enter_flags = EnterFlags::GETEVENTS | EnterFlags::EXT_ARG;
        // Otherwise an idle thread counts as waiting for the disk, and shows as 100% iowait.
        enter_flags.set(EnterFlags::NO_IOWAIT, uring.params().is_feature_no_iowait());
        Ok(Self {
            uring: RefCell::new(uring),
            queued: RefCell::default(),
            slots: RefCell::default(),
            enter_flags,
        })
    }

    /// Runs `operation` to its end, even if the future is dropped.
    pub(crate) fn start<O: Operation>(&self, operation: O) -> IoFuture<O::Output> {
        let (reply, output) = oneshot::channel();
        self.queue_operation(operation, reply);
        Box::pin(async { output.await.map_err(io::Error::other)? })
    }

    /// Runs one entry, and gives its result to `finish` if it succeeds.
    ///
    /// # Safety
    /// The memory and the descriptor that `entry` names must stay valid while `finish` exists.
    pub(crate) unsafe fn start_entry<T: 'static>(
        &self,
        entry: Entry,
        finish: impl FnOnce(usize) -> T + 'static,
    ) -> IoFuture<T> {
        self.start(SingleEntry { entry, finish })
    }

    /// Keeps `readiness` up to date until it is abandoned and [`Ring::cancel`] gets the key.
    pub(crate) fn watch(&self, readiness: Rc<Readiness>) -> usize {
        self.submit(readiness.entry(), Slot::Watch(readiness))
    }

    /// Submits `send`, and keeps it until the kernel is done with its buffers.
    pub(crate) fn send_zero_copy(&self, mut send: Box<ZeroCopySend>) {
        self.submit(send.entry(), Slot::ZeroCopySend(send));
    }

    /// Ends a watch. Its slot is freed by its last completion. If another entry reuses the key
    /// before this cancellation is submitted, that entry is queued after it and so is not
    /// cancelled.
    pub(crate) fn cancel(&self, key: usize) {
        self.queue(opcode::AsyncCancel::new(key as u64).build(), IGNORED);
    }

    /// Submits what is queued, waits up to `timeout` (`None`: for ever) unless something has
    /// completed, and wakes the tasks concerned. With nothing to do it makes no system call.
    pub(crate) fn turn(&self, mut timeout: Option<Duration>) {
        for _ in 0..CALLS_PER_TURN {
            if !self.fill_submissions() && timeout == Some(Duration::ZERO) {
                break;
            }
            if !self.queued.borrow().is_empty() {
                timeout = Some(Duration::ZERO);
            }
            self.enter(timeout.replace(Duration::ZERO));
            while let Some(completion) = self.next_completion() {
                self.dispatch(&completion);
            }
        }
    }

    /// Waits until every operation has ended and the kernel has released every abandoned
    /// descriptor.
    pub(crate) fn drain(&self) {
        let is_outstanding = |(_, slot): (usize, &Slot)| match slot {
            Slot::Operation(_) => true,
            Slot::Watch(readiness) => readiness.is_abandoned(),
            // Its buffers come back only when the other side has read them.
            Slot::ZeroCopySend(send) => send.holds_socket(),
        };
        while self.slots.borrow().iter().any(is_outstanding) {
            self.turn(None);
        }
    }

    fn queue_operation<O: Operation>(
        &self,
        mut operation: O,
        reply: oneshot::Sender<io::Result<O::Output>>,
    ) {
        self.submit(operation.entry(), Slot::Operation(Box::new((operation, reply))));
    }

    /// Queues `entry`, and returns the key of the `slot` that its completions go to.
    #[inline]
    fn submit(&self, entry: Entry, slot: Slot) -> usize {
        let key = self.slots.borrow_mut().insert(slot);
        self.queue(entry, key as u64);
        key
    }

    fn queue(&self, entry: Entry, user_data: u64) {
        self.queued.borrow_mut().push_back(entry.user_data(user_data));
    }

    /// Moves what fits to the submission queue, and says whether the kernel has anything to do.
    fn fill_submissions(&self) -> bool {
        let (mut uring, mut queued) = (self.uring.borrow_mut(), self.queued.borrow_mut());
        let mut submissions = uring.submission();
        // SAFETY: an operation's slot owns what its entry names until it completes. Other entries
        // name no memory.
        while queued.front().is_some_and(|entry| unsafe { submissions.push(entry) }.is_ok()) {
            queued.pop_front();
        }
        !submissions.is_empty() || submissions.taskrun() || submissions.cq_overflow()
    }

    fn enter(&self, timeout: Option<Duration>) {
        let mut uring = self.uring.borrow_mut();
        let count = uring.submission().len() as u32;
        let timespec = timeout.filter(|time| !time.is_zero()).map(Timespec::from);
        let args = match &timespec {
            Some(timespec) => SubmitArgs::new().timespec(timespec),
            None => SubmitArgs::new(),
        };
        let wanted = u32::from(timeout != Some(Duration::ZERO));
        let flags = self.enter_flags.bits();
        // SAFETY: `args` is what `EXT_ARG` calls for, and the entries are as valid as when pushed.
        if let Err(error) = unsafe { uring.submitter().enter(count, wanted, flags, Some(&args)) } {
            // After any of these, what was not submitted is still in the queue for the next call.
            let transient = [libc::ETIME, libc::EINTR, libc::EAGAIN, libc::EBUSY];
            if !transient.contains(&error.raw_os_error().unwrap_or(0)) {
                crate::halt::halt(&format!("io_uring failed: {error}"));
            }
        }
    }

    fn next_completion(&self) -> Option<cqueue::Entry> {
        self.uring.borrow_mut().completion().next()
    }

    fn dispatch(&self, completion: &cqueue::Entry) {
        if completion.user_data() == IGNORED {
            return;
        }
        let (key, result) = (completion.user_data() as usize, completion.result());
        let last = !cqueue::more(completion.flags());
        let mut slots = self.slots.borrow_mut();
        if let Slot::ZeroCopySend(send) = &mut slots[key] {
            send.report(outcome(result));
        }
        match &slots[key] {
            Slot::Watch(readiness) if !readiness.is_abandoned() => {
                readiness.report(result);
                // The kernel ends a multishot poll when it finds the completion queue full.
                if last {
                    self.queue(readiness.entry(), key as u64);
                }
            }
            _ if last => {
                let slot = slots.remove(key);
                // Completing may start another operation, if only to close a file.
                drop(slots);
                if let Slot::Operation(operation) = slot {
                    operation.complete(outcome(result), self);
                }
            }
            _ => {}
        }
    }
}

fn outcome(result: i32) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Operations are left only after a panic, and the kernel may still write to their buffers.
        // It may also still read those of a zero-copy send. So their memory must never be reused.
        for slot in self.slots.get_mut().drain() {
            if !matches!(slot, Slot::Watch(_)) {
                std::mem::forget(slot);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::task::{Context, Waker};

    use super::*;
    use crate::reactor::{Poller, Reactor, Watch};

    #[test]
    fn a_watch_outlives_an_overflow_of_the_completion_queue() {
        if !crate::tests::has_io_uring() {
            return;
        }
        let ring = Rc::new(Ring::new(&CpuList::of_this_thread().unwrap()).unwrap());
        let reactor = Reactor::new(Poller::Ring(Rc::clone(&ring)));
        let (mut writer, reader) = UnixStream::pair().unwrap();
        let watch = Watch::reads(&reactor, &reader).unwrap();
        let is_ready = || watch.read().poll(&Context::from_waker(Waker::noop())).is_ready();
        ring.turn(Some(Duration::ZERO));
        for _ in 0..COMPLETION_ENTRIES {
            ring.queue(opcode::Nop::new().build(), IGNORED);
            ring.fill_submissions();
            ring.enter(Some(Duration::ZERO));
        }
        writer.write_all(b"x").unwrap();
        ring.enter(Some(Duration::ZERO));
        assert!(ring.uring.borrow_mut().submission().cq_overflow());

        for _ in 0..2 {
            ring.turn(Some(Duration::ZERO));
            assert!(is_ready());
            watch.read().clear();
            writer.write_all(b"x").unwrap();
        }
        drop(watch);
        ring.drain();
        assert!(ring.slots.borrow().is_empty());
    }
}
