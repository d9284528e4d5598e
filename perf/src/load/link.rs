//! One producer's connection to one leader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use mio::event::Event;
use skidway_protocol::shards;
use skidway_records::{HEADER_SIZE, Offset, Sequence, Timestamp};
use skidway_test_kit::client::decode_response;

use super::payload::{BatchId, Payload};
use super::pipe::{Output, Pipe};
use super::stream::Stream;
use super::{Acks, Outcome, REQUEST_TIMEOUT, Shape};

/// The oldest with today's layout, so that older clusters take it too.
const PRODUCE_VERSION: i16 = 9;

/// What all links work on.
pub(super) struct Work {
    pub(super) topic: String,
    pub(super) shape: Shape,
    pub(super) payload: Arc<Payload>,
    pub(super) streams: Vec<Stream>,
    pub(super) outcome: Outcome,
    /// Whether a batch is made whenever one could be sent.
    pub(super) saturates: bool,
    /// Whether some stream has stalled since the last look at the leaders.
    pub(super) needs_routes: bool,
}

/// The time by both clocks, read once for each wake-up.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub(super) instant: Instant,
    pub(super) timestamp: Timestamp,
}

#[derive(Default)]
pub(super) struct Link {
    pub(super) pipe: Option<Pipe>,
    /// Indexes into [`Work::streams`].
    pub(super) streams: Vec<usize>,
    turn: usize,
    requests: VecDeque<Sent>,
    /// The stream of each batch in flight, oldest first.
    batches: VecDeque<usize>,
    correlation_id: i32,
    next_request: Vec<BatchId>,
}

struct Sent {
    correlation_id: i32,
    batches: usize,
    at: Instant,
}

impl Link {
    /// Sends as much as the limits allow.
    pub(super) fn send(&mut self, work: &mut Work, now: Now) {
        while self.requests.len() < work.shape.in_flight && self.gather(work, now) {
            let pipe = self.pipe.as_mut().expect("a closed link's streams are stalled");
            self.correlation_id = self.correlation_id.wrapping_add(1);
            let request = Produce {
                correlation_id: self.correlation_id,
                acks: work.shape.acks,
                topic: &work.topic,
                batches: &self.next_request,
                timestamp: now.timestamp,
            };
            request.encode(&work.payload, &mut pipe.output);
            self.requests.push_back(Sent {
                correlation_id: self.correlation_id,
                batches: self.next_request.len(),
                at: now.instant,
            });
        }
        if self.pipe.as_mut().is_some_and(|pipe| pipe.flush().is_err()) {
            self.close(work);
        }
    }

    /// Takes a batch from each stream in turn for the next request, and says if there was any.
    fn gather(&mut self, work: &mut Work, now: Now) -> bool {
        self.next_request.clear();
        for _ in 0..self.streams.len() {
            self.turn = (self.turn + 1) % self.streams.len();
            let index = self.streams[self.turn];
            let stream = &mut work.streams[index];
            let Some(number) = stream.send(work.saturates.then_some(now.instant)) else {
                continue;
            };
            self.batches.push_back(index);
            self.next_request.push(BatchId {
                producer: stream.producer,
                partition: stream.partition,
                sequence: work.payload.sequence_after(Sequence(0), number),
            });
            if self.next_request.len() == work.shape.batches_per_request {
                break;
            }
        }
        !self.next_request.is_empty()
    }

    /// Takes in the responses that have arrived. Fails if a batch was refused for good.
    pub(super) fn receive(&mut self, event: &Event, work: &mut Work, now: Now) -> Result<()> {
        let Some(pipe) = &mut self.pipe else {
            return Ok(());
        };
        // With TLS, a write that blocked may have taken responses out of the socket.
        let may_have_input = event.is_readable() || pipe.is_encrypted();
        let is_broken = may_have_input && pipe.fill().is_err();
        while let Some(pipe) = &mut self.pipe
            && let Some(frame) = pipe.next_frame()?
        {
            self.on_response(frame, work, now.instant)?;
        }
        if is_broken || event.is_read_closed() || event.is_error() {
            self.close(work);
        }
        Ok(())
    }

    fn on_response(&mut self, frame: Bytes, work: &mut Work, now: Instant) -> Result<()> {
        let sent = self.requests.pop_front().context("a response to nothing")?;
        work.outcome.misplaced += u64::from(shards::is_misplaced(&frame));
        let response =
            decode_response::<ProduceRequest>(PRODUCE_VERSION, sent.correlation_id, frame)?;
        let results = response.responses.first().context("an empty response")?;
        work.outcome.requests += 1;
        for index in self.batches.drain(..sent.batches) {
            let partition = work.streams[index].partition;
            let result = results
                .partition_responses
                .iter()
                .find(|result| result.index == partition)
                .with_context(|| format!("a response leaves out partition {partition}"))?;
            match ResponseError::try_from_code(result.error_code) {
                None => work.on_written(index, Offset(result.base_offset), now),
                Some(error) => work
                    .on_refused(index, error)
                    .with_context(|| format!("a produce to partition {partition} failed"))?,
            }
        }
        Ok(())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn close_if_silent(&mut self, work: &mut Work, now: Instant) {
        if self.requests.front().is_some_and(|oldest| now - oldest.at > REQUEST_TIMEOUT) {
            self.close(work);
        }
    }

    fn close(&mut self, work: &mut Work) {
        self.pipe = None;
        self.requests.clear();
        for index in self.batches.drain(..) {
            work.streams[index].on_failed();
        }
        for index in self.streams.drain(..) {
            work.streams[index].stall();
        }
        work.needs_routes = true;
    }
}

impl Work {
    fn on_written(&mut self, stream: usize, offset: Offset, now: Instant) {
        if let Some(wait) = self.streams[stream].on_written(offset, now) {
            let outcome = &mut self.outcome;
            outcome.bytes += self.payload.value_bytes();
            outcome.latency.saturating_record(wait.since_due.as_micros() as u64);
            outcome.longest_gap = outcome.longest_gap.max(wait.gap);
        }
    }

