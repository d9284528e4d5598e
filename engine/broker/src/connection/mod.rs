//! A client's connection: frames in, replies out in the same order.
//!
//! Consecutive produces overlap, so that one flush serves many. Any other request runs alone, after
//! all that came before it.

mod accept;
mod admission;
mod closed;
mod creation_rate;
mod deadlines;
mod handoff;
mod quota;
mod request_buffer;
mod response_queue;
mod slow_clients;
mod timer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use skidway_host::{Charge, Instant, LocalFuture, Socket};
use skidway_protocol::{ApiKey, LENGTH_SIZE, Request};

use self::closed::Closed;
use self::handoff::ConnectionHandoff;
use self::quota::ConnectionPermit;
use self::request_buffer::{Received, RequestBuffer};
use self::response_queue::ResponseQueue;
use self::timer::DeadlineTimer;
use crate::api::handler::Response;
use crate::api::{self, PendingProduce};
use crate::client::Client;
use crate::client::login::LoginStage;
use crate::client::redirect::MetadataRedirect;
use crate::error::BadRequest;
use crate::shard::Shard;
use crate::shard::request_memory::SMALL;
use crate::shard::sessions::SaslSession;

pub(crate) use self::accept::listen;

/// Reads before other connections get a turn.
const READS_PER_TURN: usize = 2;

struct Connection {
    shard: Rc<Shard>,
    client: Rc<Client>,
    socket: Box<dyn Socket>,
    permit: ConnectionPermit,
    request_buffer: RequestBuffer,
    response_queue: ResponseQueue,
    produces: VecDeque<PendingProduce>,
    /// When each unanswered request was started. They finish in this order.
    started: VecDeque<(ApiKey, Instant)>,
    /// The request other than a produce that is being answered.
    answering: Option<LocalFuture<Result<Response, BadRequest>>>,
    /// Keeps that request charged, if it is a large one.
    answering_charge: Option<Charge>,
    /// Whether that request holds reply memory for as long as its client chooses.
    client_holds_memory: bool,
    /// Our place at the shard's append queue, for the produce at the front of the buffer.
    admission: Option<LocalFuture<()>>,
    /// The client will send no more.
    hung_up: bool,
    /// When a request last began or ended.
    active_at: Instant,
    timer: DeadlineTimer,
}

/// What keeps the next request from starting.
enum Blocked {
    /// Not all of it has come. Its size may be known.
    OnBytes(Option<usize>),
    /// Earlier requests, the disk, memory for its reply, or a quota.
    OnWork,
}

fn serve(shard: &Rc<Shard>, socket: Box<dyn Socket>, handoff: ConnectionHandoff) {
    let client = Rc::new(Client {
        login: RefCell::new(handoff.login),
        address: socket.peer_address(),
        local_address: socket.local_address(),
        fetch_session: RefCell::new(handoff.fetch_session),
        has_fetched: Cell::new(handoff.has_fetched),
        groups: <_>::default(),
        routing: handoff.routing,
        redirect: MetadataRedirect::default(),
        stats: handoff.stats,
        throttle: handoff.throttle,
    });
    let memory = &shard.request_memory;
    let mut connection = Connection {
        shard: Rc::clone(shard),
        client,
        socket,
        permit: handoff.permit,
        request_buffer: RequestBuffer::holding(&handoff.unread, handoff.is_proven, memory),
        response_queue: ResponseQueue::default(),
        produces: VecDeque::new(),
        started: VecDeque::new(),
        answering: None,
        answering_charge: None,
        client_holds_memory: false,
        admission: None,
        hung_up: false,
        active_at: shard.env.host.now(),
        timer: DeadlineTimer::default(),
    };
    shard.env.metrics().connections.add(1);
    connection.client.mark_active(&shard.active_clients, connection.active_at);
    shard.env.host.spawn(async move {
        let Connection { shard, client, .. } = &connection;
        let begin = poll_fn(|cx| Poll::Ready(SaslSession::begin(shard, client, cx.waker())));
        let _session = begin.await;
        let closed = poll_fn(|cx| match connection.turn(cx) {
            Ok(()) => Poll::Pending,
            Err(closed) => Poll::Ready(closed),
        });
        let closed = closed.await;
        connection.report(&closed);
        if let Closed::Moved(destination) = closed {
            connection.move_to(destination);
        }
    });
}

