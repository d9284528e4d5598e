//! TLS for any machine's sockets. Read [`TlsMachine`] first.
//!
//! A secured socket wraps a plain one, so a connection without TLS runs none of this code.

mod certificates;
mod dates;
mod socket;

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use skidway_host::{
    DetachedSocket, Host, IoFuture, Listener, Machine, Network, Notifier, Secured, Socket,
    ThreadMain, ThreadRole, TlsEnd,
};

pub(crate) use self::certificates::{Certificates, TlsError};
use self::socket::TlsSocket;

/// A machine whose threads can [secure](Network::secure) their sockets.
pub(crate) struct TlsMachine<'a> {
    pub(crate) plain: &'a dyn Machine,
    pub(crate) certificates: Arc<Certificates>,
}

impl Machine for TlsMachine<'_> {
    fn notifier(&self) -> io::Result<Arc<dyn Notifier>> {
        self.plain.notifier()
    }

    fn spawn(&self, role: ThreadRole, main: ThreadMain) -> io::Result<()> {
        let certificates = Arc::clone(&self.certificates);
        let main = move |mut host: Host| {
            host.network = Rc::new(TlsNetwork { plain: host.network, certificates });
            main(host)
        };
        self.plain.spawn(role, Box::new(main))
    }
}

struct TlsNetwork {
    plain: Rc<dyn Network>,
    certificates: Arc<Certificates>,
}

impl Network for TlsNetwork {
    fn listen(&self, address: &str) -> IoFuture<Box<dyn Listener>> {
        self.plain.listen(address)
    }

    fn look_up(&self, name: &str) -> IoFuture<Vec<SocketAddr>> {
        self.plain.look_up(name)
    }

    fn connect(&self, address: &str) -> IoFuture<Box<dyn Socket>> {
        self.plain.connect(address)
    }

    fn attach(&self, socket: DetachedSocket) -> io::Result<Box<dyn Socket>> {
        TlsSocket::attach(&*self.plain, socket)
    }

    fn secure(&self, socket: Box<dyn Socket>, end: TlsEnd<'_>) -> IoFuture<Secured> {
        let connection = self.certificates.begin(end);
        Box::pin(async move { TlsSocket::handshake(socket, connection?).await })
    }
}
