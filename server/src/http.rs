//! Just enough HTTP for probes, scrapers and one page: one `GET` a connection, on one thread that never
//! waits for any one client.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

/// A further connection closes the oldest, so clients that hang can't keep a probe out.
pub(crate) const MOST_CONNECTIONS: usize = 32;
const LARGEST_REQUEST: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
const LISTENER: Token = Token(0);

/// A page may load only this port's own files, so a name that got into its markup could run nothing.
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'";

type Route<'a> = dyn FnMut(Target<'_>) -> Response + 'a;

/// What a request asks for.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub(crate) path: &'a str,
    query: &'a str,
}

impl Target<'_> {
    /// The value of a parameter, which is encoded as browsers encode a form.
    pub(crate) fn parameter(&self, name: &str) -> Option<String> {
        let mut pairs = self.query.split('&').filter_map(|it| it.split_once('='));
        let value = pairs.find(|&(key, _)| key == name)?.1.replace('+', " ");
        let mut pieces = value.split('%');
        let mut bytes = Vec::from(pieces.next()?);
        for piece in pieces {
            let (hex, rest) = piece.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(hex, 16).ok()?);
            bytes.extend(rest.bytes());
        }
        String::from_utf8(bytes).ok()
    }
}

pub(crate) struct Response {
    pub(crate) status: &'static str,
    pub(crate) content_type: &'static str,
    pub(crate) body: String,
}

impl Response {
    pub(crate) fn text(status: &'static str, line: impl std::fmt::Display) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{line}\n"),
        }
    }

    fn encode(&self, with_body: bool) -> Vec<u8> {
        let (status, content_type, length) = (self.status, self.content_type, self.body.len());
        let body = if with_body { &self.body } else { "" };
        format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
             Content-Security-Policy: {POLICY}\r\nX-Content-Type-Options: nosniff\r\n\
             Cache-Control: no-store\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{body}"
        )
        .into()
    }
}

pub(crate) struct Server {
    poll: Poll,
    listener: TcpListener,
    /// Tokens count up, so the first is the oldest.
    exchanges: BTreeMap<Token, Exchange>,
    latest: Token,
}

impl Server {
    pub(crate) fn new(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener);
        let poll = Poll::new()?;
        (poll.registry()).register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Self {
            poll,
            listener,
            exchanges: BTreeMap::new(),
            latest: LISTENER,
        })
    }

    /// Answers each request with what `route` makes of its target. It returns only if epoll fails.
    pub(crate) fn run(mut self, route: &mut Route<'_>) -> io::Error {
        let mut events = Events::with_capacity(MOST_CONNECTIONS + 1);
        let mut backlog = false;
        loop {
            let tick = (backlog || !self.exchanges.is_empty()).then_some(Duration::from_secs(1));
            match self.poll.poll(&mut events, tick) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return error,
                _ => {}
            }
            for event in &events {
                self.advance(event.token(), route);
            }
            (self.exchanges).retain(|_, exchange| exchange.since.elapsed() < PATIENCE);
            // The listener is not reported again after an error such as too many open files.
            backlog = self.accept_all(route).kind() != ErrorKind::WouldBlock;
        }
    }

    fn accept_all(&mut self, route: &mut Route<'_>) -> io::Error {
        loop {
            if let Err(error) = self.accept() {
                return error;
            }
            self.advance(self.latest, route);
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        let (mut stream, _) = self.listener.accept()?;
        self.latest.0 += 1;
        let interest = Interest::READABLE | Interest::WRITABLE;
        (self.poll.registry()).register(&mut stream, self.latest, interest)?;
        if self.exchanges.len() == MOST_CONNECTIONS {
            self.exchanges.pop_first();
        }
        let exchange = Exchange {
            stream,
            since: Instant::now(),
            stage: Stage::Reading(Vec::new()),
        };
        self.exchanges.insert(self.latest, exchange);
        Ok(())
    }

    fn advance(&mut self, token: Token, route: &mut Route<'_>) {
        let Some(exchange) = self.exchanges.get_mut(&token) else {
            return;
        };
        if !(exchange.advance(route)).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.exchanges.remove(&token);
        }
    }
}

struct Exchange {
    stream: TcpStream,
    since: Instant,
    stage: Stage,
}

enum Stage {
    Reading(Vec<u8>),
    Writing(Vec<u8>),
}

impl Exchange {
    /// Goes on until the response is sent or the socket fails or would block.
    fn advance(&mut self, route: &mut Route<'_>) -> io::Result<()> {
        loop {
            match &mut self.stage {
                Stage::Reading(request) => {
                    let mut more = [0; 4096];
                    match self.stream.read(&mut more)? {
                        0 => return Ok(()),
                        count => request.extend_from_slice(&more[..count]),
                    }
                    if let Some(response) = respond(request, route) {
                        self.stage = Stage::Writing(response);
                    }
                }
                Stage::Writing(rest) if rest.is_empty() => return Ok(()),
                Stage::Writing(rest) => drop(rest.drain(..self.stream.write(rest)?)),
            }
        }
    }
}

/// The response, once enough of the request has come.
fn respond(bytes: &[u8], route: &mut Route<'_>) -> Option<Vec<u8>> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    let response = match (request.parse(bytes), request.method, request.path) {
        (Ok(httparse::Status::Partial), ..) if bytes.len() < LARGEST_REQUEST => return None,
        (Ok(httparse::Status::Complete(_)), Some("GET" | "HEAD"), Some(target)) => {
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            route(Target { path, query })
        }
        (Ok(httparse::Status::Complete(_)), ..) => {
            Response::text("405 Method Not Allowed", "only GET and HEAD are served")
        }
        _ => Response::text("400 Bad Request", "not an HTTP request, or one over 16 KiB"),
    };
    Some(response.encode(request.method != Some("HEAD")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_decoded_and_a_broken_one_is_absent() {
        let (path, query) = ("/", "xa=0&a=%C3%A9+%2B%26b&b=%&c=%é1&d=%ff&e=%zz");
        let target = Target { path, query };
        assert_eq!(target.parameter("a").as_deref(), Some("é +&b"));
        assert_eq!(
            ["b", "c", "d", "e", "f"].map(|it| target.parameter(it)),
            [const { None }; 5]
        );
    }
}
