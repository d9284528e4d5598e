//! Driving a client with tokio.

use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use futures::future::BoxFuture;
use skidway_dial::{Connector, Lookup};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio::time::{Sleep, sleep};

use super::system::{self, SystemClock};
use super::{Executor, Runtime, Socket};
use crate::{Error, ErrorKind};

impl Executor {
    /// A task on the tokio runtime in which the client is built. That runtime must have I/O and
    /// time enabled, as `#[tokio::main]` has.
    pub fn tokio() -> Self {
        Self::system(|core| {
            let runtime = Handle::try_current().map_err(|_| {
                let advice = "no tokio runtime is running here: build the client within one, or \
                              give its builder another executor";
                Error::new(ErrorKind::InvalidState, advice)
            })?;
            runtime.spawn(core.drive(Tokio::default()));
            Ok(())
        })
    }

    /// A thread of the client's own, which ends with it. This suits any other async runtime, and
    /// keeps a consumer's heartbeats going while the caller's threads are all busy.
    pub fn thread() -> Self {
        Self::system(|core| {
            let failed = |cause| {
                let message = format_args!("cannot start the client's thread: {cause}");
                Error::new(ErrorKind::Closed, message)
            };
            let (started, outcome) = std::sync::mpsc::channel();
            let thread = std::thread::Builder::new().name("skidway-client".to_owned());
            // The runtime is made on the thread, because dropping one within another panics.
            let main = move || match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    drop(started);
                    runtime.block_on(core.drive(Tokio::default()));
                }
                Err(cause) => drop(started.send(cause)),
            };
            thread.spawn(main).map_err(failed)?;
            outcome.recv().map_or(Ok(()), |cause| Err(failed(cause)))
        })
    }
}

#[derive(Default)]
struct Tokio {
    timer: Option<(Duration, Pin<Box<Sleep>>)>,
}

impl Connector for Tokio {
    type Socket = TcpStream;
    type Attempt = BoxFuture<'static, io::Result<TcpStream>>;

    fn look_up(&mut self, lookup: Lookup) {
        system::look_up(lookup);
    }

    fn connect(&mut self, address: SocketAddr) -> Self::Attempt {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(stream)
        })
    }
}

impl Runtime for Tokio {
    fn poll_timer(&mut self, cx: &mut Context<'_>, deadline: Duration) -> Poll<()> {
        let never = || (Duration::MAX, Box::pin(sleep(Duration::ZERO)));
        let (armed, timer) = self.timer.get_or_insert_with(never);
        if *armed != deadline {
            *armed = deadline;
            let left = SystemClock::until(deadline);
            timer.as_mut().reset(tokio::time::Instant::now() + left);
        }
        let fired = timer.as_mut().poll(cx);
        if fired.is_ready() {
            *armed = Duration::MAX;
        }
        fired
    }
}

impl Socket for TcpStream {
    fn poll_recv(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        pin!(self.read_buf(into)).poll(cx)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(self).poll_write(cx, bytes)
    }
}
