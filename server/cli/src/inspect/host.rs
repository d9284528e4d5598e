//! A host for code that only reads files, so that `inspect` needs no io_uring.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use futures::FutureExt;
use futures::future::{pending, ready};
use skidway_host::{
    Clock, DetachedSocket, Disk, Host, Instant, IoFuture, Listener, LocalFuture, Network, Socket,
    System,
};

/// It has `disk`, a clock that stands still, no network and no tasks.
pub(super) fn over(disk: impl Disk + 'static) -> Host {
    Host {
        disk: Rc::new(disk),
        clock: Rc::new(NullHost),
        network: Rc::new(NullHost),
        system: Rc::new(NullHost),
    }
}

struct NullHost;

impl Clock for NullHost {
    fn now(&self) -> Instant {
        Instant::from_nanos(0)
    }

    fn unix_millis(&self) -> i64 {
        UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
    }

    fn sleep_until(&self, _: Instant) -> LocalFuture<()> {
        pending().boxed_local()
    }
}

impl Network for NullHost {
    fn listen(&self, _: &str) -> IoFuture<Box<dyn Listener>> {
        ready(Err(io::ErrorKind::Unsupported.into())).boxed_local()
    }

    fn look_up(&self, _: &str) -> IoFuture<Vec<SocketAddr>> {
        ready(Err(io::ErrorKind::Unsupported.into())).boxed_local()
    }

    fn connect(&self, _: &str) -> IoFuture<Box<dyn Socket>> {
        ready(Err(io::ErrorKind::Unsupported.into())).boxed_local()
    }

    fn attach(&self, _: DetachedSocket) -> io::Result<Box<dyn Socket>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl System for NullHost {
    fn spawn(&self, _: LocalFuture<()>) {
        unreachable!("recovery starts no task");
    }

    fn yield_now(&self) -> LocalFuture<()> {
        ready(()).boxed_local()
    }

    fn random(&self) -> u64 {
        RandomState::new().hash_one(())
    }

    fn boot_id(&self) -> u128 {
        0
    }

    fn halt(&self, reason: &str) {
        unreachable!("recovery returns its errors, but halted: {reason}");
    }
}
