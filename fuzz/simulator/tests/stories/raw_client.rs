//! A raw connection that sends only what the test says, even if no real client would.

use std::collections::VecDeque;
use std::future::poll_fn;

use bytes::{Bytes, BytesMut};
use skidway_host::Socket;
use skidway_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use skidway_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use skidway_protocol::messages::{FetchRequest, ProduceRequest, TopicName};
use skidway_protocol::{ApiRequest, decode_response, encode_request, split_response};
use skidway_simulator::{Cluster, NodeId};

use crate::{ORDERS, batch_of};

pub(crate) struct RawClient {
    socket: Box<dyn Socket>,
    unread: BytesMut,
    pub(crate) client_id: String,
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
        Self {
            socket: cluster.block_on(connected).unwrap(),
            unread: BytesMut::new(),
            client_id: id.into(),
        }
    }

    pub(crate) fn frame<R: ApiRequest>(&self, version: i16, request: &R) -> Bytes {
        let mut frame = BytesMut::new();
        encode_request(&mut frame, version, 0, Some(&self.client_id), request).unwrap();
        frame.freeze()
    }

    pub(crate) async fn send(&self, bytes: Bytes) -> Option<()> {
        let mut queue = VecDeque::from([bytes]);
        let sent = poll_fn(|cx| self.socket.poll_send(cx, &mut queue));
        sent.await.ok()
    }

    /// There is no reply if the broker closes the connection.
    pub(crate) async fn call<R: ApiRequest>(
        &mut self,
        version: i16,
        it: &R,
    ) -> Option<R::Response> {
        const ROOM: usize = 64 << 10;
        self.send(self.frame(version, it)).await?;
        loop {
            if let Some(frame) = split_response(&mut self.unread, 1 << 30).unwrap() {
                return Some(decode_response(frame, version).unwrap().1);
            }
            self.unread.reserve(ROOM);
            let received = poll_fn(|cx| self.socket.poll_recv(cx, &mut self.unread, ROOM));
            received.await.ok().filter(|&count| count > 0)?;
        }
    }
}

/// For version 9: one record of `size` bytes for a partition of `orders`.
pub(crate) fn produce(partition: i32, size: usize) -> ProduceRequest {
    let partition = PartitionProduceData::default()
        .with_index(partition)
        .with_records(Some(batch_of(size).finish().into_bytes()));
    let topic = TopicProduceData::default()
        .with_name(TopicName(ORDERS.0.into()))
        .with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000).with_topic_data(vec![topic])
}

/// For version 12, with a stock consumer's limits.
pub(crate) fn fetch(partition: i32, offset: i64) -> FetchRequest {
    let partition = FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(1 << 20);
    let topic = FetchTopic::default()
        .with_topic(TopicName(ORDERS.0.into()))
        .with_partitions(vec![partition]);
    FetchRequest::default().with_min_bytes(1).with_max_wait_ms(500).with_topics(vec![topic])
}
