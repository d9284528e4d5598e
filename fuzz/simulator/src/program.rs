//! Runs `skidway-client` on the simulated host: its clock, its sockets and its one task.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use futures::future::{AbortHandle, abortable};
use futures::{FutureExt, TryFutureExt};
use skidway_client::__driver::{self as driver, Clock, Connector, Core, Lookup, Runtime, Socket};
use skidway_client::Executor;
use skidway_host::{Host, Instant, IoFuture, LocalFuture};
use skidway_records::NodeId;

use crate::cluster::client_address;

/// Changes the bytes that a socket has just received.
type Garble = Rc<dyn Fn(&mut [u8])>;

/// A process that uses the client library. Dropping it is a crash: its clients stop at once, and
/// say nothing more to any broker.
pub struct Program {
    executor: Executor,
    state: Rc<ProgramState>,
}

struct ProgramState {
    host: Host,
    garble: RefCell<Option<Garble>>,
    drivers: RefCell<Vec<AbortHandle>>,
}

thread_local! {
    /// The library needs a clock that is `Send`, so it gets a key into this map.
    static PROGRAMS: RefCell<BTreeMap<u64, Rc<ProgramState>>> = RefCell::default();
}

struct Key(u64);

impl Program {
    /// A program on `host`, whose clients take their randomness from `rng`.
    pub fn new(host: &Host, rng: &mut Rng) -> Self {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let key = Arc::new(Key(KEYS.fetch_add(1, Ordering::Relaxed)));
        let state = Rc::new(ProgramState {
            host: host.clone(),
            garble: RefCell::default(),
            drivers: RefCell::default(),
        });
        PROGRAMS.with_borrow_mut(|programs| programs.insert(key.0, Rc::clone(&state)));
        let start = Arc::clone(&key);
        let executor = driver::executor(key, rng.u64(..), move |core| start.drive(core));
        Self { executor, state }
    }

    /// What to give a client's builder.
    pub fn executor(&self) -> Executor {
        self.executor.clone()
    }

    /// The bootstrap list of these brokers.
    pub fn bootstrap(brokers: &[NodeId]) -> String {
        Vec::from_iter(brokers.iter().copied().map(client_address)).join(",")
    }

    /// Passes all that its clients receive from now on through `garble`.
    pub fn garble(&self, garble: impl Fn(&mut [u8]) + 'static) {
        self.state.garble.replace(Some(Rc::new(garble)));
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.state.drivers.take().iter().for_each(AbortHandle::abort);
    }
}

impl Key {
    fn state(&self) -> Rc<ProgramState> {
        PROGRAMS.with_borrow(|programs| Rc::clone(&programs[&self.0]))
    }

    fn drive(&self, core: Core) {
        let state = self.state();
        let (driving, handle) =
            abortable(core.drive(Driver { state: Rc::clone(&state), timer: None }));
        state.drivers.borrow_mut().push(handle);
        state.host.spawn(driving.map(drop));
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        drop(PROGRAMS.try_with(|programs| programs.borrow_mut().remove(&self.0)));
    }
}

impl Clock for Key {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.state().host.now().as_nanos())
    }

    fn unix_millis(&self) -> i64 {
        self.state().host.clock.unix_millis()
    }
}

struct Driver {
    state: Rc<ProgramState>,
    timer: Option<(Duration, LocalFuture<()>)>,
}

impl Connector for Driver {
    type Socket = Connection;
    type Attempt = IoFuture<Connection>;

    fn look_up(&mut self, lookup: Lookup) {
        let host = &self.state.host;
        let mut found = host.network.look_up(lookup.name());
        match (&mut found).now_or_never() {
            Some(found) => lookup.finish(found),
            None => host.spawn(found.map(|found| lookup.finish(found))),
        }
    }

    fn connect(&mut self, address: SocketAddr) -> Self::Attempt {
        let state = Rc::clone(&self.state);
        let dialled = state.host.network.connect(&address.to_string());
        Box::pin(dialled.map_ok(|socket| Connection { socket, state, unsent: VecDeque::new() }))
    }
}

impl Runtime for Driver {
    fn poll_timer(&mut self, cx: &mut Context<'_>, deadline: Duration) -> Poll<()> {
        self.timer.take_if(|(set, _)| *set != deadline);
        let (_, sleep) = self.timer.get_or_insert_with(|| {
            let nanos = deadline.as_nanos().try_into().unwrap_or(u64::MAX);
            let clock = &self.state.host.clock;
            (deadline, clock.sleep_until(Instant::from_nanos(nanos)))
        });
        sleep.poll_unpin(cx).map(|()| self.timer = None)
    }
}

struct Connection {
    socket: Box<dyn skidway_host::Socket>,
    state: Rc<ProgramState>,
    unsent: VecDeque<Bytes>,
}

impl Socket for Connection {
    fn poll_recv(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        let (start, room) = (into.len(), into.capacity() - into.len());
        let size = ready!(self.socket.poll_recv(cx, into, room))?;
        if let Some(garble) = &*self.state.garble.borrow() {
            garble(&mut into[start..]);
        }
        Poll::Ready(Ok(size))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_flush(cx))?;
        self.unsent.push_back(Bytes::copy_from_slice(bytes));
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.unsent.is_empty() {
            Poll::Ready(Ok(()))
        } else {
            self.socket.poll_send(cx, &mut self.unsent)
        }
    }
}
