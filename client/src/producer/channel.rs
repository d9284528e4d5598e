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
use super::dispatch::FollowUp;
use super::queue::InFlightBatch;
use super::state::QueueId;
use crate::client::Client;
use crate::network::{Connection, Expect, PendingFrame, Route};
use crate::time::{Instant, millis};
use crate::{Error, ErrorKind, Result};

/// From this version on, a broker adds the partition to the producer's transaction by itself.
pub(super) const ADDS_PARTITIONS_SINCE: i16 = 12;

/// How long a broker may be silent before metadata is refreshed, to see whether it still leads.
const PROBE_AFTER: Duration = Duration::from_millis(500);

pub(super) struct ProduceChannel {
    pub(super) route: Route,
    connection: Option<Connection>,
    /// Whether a queue has a batch for it, so that it is worth connecting.
    pub(super) wanted: bool,
    /// The batches of the next request, and their size.
    loaded: Vec<(QueueId, Arc<str>, InFlightBatch)>,
    loaded_size: usize,
    requests: VecDeque<Request>,
    spare_parts: Vec<Vec<PartitionBatch>>,
    /// When to refresh metadata if the broker stays silent, and whether that has happened before.
    probe: Option<(Instant, bool)>,
}

struct Request {
    frame: PendingFrame,
    version: Result<i16>,
    /// In order of topic and partition.
    parts: Vec<PartitionBatch>,
}

struct PartitionBatch {
    queue_id: QueueId,
    topic: Arc<str>,
    id: u64,
    stamp: Option<Stamp>,
    batch: OutgoingBatch,
    reply: Option<PartitionReply>,
}

/// Codec contexts and scratch memory, reused for every batch.
#[derive(Default)]
pub(super) struct CompressionBuffers {
    codecs: Codecs,
    scratch: Vec<u8>,
}

