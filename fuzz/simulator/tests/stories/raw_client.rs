//! A raw connection that sends only what the test says, even if no real client would.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use skidway_host::{Host, Socket};
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::{FetchRequest, ProduceRequest};
use skidway_protocol::{ApiRequest, decode_response, encode_request, split_response};
use skidway_simulator::{Cluster, NodeId, Offset, fetch_request, topic_name};

use crate::{ORDERS, batch_of};

pub(crate) struct RawClient {
    socket: Box<dyn Socket>,
    unread: BytesMut,
    client_id: String,
}

impl RawClient {
    pub(crate) fn connect(cluster: &Cluster, node: NodeId, client_id: &str) -> Self {
        Self::connect_from(cluster, "client", node, client_id)
    }

    pub(crate) fn connect_from(cluster: &Cluster, machine: &str, node: NodeId, id: &str) -> Self {
        let network = match machine {
            "client" => cluster.client().host().network.clone(),
            other => cluster.sim().machine(other).host().network.clone(),
        };
        let connected = network.connect(&cluster.node(node).spec.settings["listen"]);
        let socket = cluster.block_on(connected).unwrap();
        Self { socket, unread: BytesMut::new(), client_id: id.into() }
    }

    pub(crate) fn frame<R: ApiRequest>(&self, version: i16, request: &R) -> Bytes {
        let mut frame = BytesMut::new();
        encode_request(&mut frame, version, 0, Some(&self.client_id), request).unwrap();
        frame.freeze()
    }

    pub(crate) async fn send(&self, bytes: Bytes) -> Option<()> {
        let mut queue = VecDeque::from([bytes]);
        poll_fn(|cx| self.socket.poll_send(cx, &mut queue)).await.ok()
    }

    /// There is no reply if the broker closes the connection.
    pub(crate) async fn call<R: ApiRequest>(
        &mut self,
        version: i16,
        it: &R,
    ) -> Option<R::Response> {
        self.send(self.frame(version, it)).await?;
        self.receive::<R>(version).await
    }

    pub(crate) async fn receive<R: ApiRequest>(&mut self, version: i16) -> Option<R::Response> {
        loop {
            if let Some(frame) = split_response(&mut self.unread, 1 << 30).unwrap() {
                return Some(decode_response(frame, version).unwrap().1);
            }
            self.read(64 << 10).await?;
        }
    }

    /// The next reply, of which it reads up to `step` bytes after each `pause`.
    pub(crate) async fn receive_slowly(
        &mut self,
        host: &Host,
        step: usize,
        pause: Duration,
    ) -> Option<Bytes> {
        loop {
            if let Some(frame) = split_response(&mut self.unread, 1 << 30).unwrap() {
                return Some(frame);
            }
            host.sleep(pause).await;
            self.read(step).await?;
        }
    }

    async fn read(&mut self, most: usize) -> Option<usize> {
        self.unread.reserve(most);
        let received = poll_fn(|cx| self.socket.poll_recv(cx, &mut self.unread, most));
        received.await.ok().filter(|&count| count > 0)
    }
}

/// A request that gives the first partition of `orders` the same `records`, `count` times.
pub(crate) fn produce_repeatedly(records: Bytes, count: usize) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(records));
    let topic = TopicProduceData::default().with_name(topic_name(ORDERS.0));
    let topic = topic.with_partition_data(vec![partition; count]);
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

/// For version 9: one record of `size` bytes for the first partition of `orders`.
pub(crate) fn produce(size: usize) -> ProduceRequest {
    produce_repeatedly(batch_of(size).finish().into_bytes(), 1).with_timeout_ms(30_000)
}

/// For version 12, with a stock consumer's limits.
pub(crate) fn fetch(offset: i64) -> FetchRequest {
    fetch_request(ORDERS, Offset(offset), 1 << 20).with_min_bytes(1).with_max_wait_ms(500)
}