    fn on_refused(&mut self, stream: usize, error: ResponseError) -> Result<(), ResponseError> {
        let stream = &mut self.streams[stream];
        let is_transient = match error {
            // Expected of the batches behind one that failed, and of no others.
            ResponseError::OutOfOrderSequenceNumber => stream.is_stalled(),
            ResponseError::CorruptMessage => false,
            _ => error.is_retriable(),
        };
        stream.on_failed();
        self.needs_routes = true;
        if is_transient { Ok(()) } else { Err(error) }
    }
}

/// Written by hand, since the protocol crate would copy the records.
struct Produce<'a> {
    correlation_id: i32,
    acks: Acks,
    topic: &'a str,
    batches: &'a [BatchId],
    timestamp: Timestamp,
}

impl Produce<'_> {
    fn encode(&self, payload: &Payload, output: &mut Output) {
        const NO_TAGS: u8 = 0;
        let start = output.tail.len();
        let head = &mut output.tail;
        head.put_u32(0);
        head.put_i16(0); // Produce
        head.put_i16(PRODUCE_VERSION);
        head.put_i32(self.correlation_id);
        head.put_i16(4);
        head.put_slice(b"perf"); // the client id
        head.put_u8(NO_TAGS);
        head.put_u8(0); // no transactional id
        head.put_i16(self.acks as i16);
        head.put_i32(REQUEST_TIMEOUT.as_millis() as i32);
        put_compact_length(head, 1);
        put_compact_length(head, self.topic.len());
        head.put_slice(self.topic.as_bytes());
        put_compact_length(head, self.batches.len());

        let size = |batch| HEADER_SIZE + payload.body(batch).len();
        let framed = |size: usize| 4 + (size + 1).ilog2() as usize / 7 + 1 + size + 1;
        let batches: usize = self.batches.iter().map(|&batch| framed(size(batch))).sum();
        let length = head.len() - start - 4 + batches + 2;
        head[start..][..4].copy_from_slice(&(length as u32).to_be_bytes());

        for &batch in self.batches {
            output.tail.put_i32(batch.partition);
            put_compact_length(&mut output.tail, size(batch));
            output.tail.put_slice(&payload.header(batch, self.timestamp));
            output.put_shared(payload.body(batch));
            output.tail.put_u8(NO_TAGS);
        }
        output.tail.put_slice(&[NO_TAGS; 2]);
    }
}

fn put_compact_length(buffer: &mut BytesMut, length: usize) {
    let mut rest = length + 1;
    while rest >= 0x80 {
        buffer.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    buffer.put_u8(rest as u8);
}

#[cfg(test)]
mod tests {
    use bytes::Buf;
    use kafka_protocol::protocol::{Decodable, decode_request_header_from_buffer};

    use super::*;
    use crate::load::payload::tests::{PRODUCER, payload, whole};

    #[test]
    fn hand_written_requests_decode_at_every_width_of_length() {
        for size in (50..70).chain([200, 4096, 131_072]) {
            let payload = payload(size, 1);
            let batches = [4, 9].map(|partition| BatchId {
                producer: PRODUCER,
                partition,
                sequence: Sequence(12),
            });
            let request = Produce {
                correlation_id: 8,
                acks: Acks::All,
                topic: "orders",
                batches: &batches,
                timestamp: whole(&payload, batches[0]).header().max_timestamp(),
            };
            let (mut output, mut sent) = (Output::default(), Vec::new());
            request.encode(&payload, &mut output);
            output.write_to(&mut sent).unwrap();

            let mut frame = Bytes::from(sent);
            assert_eq!(frame.get_u32() as usize, frame.len());
            let header = decode_request_header_from_buffer(&mut frame).unwrap();
            assert_eq!(header.correlation_id, 8);
            let decoded = ProduceRequest::decode(&mut frame, PRODUCE_VERSION).unwrap();
            assert!(frame.is_empty());
            assert_eq!(decoded.acks, -1);
            let partitions = decoded.topic_data[0].partition_data.iter();
            let got: Vec<_> = partitions.map(|data| (data.index, data.records.clone())).collect();
            let expected = batches.map(|id| (id.partition, Some(whole(&payload, id).into_bytes())));
            assert_eq!(got, expected);
        }
    }
}
