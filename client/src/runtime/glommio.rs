//! Driving a client with glommio.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures::future::LocalBoxFuture;
use futures::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use glommio::timer::Timer;
use skidway_dial::{Connector, Lookup};

use super::system::{self, SystemClock};
use super::{Executor, Runtime, Socket};
use crate::time::Clock;

/// glommio can park with runnable tasks. This bounds how long the client's task would be stuck.
const MAX_SLEEP: Duration = Duration::from_millis(101);

const READ_SIZE: usize = 64 << 10;

impl Executor {
    /// A task on the glommio executor, and in the task queue, in which the client is built.
    ///
    /// # Panics
    /// Building the client panics if this thread is running no glommio executor.
    pub fn glommio() -> Self {
        Self::system(|core| {
            glommio::spawn_local(core.drive(Glommio::default())).detach();
            Ok(())
        })
    }
}

#[derive(Default)]
struct Glommio {
    timer: Option<(Duration, Timer)>,
}

impl Connector for Glommio {
    type Socket = Stream;
    type Attempt = LocalBoxFuture<'static, io::Result<Stream>>;

    fn look_up(&mut self, lookup: Lookup) {
        system::look_up(lookup);
    }

    fn connect(&mut self, address: SocketAddr) -> Self::Attempt {
        Box::pin(async move {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let scratch = vec![0; READ_SIZE].into();
            Ok(Stream { socket, scratch })
        })
    }
}

impl Runtime for Glommio {
    /// A glommio timer registers anew with every poll, so each is polled only once.
    fn poll_timer(&mut self, cx: &mut Context<'_>, deadline: Duration) -> Poll<()> {
        let now = SystemClock.now();
        if now >= deadline {
            return Poll::Ready(());
        }
        if !matches!(self.timer, Some((fires, _)) if now < fires && fires <= deadline) {
            let pause = SystemClock::until(deadline).min(MAX_SLEEP);
            let (_, timer) = self.timer.insert((now + pause, Timer::new(pause)));
            return Pin::new(timer).poll(cx).map(drop);
        }
        Poll::Pending
    }
}

struct Stream {
    socket: TcpStream,
    /// glommio reads only into initialised memory.
    scratch: Box<[u8]>,
}

impl Socket for Stream {
    fn poll_recv(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        let room = &mut self.scratch[..READ_SIZE.min(into.capacity() - into.len())];
        let size = ready!(Pin::new(&mut self.socket).poll_read(cx, room))?;
        into.extend_from_slice(&room[..size]);
        Poll::Ready(Ok(size))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }
}
