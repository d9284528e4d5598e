//! A client's connection: frames in, replies out in the same order.
//!
//! Consecutive produces overlap, so that one flush serves many. Any other request runs alone, after
//! all that came before it.

mod accept;
mod handoff;
mod quota;
mod request_buffer;
mod response_queue;
mod slow_clients;
mod timer;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::FutureExt;
use skidway_host::{Charge, Instant, LocalFuture, Socket};
use skidway_protocol::{ApiKey, LENGTH_SIZE, Request};

use self::handoff::ConnectionHandoff;
use self::quota::ConnectionPermit;
use self::request_buffer::{Received, RequestBuffer};
use self::response_queue::ResponseQueue;
use self::slow_clients::{CHECK_INTERVAL, ClientWait};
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

/// The produces that a connection may always have pending. Stock clients pipeline five.
const USUAL_PENDING_PRODUCES: usize = 8;
/// It may have up to this many, while all connections together could not have more than one for
/// each [`MEMORY_FOR_A_PENDING_PRODUCE`] of the node's memory.
const MAX_PENDING_PRODUCES: usize = 64;
const MEMORY_FOR_A_PENDING_PRODUCE: usize = 16 << 10;

/// Reads before other connections get a turn.
const READS_PER_TURN: usize = 2;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error("the client left")]
    Left,
    #[error("it was idle")]
    Idle,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    BadRequest(#[from] BadRequest),
    #[error("it held memory that others needed, and made no progress")]
    SlowClient,
    #[error("{0}")]
    LoginFailed(String),
    #[error("it did not log in in time")]
    SlowLogin,
    #[error("its user was deleted")]
    UserDeleted,
    #[error("it keeps asking for leaders, and this node is fenced or cut off")]
    SentElsewhere,
    #[error("it moved to shard {0}")]
    Moved(usize),
}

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
        routing: handoff.routing,
        redirect: MetadataRedirect::default(),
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
    }

    /// The shard that it is leaving for. It takes along no more than any connection may hold
    /// unasked, or clients could pile requests on one shard past its budget.
    fn destination(&self) -> Option<usize> {
        self.client.routing.destination().filter(|_| self.request_buffer.bytes().len() <= SMALL)
    }

    fn is_at_rest(&self) -> bool {
        self.answering.is_none() && self.produces.is_empty() && self.response_queue.is_empty()
    }

    fn move_to(self, destination: usize) {
        let Self { shard, client, socket, permit, request_buffer, .. } = self;
        let handoff = ConnectionHandoff {
            permit,
            login: client.login.borrow().clone(),
            routing: client.routing.moved(shard.env.host.now()),
            throttle: client.throttle.moved(),
            fetch_session: client.fetch_session.take(),
            has_fetched: client.has_fetched.get(),
            is_proven: request_buffer.is_proven(),
            unread: request_buffer.bytes().into(),
        };
        shard.env.metrics().moved_connections.add(1);
        handoff::hand_to(&shard, destination, socket, handoff);
    }

    /// A connection goes to the shard that has most of its traffic. It goes back to its first shard
    /// when this one is overloaded, so that connections are spread as evenly as they were accepted.
    #[cold]
    fn review_shard(&self, now: Instant) {
        let (here, load) = (self.shard.env.index, &self.shard.load);
        self.client.routing.review(now, |busiest, first| {
            let better = busiest.filter(|&shard| shard != here && load.has_room(shard));
            better.or_else(|| (first != here && load.sheds_to(first)).then_some(first))
        });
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

    /// It may wait for long, and must not keep producers' memory from them meanwhile. A member that
    /// waits for the rest of its group must not keep consumers' either.
    fn charge_waiting_request(&mut self, api: ApiKey, size: usize) {
        let env = &self.shard.env;
        let waits_for_group = matches!(api, ApiKey::JoinGroup | ApiKey::SyncGroup);
        self.answering_charge =
            Some(if waits_for_group && size <= self.shard.group_memory.available() {
                self.shard.group_memory.charge(size)
            } else {
                self.client_holds_memory = waits_for_group || api == ApiKey::Fetch;
                env.reply_memory.charge(size)
            });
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
        self.client.login.borrow().admit(request.header().api, now)?;
        Ok(request)
    }

    fn may_start(&mut self, cx: &mut Context<'_>, is_produce: bool, size: usize) -> bool {
        if self.answering.is_some() || self.response_queue.is_full() {
            return false;
        }
        if !is_produce {
            // If memory is what it waits for, the timer has it try again.
            let memory = &self.shard.env.reply_memory;
            let key = self.request_buffer.bytes()[LENGTH_SIZE..].first_chunk();
            let api = || ApiKey::try_from(i16::from_be_bytes(*key?)).ok();
            let fits = (size <= SMALL || !memory.is_spent())
                && (memory.overdraft_left() > 0 || !api().is_some_and(may_outgrow_its_request));
            return fits && self.produces.is_empty();
        }
        // Stop reading rather than refuse: TCP slows the producer, while an error would make it retry.
        let shard = &self.shard;
        // From half of the budget on, so that batches which wait for one slow disk cannot take it all.
        let memory = &shard.request_memory;
        let over_budget = self.produces.back().is_some_and(PendingProduce::holds_memory)
            && (memory.is_short() || memory.budget.available() < memory.budget.limit() / 2);
        if over_budget || self.has_enough_pending() {
            return false;
        }
        if self.admission.is_none() && shard.replicas.append_queue.is_open() {
            return true;
        }
        let queue = || shard.replicas.append_queue.admit(|| ()).boxed_local();
        let admitted = self.admission.get_or_insert_with(queue).poll_unpin(cx);
        self.admission.take_if(|_| admitted.is_ready()).is_some()
    }

    fn has_enough_pending(&self) -> bool {
        let (pending, memory) = (self.produces.len(), self.shard.env.node.resources.memory);
        pending >= USUAL_PENDING_PRODUCES
            && (pending == MAX_PENDING_PRODUCES
                || pending * self.permit.connections() > memory / MEMORY_FOR_A_PENDING_PRODUCE)
    }

    fn finish_requests(&mut self, cx: &mut Context<'_>, now: Instant) -> Result<(), BadRequest> {
        while let Some(produce) = self.produces.front_mut()
            && produce.poll(cx, now).is_ready()
        {
            produce.reply(&self.shard, &self.client, self.response_queue.buffer())?;
            self.response_queue.charge_buffer(&self.shard.env.reply_memory);
            self.produces.pop_front();
            self.time_request(now);
            self.active_at = now;
        }
        if let Some(answering) = &mut self.answering
            && let Poll::Ready(response) = answering.poll_unpin(cx)
        {
            (self.answering, self.answering_charge, self.client_holds_memory) = (None, None, false);
            self.response_queue.push(response?);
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

    /// Enforces the deadlines that have passed, and sets the timer for the next.
    fn check_deadlines(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        blocked: &Blocked,
    ) -> Result<(), Closed> {
        let mut next = self.produces.front().map_or(Instant::NEVER, PendingProduce::deadline);
        let login = self.client.login.borrow();
        match (login.login_deadline(), &login.stage) {
            (deadline, _) if now < deadline => next = next.min(deadline),
            (_, LoginStage::UserDeleted) => return Err(Closed::UserDeleted),
            _ => return Err(Closed::SlowLogin),
        }
        drop(login);
        // As in Kafka, this also ends a long poll, whose client may have left without our noticing.
        if let Some(limit) = self.shard.env.settings.connections_max_idle {
            if now >= self.active_at + limit {
                return Err(Closed::Idle);
            }
            next = next.min(self.active_at + limit);
        }
        if let Some(until) = self.client.muted_until(&self.shard.quotas, now) {
            // Its quota may be lifted meanwhile.
            next = next.min(until).min(now + CHECK_INTERVAL);
        }
        if self.check_memory(now, blocked)? {
            next = next.min(now + CHECK_INTERVAL);
        }
        self.timer.wake_by(cx, &self.shard.env.host, now, next);
        Ok(())
    }

    /// Closes it if it holds scarce memory for too long, or says whether it holds or awaits any and
    /// must look again.
    fn check_memory(&mut self, now: Instant, blocked: &Blocked) -> Result<bool, Closed> {
        let memory = &self.shard.request_memory;
        let waits_for_disk = self.admission.is_some() || !self.produces.is_empty();
        let (request, may_await_memory) = match blocked {
            Blocked::OnBytes(_) => (self.request_buffer.awaits_client(now), false),
            Blocked::OnWork => {
                (self.request_buffer.pause(memory, waits_for_disk, now), !waits_for_disk)
            }
        };
        let since = self.active_at;
        let long_poll =
            self.client_holds_memory.then_some(ClientWait { since, moved_at: now, sent: 0 });
        let reply = self.response_queue.awaits_client(since, now).or(long_poll);
        if request.is_some_and(|hold| hold.blocks_requests(now, memory))
            || reply.is_some_and(|hold| hold.blocks_replies(now, &self.shard.env.reply_memory))
        {
            return Err(Closed::SlowClient);
        }
        Ok(request.is_some() || reply.is_some() || may_await_memory)
    }

    fn report(&self, closed: &Closed) {
        let (address, login) = (self.client.address, self.client.login.borrow());
        let metrics = self.shard.env.metrics();
        metrics.connections.subtract(1);
        match closed {
            Closed::BadRequest(_) | Closed::SlowClient => metrics.dropped_connections.add(1),
            Closed::UserDeleted => {}
            Closed::LoginFailed(_) => metrics.failed_logins.add(1),
            _ => return tracing::debug!(%address, %closed, "a client's connection ended"),
        }
        if self.shard.env.log_rate_limit.has_room(self.shard.env.host.now()) {
            let (principal, cause) = (login.principal(), closed.to_string());
            tracing::warn!(%address, %principal, ?cause, "closed a client's connection");
        }
    }
}

/// Whether the reply may be large, and of no size that we could choose.
fn may_outgrow_its_request(api: ApiKey) -> bool {
    use ApiKey::*;
    matches!(
        api,
        Metadata
            | OffsetFetch
            | ListGroups
            | DescribeGroups
            | ConsumerGroupDescribe
            | DescribeConfigs
            | DescribeTopicPartitions
            | DescribeLogDirs
            | ListPartitionReassignments
            | DescribeAcls
            | DescribeClientQuotas
            | DescribeUserScramCredentials
            | DescribeProducers
            | DescribeTransactions
            | ListTransactions
    )
}
