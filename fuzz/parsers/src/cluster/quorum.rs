//! Three voters in memory, as a source of Raft's messages and as somewhere to deliver them.

use std::sync::LazyLock;

use bytes::Bytes;
use skidway_controller::raft::{ControlMessage, Effect, Log, Message, Quorum, Status, Write};
use skidway_host::Instant;
use skidway_metadata::{FormatVersion, encode_entry};
use skidway_peer::Peer;
use skidway_protocol::Uuid;
use skidway_records::NodeId;

use super::samples;

const CLUSTER: Uuid = Uuid::from_u128(9);
const VOTERS: [NodeId; 3] = [NodeId(0), NodeId(1), NodeId(2)];

/// What happened when they formed a cluster, committed some entries and changed their leader.
pub(super) struct History {
    /// Every message.
    pub(super) messages: Vec<ControlMessage>,
    pub(super) status: Status,
    /// The log of node 1, halfway.
    writes: Vec<Bytes>,
}

pub(super) static HISTORY: LazyLock<History> = LazyLock::new(|| {
    let now = Instant::default();
    let start = |node| Quorum::new(peer(node, None), Log::default(), 1);
    let (mut voters, mut entries) = (VOTERS.map(start), samples::entries().into_iter());
    let (mut messages, mut files) = (Vec::new(), [const { Vec::new() }; 3]);
    let mut writes = Vec::new();
    for _ in 0..40 {
        let peers = voters.each_ref().map(|voter| voter.me().clone());
        for (voter, node) in voters.iter_mut().zip(VOTERS) {
            let others = peers.iter().filter(|peer| peer.node != node);
            others.for_each(|peer| voter.connected(peer.clone()));
        }
        match entries.len() {
            _ if voters[0].may_found() => voters[0].found(CLUSTER, &[]),
            _ if !voters[0].can_propose() => voters[0].stand(),
            0 => voters[0].hand_over(),
            left => {
                if left == 3 {
                    writes.clone_from(&files[1]);
                }
                voters[0].propose(encode_entry(&entries.next().unwrap(), FormatVersion::NEWEST));
            }
        }
        for from in 0..3 {
            for (to, message) in apply_effects(&mut voters[from], &mut files[from]) {
                let (header, payload) = ControlMessage::Raft(message).encode();
                let message = ControlMessage::decode(&header, payload).unwrap();
                if let ControlMessage::Raft(message) = message.clone() {
                    voters[to.0 as usize].step(VOTERS[from], *message, now);
                }
                messages.push(message);
            }
        }
    }
    assert!(entries.len() == 0 && !writes.is_empty());
    History { messages, status: voters[0].status(now), writes }
});

pub(super) fn peer(node: NodeId, cluster: Option<Uuid>) -> Peer {
    let address = |node| format!("node{node}:9093");
    Peer {
        node,
        directory: Uuid::from_u128(100 << node.0),
        incarnation: 1,
        cluster,
        blank: cluster.is_none(),
        controller: true,
        address: address(node),
        voters: VOTERS.map(|node| (node, address(node))).into(),
        versions: Default::default(),
    }
}

/// Keeps what `voter` writes in `file`, and gives what it sends.
fn apply_effects(voter: &mut Quorum, file: &mut Vec<Bytes>) -> Vec<(NodeId, Box<Message>)> {
    let mut sent = Vec::new();
    while let effects = voter.effects(Instant::default())
        && !effects.is_empty()
    {
        for effect in effects {
            match effect {
                Effect::Send(to, message) => sent.push((to, message)),
                Effect::Write(write) => {
                    match write {
                        Write::Append(bytes) => file.push(bytes),
                        Write::Replace(bytes) => *file = vec![bytes],
                    }
                    voter.written();
                }
                _ => {}
            }
        }
    }
    sent
}

/// Node 1 takes any messages from node 0, and can start again from what it has written.
pub(super) fn deliver(messages: Vec<Message>) {
    let mut file = HISTORY.writes.clone();
    let start = |file: &[Bytes]| {
        let log = Log::replay(file).unwrap();
        Quorum::new(peer(VOTERS[1], Some(CLUSTER)), log, 1)
    };
    let mut voter = start(&file);
    voter.connected(peer(VOTERS[0], Some(CLUSTER)));
    apply_effects(&mut voter, &mut file);
    // As a candidate it heeds votes too, and may come to lead.
    voter.stand();
    for message in messages {
        apply_effects(&mut voter, &mut file);
        voter.step(VOTERS[0], message, Instant::default());
    }
    apply_effects(&mut voter, &mut file);
    assert_eq!(start(&file).last_index(), voter.last_index());
}
