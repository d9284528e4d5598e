//! The Produce requests of one connection.

use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_protocol::messages::ProduceRequest;
use skidway_protocol::produce::PartitionReply;
use skidway_protocol::produce::client::{Envelope, VERSIONS, read_reply};
use skidway_records::{Codecs, OutgoingBatch};

use super::Acks;
use super::batch::{Body, Stamp};
use super::builder::Config;
use super::delivery::Stored;
use super::dispatch::Outlook;
use super::queue::Loan;
use super::state::Place;
use crate::client::Client;
use crate::network::{Expect, Frame, Link, Route};
use crate::time::{Instant, millis};
use crate::{Error, ErrorKind, Result};

/// From this version on, a broker adds the partition to the producer's transaction by itself.
pub(super) const ENLISTS_SINCE: i16 = 12;

/// How long a broker may be silent before the others are asked whether it still leads.
const PROBE_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Outlet {
    pub(super) route: Route,
    link: Option<Link>,
    /// Whether a queue has a batch for it, so that it is worth connecting.
    pub(super) wanted: bool,
    /// The batches of the next request, and their size.
    loaded: Vec<(Place, Arc<str>, Loan)>,
    loaded_size: usize,
    requests: VecDeque<Request>,
    spare_parts: Vec<Vec<Part>>,
    /// When the broker will have been silent for too long, and whether it has been already.
    probe: Option<(Instant, bool)>,
}

struct Request {
    frame: Frame,
    version: Result<i16>,
    /// In order of topic and partition.
    parts: Vec<Part>,
}

struct Part {
    place: Place,
    topic: Arc<str>,
    id: u64,
    stamp: Option<Stamp>,
    batch: OutgoingBatch,
    reply: Option<PartitionReply>,
}

/// What compression needs.
#[derive(Default)]
pub(super) struct Press {
    codecs: Codecs,
    scratch: Vec<u8>,
}

impl Outlet {
    pub(super) fn new(route: Route) -> Self {
        Self {
            route,
            link: None,
            wanted: false,
            loaded: Vec::new(),
            loaded_size: 0,
            requests: VecDeque::new(),
            spare_parts: Vec::new(),
            probe: None,
        }
    }

    /// Whether the next request can take a batch of `size` bytes.
    pub(super) fn has_room(&self, size: usize, config: &Config) -> bool {
        let fits = self.loaded.is_empty() || self.loaded_size + size <= config.max_request_size;
        let is_open = |link: &Link| link.was_opened() && !link.is_closed();
        fits && self.requests.len() < config.max_in_flight
            && self.link.as_ref().is_some_and(is_open)
    }

    pub(super) fn load(&mut self, place: Place, topic: Arc<str>, loan: Loan, size: usize) {
        self.loaded.push((place, topic, loan));
        self.loaded_size += size;
    }

    /// Connects if it is wanted and has no connection. Ready when an attempt ends.
    pub(super) fn poll_connect(&mut self, cx: &Context<'_>, client: &Client) -> Poll<Result<()>> {
        // A new connection must not overtake the failures of the old one's requests.
        if !mem::take(&mut self.wanted) || !self.requests.is_empty() || !self.loaded.is_empty() {
            return Poll::Pending;
        }
        if (self
            .link
            .take_if(|link| link.was_opened() && link.is_closed()))
        .is_some()
        {
            // With `acks=0`, closing the connection is the broker's only way to object.
            client.refresh();
        }
        let link = match &self.link {
            Some(link) => link,
            None => self.link.insert(client.dial(self.route)?),
        };
        let opened = ready!(link.poll_opened(cx));
        Poll::Ready(opened.inspect_err(|_| self.link = None))
    }

    /// While the broker keeps it waiting, asks for metadata, and gives the connection up once that
    /// names another leader. `route_of` says where a queue's records should go now.
    pub(super) fn watch(
        &mut self,
        now: Instant,
        outlook: &mut Outlook,
        route_of: impl Fn(Place) -> Option<Route>,
    ) {
        let is_waiting =
            |link: &&Link| !self.requests.is_empty() || !(link.was_opened() || link.is_closed());
        let Some(link) = self.link.as_ref().filter(is_waiting) else {
            self.probe = None;
            return;
        };
        let (due, overdue) = self.probe.get_or_insert((now + PROBE_AFTER, false));
        if now >= *due {
            (*due, *overdue) = (now + PROBE_AFTER, true);
            outlook.needs_metadata = true;
        }
        outlook.at(*due);
        let has_moved = |part: &Part| route_of(part.place).is_some_and(|it| it.node != link.node());
        if *overdue && self.requests.iter().flat_map(|it| &it.parts).any(has_moved) {
            let message = format_args!("{link} has not answered, and no longer leads");
            link.close(Error::new(ErrorKind::Disconnected, message));
        }
    }