impl ProduceChannel {
    pub(super) fn new(route: Route) -> Self {
        Self {
            route,
            connection: None,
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
        let is_open = |connection: &Connection| connection.was_opened() && !connection.is_closed();
        fits && self.requests.len() < config.max_in_flight
            && self.connection.as_ref().is_some_and(is_open)
    }

    pub(super) fn load(
        &mut self,
        queue_id: QueueId,
        topic: Arc<str>,
        in_flight: InFlightBatch,
        size: usize,
    ) {
        self.loaded.push((queue_id, topic, in_flight));
        self.loaded_size += size;
    }

    /// Connects if it is wanted and has no connection. Ready when an attempt ends.
    pub(super) fn poll_connect(&mut self, cx: &Context<'_>, client: &Client) -> Poll<Result<()>> {
        // Reconnect only once the old connection's requests have failed, to keep batches in order.
        if !mem::take(&mut self.wanted) || !self.requests.is_empty() || !self.loaded.is_empty() {
            return Poll::Pending;
        }
        let was_lost = |it: &mut Connection| it.was_opened() && it.is_closed();
        if self.connection.take_if(was_lost).is_some() {
            // With `acks=0`, a broker can report an error only by closing the connection.
            client.refresh();
        }
        let connection = match &self.connection {
            Some(connection) => connection,
            None => self.connection.insert(client.dial(self.route)?),
        };
        let opened = ready!(connection.poll_opened(cx));
        Poll::Ready(opened.inspect_err(|_| self.connection = None))
    }

    /// While the broker is silent, asks for metadata, and closes the connection once that names
    /// another leader. `route_of` returns a queue's current route.
    pub(super) fn watch(
        &mut self,
        now: Instant,
        follow_up: &mut FollowUp,
        route_of: impl Fn(QueueId) -> Option<Route>,
    ) {
        let is_waiting = |connection: &&Connection| {
            !self.requests.is_empty() || !(connection.was_opened() || connection.is_closed())
        };
        let Some(connection) = self.connection.as_ref().filter(is_waiting) else {
            self.probe = None;
            return;
        };
        let (due, overdue) = self.probe.get_or_insert((now + PROBE_AFTER, false));
        if now >= *due {
            (*due, *overdue) = (now + PROBE_AFTER, true);
            follow_up.needs_metadata = true;
        }
        follow_up.at(*due);
        let has_moved = |part: &PartitionBatch| {
            route_of(part.queue_id).is_some_and(|it| it.node != connection.node())
        };
        if *overdue && self.requests.iter().flat_map(|it| &it.parts).any(has_moved) {
            let message =
                format_args!("{connection} has not answered, and is no longer the leader");
            connection.close(Error::new(ErrorKind::Disconnected, message));
        }
    }

    /// Sends what has been loaded. Returns whether there was anything.
    pub(super) fn send(
        &mut self,
        config: &Config,
        client: &Client,
        transaction_v2: bool,
        buffers: &mut CompressionBuffers,
    ) -> bool {
        let Some(connection) = self.connection.as_ref().filter(|_| !self.loaded.is_empty()) else {
            return false;
        };
        let transactional_id = config.transactional_id.as_deref();
        let mut parts = self.spare_parts.pop().unwrap_or_default();
        self.loaded_size = 0;
        parts.extend(self.loaded.drain(..).map(|(queue_id, topic, in_flight)| {
            let InFlightBatch { id, body, stamp } = in_flight;
            let mut batch =
                body.close(config.compression, &mut buffers.codecs, &mut buffers.scratch);
            batch.stamp(stamp, transactional_id.is_some());
            PartitionBatch { queue_id, topic, id, stamp, batch, reply: None }
        }));
        parts.sort_unstable_by(|a, b| a.key().cmp(&b.key()));

        let version = connection.version::<ProduceRequest>(match transactional_id {
            None => VERSIONS,
            Some(_) if transaction_v2 => ADDS_PARTITIONS_SINCE..=*VERSIONS.end(),
            Some(_) => *VERSIONS.start()..=ADDS_PARTITIONS_SINCE - 1,
        });
        let expect = if config.acks == Acks::None { Expect::Nothing } else { Expect::Reply };
        let settings = client.settings();
        let frame =
            connection.send_frame(expect, settings.request_timeout, |out, correlation_id| {
                let envelope = Envelope {
                    version: version.clone()?,
                    correlation_id,
                    client_id: &settings.client_id,
                    transactional_id,
                    acks: config.acks.to_wire(),
                    // A little less than ours, so that the broker's timeout error arrives first and
                    // the connection stays open.
                    timeout_ms: millis(settings.request_timeout / 10 * 9),
                };
                let topics = parts.chunk_by(|a, b| a.queue_id.topic == b.queue_id.topic);
                let topics =
                    topics.map(|parts| (&*parts[0].topic, parts.iter().map(PartitionBatch::entry)));
                envelope.encode(out, topics);
                Ok(())
            });
        self.requests.push_back(Request { frame, version, parts });
        true
    }

    /// Gives `settle` the batches of the requests that have ended, in order.
    pub(super) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        config: &Config,
        mut settle: impl FnMut(QueueId, InFlightBatch, Result<Stored>),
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
                let PartitionBatch { queue_id, id, stamp, batch, .. } = part;
                settle(queue_id, InFlightBatch { id, body: Body::Closed(batch), stamp }, outcome);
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
        let connection = &self.frame.connection;
        read.map_err(|cause| connection.malformed(cause))?;
        if parts.iter().any(|part| part.reply.is_none()) {
            return Err(connection.malformed("it leaves out a partition"));
        }
        Ok(())
    }
}

impl PartitionBatch {
    fn key(&self) -> (&[u8], i32) {
        (self.topic.as_bytes(), self.queue_id.partition as i32)
    }

    fn entry(&self) -> (i32, &[u8]) {
        (self.queue_id.partition as i32, self.batch.bytes())
    }

    fn outcome(&self) -> Result<Stored> {
        let partition = self.queue_id.partition as i32;
        let reply = self.reply.as_ref();
        let stored = [0, ResponseError::DuplicateSequenceNumber.code()];
        if let Some(reply) = reply.filter(|reply| !stored.contains(&reply.error_code)) {
            let detail = reply.detail.as_deref().and_then(|detail| {
                let blamed = detail.records.first().map(|(_, why)| why.as_str());
                blamed.filter(|why| !why.is_empty()).or(detail.message.as_deref())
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
