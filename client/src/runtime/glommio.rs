//! Driving a client with glommio.

use std::io;
use std::net::ToSocketAddrs;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures::future::LocalBoxFuture;
use futures::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use glommio::timer::Timer;

use super::system::SystemClock;
use super::{Executor, Runtime, Socket};
use crate::time::Clock;

/// glommio can park with runnable tasks. This bounds how long the client's would be stuck.
const BACKSTOP: Duration = Duration::from_millis(101);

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

impl Runtime for Glommio {
    type Socket = Stream;
    type Dial = LocalBoxFuture<'static, io::Result<Stream>>;

    fn dial(&mut self, address: &str) -> Self::Dial {
        Box::pin(dial(address.to_owned()))
    }

    /// A glommio timer registers anew with every poll, so each is polled only once.
    fn poll_timer(&mut self, cx: &mut Context<'_>, deadline: Duration) -> Poll<()> {
        let now = SystemClock.now();
        if now >= deadline {
            return Poll::Ready(());
        }
        if !matches!(self.timer, Some((fires, _)) if now < fires && fires <= deadline) {
            let pause = SystemClock::until(deadline).min(BACKSTOP);
            let (_, timer) = self.timer.insert((now + pause, Timer::new(pause)));
            return Pin::new(timer).poll(cx).map(drop);
        }
        Poll::Pending
    }
}

/// Tries each of a name's addresses, where glommio would try only the first.
async fn dial(address: String) -> io::Result<Stream> {
    let candidates = match address.parse() {
        Ok(literal) => vec![literal],
        Err(_) => {
            let resolve = move || address.to_socket_addrs().map(Vec::from_iter);
            glommio::executor().spawn_blocking(resolve).await?
        }
    };
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    for candidate in candidates {
        match TcpStream::connect(candidate).await {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                let scratch = vec![0; READ_SIZE].into();
                return Ok(Stream { socket, scratch });
            }
            Err(cause) => failure = cause.into(),
        }
    }
    Err(failure)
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
