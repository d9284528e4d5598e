//! The peer port: replication connections, and bytes that no node would send.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use skidway_host::Socket;
use skidway_metadata::FormatVersion;
use skidway_peer::{
    DialError, FrameReader, HandshakeErrorKind, Hello, Limits, Peer, PeerShard, Purpose, dial,
    push_frame,
};
use skidway_records::NodeId;
use skidway_sim::Tapped;
use uuid::Uuid;

use crate::cluster::{Cluster, SECOND, SHARD};

const LIMITS: Limits = Limits { header: 1 << 10, payload: 16 << 20 };

async fn send(socket: &dyn Socket, mut queue: VecDeque<Bytes>) -> bool {
    poll_fn(|cx| socket.poll_send(cx, &mut queue)).await.is_ok()
}

fn stranger(cluster: Option<Uuid>) -> Hello {
    let peer = Peer {
        node: NodeId(9),
        directory: Uuid::from_u128(9),
        incarnation: 9,
        cluster,
        blank: false,
        controller: false,
        address: "n9:9093".into(),
        voters: Default::default(),
        versions: Default::default(),
    };
    Hello::new(Purpose::Control, peer, NodeId(1))
}

#[test]
fn a_replication_connection_carries_payloads_of_any_size_uncopied() {
    let cluster = Cluster::formed(1, 3);
    let source: Bytes = (0..9 << 20).map(|byte: u32| (byte % 251) as u8).collect();
    let payloads = [0, 1, 5000, 70_000, 9 << 20, 3, 16_384].map(|len| source.slice(..len));
    let (lent, range) = (Rc::new(RefCell::new(0)), source.as_ptr_range());
    let count = Rc::clone(&lent);
    cluster.machine(1).tap(move |tapped| match tapped {
        Tapped::Sent { bytes, .. } if range.contains(&bytes.as_ptr()) => {
            *count.borrow_mut() += bytes.len()
        }
        _ => {}
    });
    let mut queue = VecDeque::new();
    for payload in &payloads {
        let half = payload.len() / 2;
        push_frame(&mut queue, b"header", [payload.slice(..half), payload.slice(half..)]);
    }
    let (shard, identity) = (cluster.machine(1).host(), cluster.node(1).control.identity());
    shard.clone().spawn(async move {
        let dialed =
            dial(&shard, &identity, SHARD, Purpose::Replication, NodeId(2), "n2:9093").await;
        assert!(send(&*dialed.unwrap().socket, queue).await);
    });

    let accepted = &cluster.node(2).broker.accepted;
    cluster.wait(SECOND, || !accepted.borrow().is_empty());
    let accepted = accepted.borrow_mut().remove(0);
    assert_eq!((accepted.node, accepted.shard), (NodeId(1), Some(SHARD)));
    assert_eq!(accepted.version, FormatVersion::NEWEST);
    let socket = cluster.machine(2).host().network.attach(accepted.socket).unwrap();
    let mut reader = FrameReader::new(LIMITS, accepted.unread);
    for payload in &payloads {
        let frame = cluster.sim.block_on(reader.next(&*socket)).unwrap();
        assert!(frame.header == b"header"[..] && frame.payload == payload);
    }
    assert_eq!(*lent.borrow(), payloads.iter().map(Bytes::len).sum());
}

#[test]
fn a_keep_alive_frees_the_buffer_of_a_large_frame() {
    let cluster = Cluster::new(6, &[]);
    let [near, far] = [1, 2].map(|id| cluster.machine(id).host());
    let mut reader = FrameReader::new(LIMITS, BytesMut::new());
    cluster.sim.block_on(async {
        let listener = far.network.listen("n2:9093").await.unwrap();
        let sender = near.network.connect("n2:9093").await.unwrap();
        let receiver = poll_fn(|cx| listener.poll_accept(cx)).await.unwrap();
        for size in [1 << 20, 0, 0] {
            let mut queue = VecDeque::new();
            push_frame(&mut queue, b"header", [vec![7; size].into()]);
            let received = futures::future::join(send(&*sender, queue), reader.next(&*receiver));
            assert_eq!(received.await.1.unwrap().payload.len(), size);
        }
    });
    assert!(!reader.into_unread().try_reclaim(64 << 10));
}

#[test]
fn a_crowd_of_shards_is_admitted_at_once_by_other_threads() {
    let cluster = Cluster::formed(5, 3);
    let broker = &cluster.node(2).broker;
    let before = broker.handshakes.get();
    cluster.on(1, async |node| {
        let me = node.control.identity();
        let call = |_| dial(&node.host, &me, SHARD, Purpose::Replication, NodeId(2), "n2:9093");
        assert!(futures::future::join_all((0..300).map(call)).await.iter().all(Result::is_ok));
    });
    assert_eq!((broker.accepted.borrow().len(), broker.handshakes.get()), (300, before + 300));
}

#[test]
fn a_hello_names_no_shard_or_one_that_its_node_has() {
    let read = |shard| Hello::decode(&Hello { shard, ..stranger(None) }.encode());
    assert_eq!(read(None).unwrap().shard, None);
    assert_eq!(read(Some(SHARD)).unwrap().shard, Some(SHARD));
    assert!(read(Some(PeerShard { index: 4, count: 4 })).is_err());
}