    /// Sends what has been loaded. Returns whether there was anything.
    pub(super) fn send(
        &mut self,
        config: &Config,
        client: &Client,
        second_generation: bool,
        press: &mut Press,
    ) -> bool {
        let Some(link) = self.link.as_ref().filter(|_| !self.loaded.is_empty()) else {
            return false;
        };
        let transactional_id = config.transactional_id.as_deref();
        let mut parts = self.spare_parts.pop().unwrap_or_default();
        self.loaded_size = 0;
        parts.extend(self.loaded.drain(..).map(|(place, topic, loan)| {
            let mut batch =
                (loan.body).close(config.compression, &mut press.codecs, &mut press.scratch);
            batch.stamp(loan.stamp, transactional_id.is_some());
            Part {
                place,
                topic,
                id: loan.id,
                stamp: loan.stamp,
                batch,
                reply: None,
            }
        }));
        parts.sort_unstable_by(|a, b| a.key().cmp(&b.key()));

        let version = link.version::<ProduceRequest>(match transactional_id {
            None => VERSIONS,
            Some(_) if second_generation => ENLISTS_SINCE..=*VERSIONS.end(),
            Some(_) => *VERSIONS.start()..=ENLISTS_SINCE - 1,
        });
        let expect = match config.acks {
            Acks::None => Expect::Nothing,
            _ => Expect::Reply,
        };
        let settings = client.settings();
        let frame = link.send_frame(expect, settings.request_timeout, |out, correlation_id| {
            let envelope = Envelope {
                version: version.clone()?,
                correlation_id,
                client_id: &settings.client_id,
                transactional_id,
                acks: config.acks.to_wire(),
                // A little less, so that the broker's timeout is heard and the connection kept.
                timeout_ms: millis(settings.request_timeout / 10 * 9),
            };
            let topics = parts.chunk_by(|a, b| a.place.topic == b.place.topic);
            let topics = topics.map(|parts| (&*parts[0].topic, parts.iter().map(Part::entry)));
            envelope.encode(out, topics);
            Ok(())
        });
        self.requests.push_back(Request {
            frame,
            version,
            parts,
        });
        true
    }

    /// Gives `settle` the batches of the requests that have ended, in order.
    pub(super) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        config: &Config,
        mut settle: impl FnMut(Place, Loan, Result<Stored>),
    ) {
        while let Some(request) = self.requests.front_mut()
            && let Poll::Ready(frame) = Pin::new(&mut request.frame).poll(cx)
            && let Some(mut request) = self.requests.pop_front()
        {
            let read = frame.and_then(|frame| match config.acks {
                Acks::None => Ok(()),
                _ => request.read(&frame),
            });
            for part in request.parts.drain(..) {
                let outcome = read.clone().and_then(|()| part.outcome());
                let loan = Loan {
                    id: part.id,
                    body: Body::Closed(part.batch),
                    stamp: part.stamp,
                };
                settle(part.place, loan, outcome);
            }
            self.spare_parts.push(request.parts);
            self.probe = None;
        }
    }
}

impl Request {
    /// Gives each part its reply.
    fn read(&mut self, frame: &[u8]) -> Result<()> {
        let parts = &mut self.parts;
        let read = read_reply(frame, self.version.clone()?, |topic, reply| {
            let key = (topic, reply.index);
            if let Ok(index) = parts.binary_search_by(|part| part.key().cmp(&key)) {
                parts[index].reply = Some(reply);
            }
        });
        let link = self.frame.link();
        read.map_err(|cause| link.malformed(cause))?;
        match parts.iter().all(|part| part.reply.is_some()) {
            true => Ok(()),
            false => Err(link.malformed("it leaves out a partition")),
        }
    }
}

impl Part {
    fn key(&self) -> (&[u8], i32) {
        (self.topic.as_bytes(), self.place.partition as i32)
    }

    fn entry(&self) -> (i32, &[u8]) {
        (self.place.partition as i32, self.batch.bytes())
    }

    fn outcome(&self) -> Result<Stored> {
        let partition = self.place.partition as i32;
        let reply = self.reply.as_ref();
        let stored = [0, ResponseError::DuplicateSequenceNumber.code()];
        if let Some(reply) = reply.filter(|reply| !stored.contains(&reply.error_code)) {
            let detail = reply.detail.as_deref().and_then(|detail| {
                let blamed = detail.records.first().map(|(_, why)| why.as_str());
                blamed
                    .filter(|why| !why.is_empty())
                    .or(detail.message.as_deref())
            });
            let error = Error::broker(reply.error_code, detail);
            return Err(error.context(format_args!("sending to {}-{partition}", self.topic)));
        }
        Ok(Stored {
            partition,
            base_offset: reply.map(|it| it.base_offset).filter(|it| *it >= 0),
            append_time: reply.map(|it| it.log_append_time).filter(|it| *it >= 0),
        })
    }
}
