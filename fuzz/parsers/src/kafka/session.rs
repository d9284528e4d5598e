//! A simulated broker that has one topic, and a client that sends it any bytes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use skidway_broker::{Node, Resources};
use skidway_host::{Host, Socket};
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::{CreateTopicsRequest, FindCoordinatorRequest};
use skidway_protocol::{ApiRequest, StrBytes, Uuid, decode_response, split_response};
use skidway_settings::Settings;
use skidway_sim::{Sim, SimMachine};

use super::apis::request_frame;
use super::sample::NAME;

const ADDRESS: &str = "node:9092";
const SETTINGS: [(&str, &str); 8] = [
    ("listen", ADDRESS),
    ("log.dirs", "/data"),
    ("internal.log.segment.bytes", "32768"),
    ("journal.bytes", "131072"),
    ("metadata.log.max.record.bytes.between.snapshots", "2000"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
];
/// A request that waits for longer is left behind with its connection.
const REPLY_TIMEOUT: Duration = Duration::from_millis(300);

pub(super) fn name<T: From<StrBytes>>() -> T {
    StrBytes::from_static_str(NAME).into()
}

/// Every session runs alike, so the frames that one has sent mean the same to the next.
pub(super) struct Session {
    /// The id of the topic.
    pub(super) topic: Uuid,
    /// The frames since the start, without their lengths.
    pub(super) sent: Vec<Bytes>,
    pub(super) machine: SimMachine,
    node: Node,
    client: Host,
    socket: Option<Box<dyn Socket>>,
    sim: Sim,
}

impl Session {
    pub(super) fn start() -> Self {
        let sim = Sim::new(1);
        let (machine, settings) = (sim.machine("node"), Settings::from_pairs(SETTINGS).unwrap());
        let resources = Resources {
            shards: 2,
            memory: 64 << 20,
            open_files: 1024,
            store_config: skidway_broker::StoreConfig::tiny,
        };
        let mut session = Self {
            topic: Uuid::nil(),
            sent: Vec::new(),
            node: skidway_broker::start(&machine, settings, resources, None, |_| {}).unwrap(),
            machine,
            client: sim.machine("client").host(),
            socket: None,
            sim,
        };
        let topic = CreatableTopic::default()
            .with_name(name())
            .with_num_partitions(2)
            .with_replication_factor(1);
        let create = CreateTopicsRequest::default().with_topics(vec![topic]);
        session.topic = session.ask(7, &create, |it| it.topics[0].error_code).topics[0].topic_id;
        for kind in [0, 1] {
            let find = FindCoordinatorRequest::default().with_key(name()).with_key_type(kind);
            session.ask(3, &find, |it| it.error_code);
        }
        session.sent.clear();
        session
    }

    /// Sends a frame, and gives its reply if one comes. An empty one stands for a pause.
    pub(super) fn send(&mut self, frame: Bytes) -> Option<Bytes> {
        self.sent.push(frame.clone());
        if frame.is_empty() {
            self.sim.run_for(REPLY_TIMEOUT / 3);
            return None;
        }
        let (client, socket) = (&self.client, self.socket.take());
        let attempt = async {
            let socket = match socket {
                Some(socket) => socket,
                None => client.network.connect(ADDRESS).await.ok()?,
            };
            Some((exchange(&*socket, frame).await?, socket))
        };
        let (reply, socket) = self.sim.block_on(client.within(REPLY_TIMEOUT, attempt))??;
        self.socket = Some(socket);
        Some(reply)
    }

    /// Sends `request` until the `code` of its reply is 0.
    #[track_caller]
    pub(super) fn ask<R: ApiRequest>(
        &mut self,
        version: i16,
        request: &R,
        code: fn(&R::Response) -> i16,
    ) -> R::Response {
        let (frame, mut last) = (request_frame(version, request).unwrap(), None);
        for _ in 0..100 {
            let reply = self.send(frame.clone());
            match reply.map(|reply| decode_response(reply, version).unwrap().1) {
                Some(reply) if code(&reply) == 0 => return reply,
                reply => last = reply.as_ref().map(code),
            }
            self.send(Bytes::new());
        }
        panic!("API {} keeps failing, with {last:?}", R::KEY);
    }

    /// Stops the broker cleanly, which leaves all records in segments.
    pub(super) fn stop(&self) {
        self.node.shut_down();
        let has_stopped = || self.machine.running_threads() == 0;
        assert!(self.sim.run_until(Duration::from_secs(60), has_stopped));
        assert_eq!(self.machine.halted(), None);
    }
}

async fn exchange(socket: &dyn Socket, frame: Bytes) -> Option<Bytes> {
    let length = Bytes::copy_from_slice(&(frame.len() as u32).to_be_bytes());
    let (mut unsent, mut unread) = (VecDeque::from([length, frame]), BytesMut::new());
    poll_fn(|cx| socket.poll_send(cx, &mut unsent)).await.ok()?;
    loop {
        if let Some(reply) = split_response(&mut unread, usize::MAX).unwrap() {
            assert!(unread.is_empty(), "a request has one reply");
            return Some(reply);
        }
        unread.reserve(4096);
        let received = poll_fn(|cx| socket.poll_recv(cx, &mut unread, 4096)).await;
        received.ok().filter(|&count| count > 0)?;
    }
}