#[test]
fn dialling_the_wrong_node_is_refused() {
    let cluster = Cluster::formed(2, 3);
    let error = cluster.on(1, async |node| {
        let me = node.control.identity();
        dial(&node.host, &me, SHARD, Purpose::Calls, NodeId(3), "n2:9093").await.err()
    });
    assert!(
        matches!(error, Some(DialError::Refused(it)) if it.kind == HandshakeErrorKind::OtherNode)
    );
    assert!(cluster.node(2).broker.accepted.borrow().is_empty());
}

#[test]
fn a_node_that_lacks_the_clusters_version_is_told_what_to_run() {
    let cluster = Cluster::formed(3, 3);
    let host = cluster.machine(9).host();
    let answer = |oldest, newest| {
        let mut hello = stranger(None);
        hello.from.versions.supported = FormatVersion(oldest)..=FormatVersion(newest);
        cluster.sim.block_on(async {
            let socket = host.network.connect("n1:9093").await.unwrap();
            let mut queue = VecDeque::new();
            push_frame(&mut queue, &hello.encode(), []);
            send(&*socket, queue).await;
            let frame = FrameReader::new(LIMITS, BytesMut::new()).next(&*socket).await;
            Hello::decode(&frame.unwrap().header).unwrap().refusal
        })
    };
    let reason = |oldest, newest| answer(oldest, newest).unwrap().reason;
    assert!(reason(7, 9).ends_with("from 7 on: run an earlier Skidway on node 9"));
    assert!(reason(1, 1).ends_with("up to 1: run a newer Skidway on node 9"));
    assert_eq!(answer(1, 9), None);
}

#[test]
fn noise_and_silence_are_hung_up_on_and_disturb_nobody() {
    let cluster = Cluster::formed(4, 3);
    let (host, mut random) = (cluster.machine(9).host(), cluster.sim.rng());
    let open = cluster.sim.network().connections(&cluster.machine(1));
    let call = |round| {
        let noise: Bytes = (0..round % 60).map(|_| random.u8(..)).collect();
        let mut queue = VecDeque::new();
        if round % 3 == 0 {
            push_frame(&mut queue, &stranger(Some(Uuid::max())).encode(), []);
        } else if round % 3 == 1 {
            push_frame(&mut queue, &noise, []);
        }
        queue.extend(Some(noise).filter(|noise| !noise.is_empty()));
        let socket = cluster.sim.block_on(host.network.connect("n1:9093")).unwrap();
        cluster.sim.block_on(send(&*socket, queue));
        socket
    };
    let _sockets: Vec<_> = (0..400).map(call).collect();
    cluster.sim.run_for(3 * SECOND);
    assert!(cluster.sim.network().connections(&cluster.machine(1)) <= open + 2);
    assert_eq!(cluster.note(1, "word"), Ok(0));
    cluster.assert_none_refused();
}

/// Whoever passes the hello is trusted as a member, and can mislead the node. It must not crash it.
#[test]
fn damaged_copies_of_real_traffic_cause_no_panic() {
    for seed in 0..10 {
        let mut cluster = Cluster::new(seed, &[1, 2, 3]);
        cluster.sim.network().set_socket_buffer(1 << 20);
        let sent = Rc::new(RefCell::new(Vec::<Bytes>::new()));
        for id in 1..=3 {
            let sent = Rc::clone(&sent);
            cluster.machine(id).tap(move |tapped| {
                if let Tapped::Sent { bytes, .. } = tapped {
                    sent.borrow_mut().push(bytes.clone());
                }
            });
            cluster.start(id);
        }
        cluster.fill(2, 5);
        let frames = whole_frames(&sent.take());
        let id = cluster.node(1).control.image().cluster_id().map(|id| id.0);
        let (host, mut random) = (cluster.machine(9).host(), cluster.sim.rng());
        for _ in 0..100 {
            let mut frame = frames[random.usize(..frames.len())].clone();
            for _ in 0..random.usize(1..4) {
                let position = random.usize(8..frame.len());
                frame[position] ^= 1 << random.u8(..8);
            }
            let mut queue = VecDeque::new();
            push_frame(&mut queue, &stranger(id).encode(), []);
            queue.push_back(frame.into());
            let socket = cluster.sim.block_on(host.network.connect("n1:9093"));
            let Ok(socket) = socket else { break };
            cluster.sim.block_on(send(&*socket, queue));
            cluster.sim.run_for(SECOND / 100);
        }
        assert_eq!(cluster.machine(1).halted(), None);
    }
}

/// Joins each header to the payload that was sent after it.
fn whole_frames(slices: &[Bytes]) -> Vec<Vec<u8>> {
    let joined = slices.windows(2).map(|pair| pair.concat());
    let length = |bytes: &[u8]| u32::from_le_bytes(bytes.try_into().unwrap()) as usize;
    let whole = |it: &Vec<u8>| it.len() > 8 && it.len() == 8 + length(&it[..4]) + length(&it[4..8]);
    joined.filter(whole).collect()
}
