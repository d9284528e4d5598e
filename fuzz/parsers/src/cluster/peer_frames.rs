//! An input is what a peer sends. Each frame is tried as that of every kind of connection.

use std::cell::Cell;
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll, Waker};

use bytes::{Bytes, BytesMut};
use skidway_controller::raft::{ControlMessage, ControlRequest, Status};
use skidway_host::{DetachedSocket, Socket};
use skidway_metadata::{Reply, Request};
use skidway_peer::{Frame, FrameReader, HandshakeError, Hello, Limits, Purpose, push_frame};
use skidway_protocol::Uuid;
use skidway_records::NodeId;
use skidway_replica::rules::{ReplicationReport, ReplicationRequest};

use super::quorum::{self, HISTORY};
use super::samples;

const LIMITS: Limits = Limits { header: 1 << 20, payload: i32::MAX as usize };

fn frame(header: &[u8], payload: Bytes) -> Vec<u8> {
    let mut queue = VecDeque::new();
    push_frame(&mut queue, header, [payload]);
    queue.make_contiguous().concat()
}

fn control_frame(message: &ControlMessage) -> Vec<u8> {
    let (header, payload) = message.encode();
    frame(&header, payload)
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let ask = |request| ControlMessage::Request(1, request);
    let answer = |body| ControlMessage::Answer { id: 1, index: 2, body };
    let mut messages = vec![
        ControlMessage::Ping,
        ControlMessage::Fenced(9),
        ControlMessage::NotActive(1),
        ask(ControlRequest::AddVoter(NodeId(1), Uuid::max())),
        answer(HISTORY.status.encode()),
    ];
    messages.extend(samples::requests().map(|it| ask(ControlRequest::Broker(it.encode().into()))));
    messages.extend(samples::replies().map(|it| answer(it.encode().into())));
    let messages = messages.iter().chain(&HISTORY.messages);
    let mut seeds = BTreeSet::from_iter(messages.map(control_frame));

    let me = quorum::peer(NodeId(0), Some(Uuid::max()));
    let mut hello = Hello::new(Purpose::Replication, me.clone(), NodeId(1));
    seeds.insert(frame(&hello.encode(), Bytes::new()));
    hello.refusal = Some(HandshakeError::duplicate(&me));
    seeds.insert(frame(&hello.encode(), Bytes::new()));

    let requests = samples::replication_requests();
    let payload = vec![0; requests.iter().map(ReplicationRequest::payload_size).sum()];
    seeds.insert(frame(&ReplicationRequest::encode_all(&requests), payload.into()));
    seeds.insert(frame(&ReplicationReport::encode_all(&samples::reports()), Bytes::new()));
    seeds.into_iter().collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let (socket, cx) = (Trickle(input.into()), &mut Context::from_waker(Waker::noop()));
    let mut reader = FrameReader::new(LIMITS, BytesMut::new());
    let (mut rest, mut accepted, mut messages) = (input, false, Vec::new());
    while let Poll::Ready(Ok(Frame { header, payload })) = reader.poll_next(cx, &socket) {
        rest = rest.strip_prefix(&frame(&header, payload.clone())[..]).expect("it was sent");
        accepted |= check_hello(&header) | check_replication(&header, payload.len());
        if let Ok(message) = ControlMessage::decode(&header, payload) {
            accepted = true;
            check_control(&message);
            if let ControlMessage::Raft(message) = message {
                messages.push(*message);
            }
        }
    }
    if !messages.is_empty() {
        quorum::deliver(messages);
    }
    accepted
}

fn check_hello(header: &[u8]) -> bool {
    let Ok(hello) = Hello::decode(header) else {
        return false;
    };
    assert_eq!(Hello::decode(&hello.encode()).as_ref(), Ok(&hello));
    let ours = hello.agree(&quorum::peer(NodeId(1), Some(Uuid::max())));
    for refusal in [hello.refusal, ours.err()].into_iter().flatten() {
        assert!(!refusal.reason.contains(char::is_control));
    }
    true
}

fn check_replication(header: &[u8], payload: usize) -> bool {
    let requests = ReplicationRequest::decode_all(header, payload).unwrap_or_default();
    if !requests.is_empty() {
        let again =
            ReplicationRequest::decode_all(&ReplicationRequest::encode_all(&requests), payload);
        assert_eq!(again.unwrap(), requests);
    }
    let reports = ReplicationReport::decode_all(header).unwrap_or_default();
    let again = ReplicationReport::decode_all(&ReplicationReport::encode_all(&reports));
    assert_eq!(again.unwrap(), reports);
    !requests.is_empty() || !reports.is_empty()
}

fn check_control(message: &ControlMessage) {
    let (header, payload) = message.encode();
    let again = ControlMessage::decode(&header, payload.clone()).unwrap();
    assert_eq!(again.encode(), (header, payload));
    match message {
        ControlMessage::Notice(body) | ControlMessage::Request(_, ControlRequest::Broker(body)) => {
            // As bytes, since encoding leaves out a log's oldest epochs.
            if let Ok(encoded) = Request::decode(body).map(|request| request.encode()) {
                assert_eq!(Request::decode(&encoded).unwrap().encode(), encoded);
            }
        }
        ControlMessage::Answer { body, .. } => {
            if let Ok(reply) = Reply::decode(body) {
                assert_eq!(Reply::decode(&reply.encode()), Ok(reply));
            }
            if let Ok(status) = Status::decode(body) {
                assert_eq!(Status::decode(&status.encode()), Ok(status));
            }
        }
        _ => {}
    }
}

/// Receives some bytes in pieces of many sizes, and then the end.
struct Trickle<'a>(Cell<&'a [u8]>);

impl Socket for Trickle<'_> {
    fn poll_readable(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    fn poll_recv(
        &self,
        _: &mut Context<'_>,
        into: &mut BytesMut,
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        assert!((1..=into.capacity() - into.len()).contains(&limit));
        let left = self.0.get();
        let (piece, rest) = left.split_at((left.len() * 7 % 97 + 1).min(limit).min(left.len()));
        into.extend_from_slice(piece);
        self.0.set(rest);
        Poll::Ready(Ok(piece.len()))
    }

    fn poll_send(&self, _: &mut Context<'_>, _: &mut VecDeque<Bytes>) -> Poll<io::Result<()>> {
        unreachable!("a reader only reads")
    }

    fn local_address(&self) -> SocketAddr {
        unreachable!("a reader only reads")
    }

    fn peer_address(&self) -> SocketAddr {
        unreachable!("a reader only reads")
    }

    fn detach(self: Box<Self>) -> DetachedSocket {
        unreachable!("a reader only reads")
    }
}