impl Connection {
    /// Does what can be done now, and arranges to be woken for the rest.
    fn turn(&mut self, cx: &mut Context<'_>) -> Result<(), Closed> {
        let now = self.shard.env.host.now();
        let mut reads = 0;
        let blocked = loop {
            let blocked = self.work(cx, now)?;
            let was_full = self.response_queue.is_full();
            if self.response_queue.poll_send(cx, &*self.socket)?.is_ready() && was_full {
                continue;
            }
            if let Some(destination) = self.destination()
                && self.is_at_rest()
            {
                return Err(Closed::Moved(destination));
            }
            if let LoginStage::Failed(cause) = &self.client.login.borrow().stage
                && self.is_at_rest()
            {
                return Err(Closed::LoginFailed(cause.clone()));
            }
            if self.client.redirect.must_leave() && self.is_at_rest() {
                return Err(Closed::SentElsewhere);
            }
            let frame = match blocked {
                // Its replies may still be wanted, but a long poll must not outlive its client.
                _ if self.hung_up && self.has_nothing_to_finish(&blocked) => {
                    return Err(Closed::Left);
                }
                Blocked::OnBytes(frame) if !self.hung_up => frame,
                _ => break blocked,
            };
            if reads == READS_PER_TURN {
                if self.socket.poll_readable(cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
                break blocked;
            }
            let memory = &self.shard.request_memory;
            match self.request_buffer.poll_fill(cx, &*self.socket, memory, frame)? {
                Poll::Ready(received) => self.hung_up = received == Received::End,
                Poll::Pending => break blocked,
            }
            reads += 1;
        };
        self.check_deadlines(cx, now, &blocked)
    }

    fn has_nothing_to_finish(&self, blocked: &Blocked) -> bool {
        matches!(blocked, Blocked::OnBytes(_))
            && self.produces.is_empty()
            && self.response_queue.is_empty()
            // The audit trail needs the outcome of a change, even if its client does not.
            && !self.started.front().is_some_and(|it| api::is_audited(it.0))
    }

    fn is_at_rest(&self) -> bool {
        self.answering.is_none() && self.produces.is_empty() && self.response_queue.is_empty()
    }

    /// Finishes and starts requests until one is blocked.
    fn work(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<Blocked, BadRequest> {
        // Requests that came together share one reading.
        let mut wall_clock = None;
        loop {
            self.finish_requests(cx, now)?;
            if self.client.routing.is_review_due() {
                self.review_shard(now);
            }
            let is_muted = self.client.muted_until(&self.shard.quotas, now).is_some();
            if is_muted || self.destination().is_some() || self.awaits_login() {
                return Ok(Blocked::OnWork);
            }
            let login = self.client.login.borrow();
            let size = login.frame_size(&self.shard.env.settings, self.request_buffer.bytes());
            let is_token = login.expects_bare_token();
            drop(login);
            let size = match size? {
                Some(size) if size <= self.request_buffer.bytes().len() => size,
                size => return Ok(Blocked::OnBytes(size)),
            };
            let key = (ApiKey::Produce as i16).to_be_bytes();
            let is_produce =
                !is_token && self.request_buffer.bytes()[LENGTH_SIZE..].starts_with(&key);
            if !self.may_start(cx, is_produce, size) {
                return Ok(Blocked::OnWork);
            }
            let (frame, lease) = self.request_buffer.take(size);
            let frame = frame.slice(LENGTH_SIZE..);
            self.shard.env.metrics().requests.add(1);
            self.client.count_request(size);
            self.active_at = now;
            if is_token {
                self.started.push_back((ApiKey::SaslAuthenticate, now));
                let (shard, client) = (Rc::clone(&self.shard), Rc::clone(&self.client));
                self.answering =
                    Some(api::answer_bare_token(shard, client, frame.into()).boxed_local());
            } else if is_produce {
                let request = self.admit(frame, now)?;
                let time = *wall_clock.get_or_insert_with(|| self.shard.env.wall_clock());
                let produce =
                    PendingProduce::start(&self.shard, &self.client, &request, lease, now, time)?;
                self.produces.push_back(produce);
                self.started.push_back((ApiKey::Produce, now));
            } else {
                let request = self.admit(Bytes::copy_from_slice(&frame), now)?;
                if size > SMALL {
                    self.charge_waiting_request(request.header().api, size);
                }
                self.started.push_back((request.header().api, now));
                self.answering = Some(api::answer(&self.shard, &self.client, request)?);
            }
        }
    }

    /// Whether a step of its login has yet to say what it may send next, or has said: nothing.
    fn awaits_login(&self) -> bool {
        match self.client.login.borrow().stage {
            LoginStage::Authenticated => false,
            LoginStage::Failed(_) | LoginStage::UserDeleted => true,
            _ => self.answering.is_some(),
        }
    }

    /// The only way from a frame to a request.
    #[inline]
    fn admit(&self, frame: Bytes, now: Instant) -> Result<Request, BadRequest> {
        let request = Request::parse(frame)?;
        self.client.identify(&self.shard.active_clients, &request, now);
        self.client.login.borrow().admit(request.header().api, now)?;
        Ok(request)
    }

    fn finish_requests(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<(), BadRequest> {
        while let Some(produce) = self.produces.front_mut()
            && produce.poll(cx, now).is_ready()
        {
            let buffer = self.response_queue.buffer();
            let before = buffer.len();
            produce.reply(&self.shard, &self.client, buffer)?;
            self.client.count_reply(&self.shard.active_clients, buffer.len() - before, now);
            self.response_queue.charge_buffer(&self.shard.env.reply_memory);
            self.produces.pop_front();
            self.time_request(now);
            self.active_at = now;
        }
        if let Some(answering) = &mut self.answering
            && let Poll::Ready(response) = answering.poll_unpin(cx)
        {
            (self.answering, self.answering_charge, self.client_holds_memory) = (None, None, false);
            let response = response?;
            self.client.count_reply(&self.shard.active_clients, response.size(), now);
            self.response_queue.push(response);
            // Many are answered within the turn in which they start.
            self.time_request(self.shard.env.host.now());
            self.active_at = now;
        }
        Ok(())
    }

    fn time_request(&mut self, now: Instant) {
        if let Some((api, started)) = self.started.pop_front() {
            self.shard.request_times.record(api, now - started);
        }
    }
}
