//! Raft's messages in our own encoding.
//!
//! The `raft` crate trusts its peers and panics on what they would never send, so decoding checks
//! all that can be checked without knowing the receiver.

use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use raft::eraftpb::{self, MessageType};

use super::codec::{self, Malformed, number, require, verify};
use super::fb::{self, RaftKind};
use super::snapshot::Snapshot;

const KINDS: [(RaftKind, MessageType); 10] = [
    (RaftKind::Append, MessageType::MsgAppend),
    (RaftKind::AppendReply, MessageType::MsgAppendResponse),
    (RaftKind::Heartbeat, MessageType::MsgHeartbeat),
    (RaftKind::HeartbeatReply, MessageType::MsgHeartbeatResponse),
    (RaftKind::PreVote, MessageType::MsgRequestPreVote),
    (RaftKind::PreVoteReply, MessageType::MsgRequestPreVoteResponse),
    (RaftKind::Vote, MessageType::MsgRequestVote),
    (RaftKind::VoteReply, MessageType::MsgRequestVoteResponse),
    (RaftKind::Snapshot, MessageType::MsgSnapshot),
    (RaftKind::TimeoutNow, MessageType::MsgTimeoutNow),
];

/// What one node's [`Quorum`](super::Quorum) tells another's.
#[derive(Clone, Debug)]
pub struct Message {
    pub(super) raft: eraftpb::Message,
    state: Option<Bytes>,
}

impl Message {
    pub(super) fn new(raft: eraftpb::Message) -> Self {
        Self { raft, state: None }
    }

    /// The state in the snapshot that a decoded message brings, for its receiver to check.
    pub fn state(&self) -> Option<&Bytes> {
        self.state.as_ref()
    }

    /// Whether it asks its receiver to add entries, or probes where they would go.
    pub fn is_append(&self) -> bool {
        self.raft.msg_type == MessageType::MsgAppend
    }

    /// The proposals that it brings, for its receiver to check.
    pub fn proposals(&self) -> impl Iterator<Item = &[u8]> {
        let data = self.raft.entries.iter().map(|entry| &entry.data[..]);
        data.filter(|data| !data.is_empty())
    }

    pub(super) fn is_reply(&self) -> bool {
        matches!(
            self.raft.msg_type,
            MessageType::MsgAppendResponse
                | MessageType::MsgHeartbeatResponse
                | MessageType::MsgRequestPreVoteResponse
                | MessageType::MsgRequestVoteResponse
        )
    }

    pub(super) fn encode(&self) -> Bytes {
        let message = &self.raft;
        let kind = KINDS.iter().find(|kind| kind.1 == message.msg_type);
        let mut builder = FlatBufferBuilder::new();
        let snapshot = message.snapshot.as_ref();
        let args = fb::RaftMessageArgs {
            kind: kind.expect("only a leader proposes, reads or hands over").0,
            term: message.term,
            index: message.index,
            log_term: message.log_term,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            context: Some(builder.create_vector(&message.context[..])),
            entries: Some(codec::write_entries(&mut builder, &message.entries)),
            snapshot: snapshot.map(|snapshot| builder.create_vector(&snapshot.data[..])),
        };
        let root = fb::RaftMessage::create(&mut builder, &args);
        codec::finish(builder, root)
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        const WHAT: &str = "Raft message";
        let table = verify::<fb::RaftMessage>(bytes).or(Err(Malformed(WHAT)))?;
        let kind = KINDS.iter().find(|kind| kind.0 == table.kind());
        require(table.term() > 0 && table.context().len() <= 64, WHAT)?;
        let mut message = Self::new(eraftpb::Message {
            msg_type: kind.ok_or(Malformed(WHAT))?.1,
            term: number(table.term())?,
            index: number(table.index())?,
            log_term: number(table.log_term())?,
            commit: number(table.commit())?,
            commit_term: number(table.commit_term())?,
            reject: table.reject(),
            reject_hint: number(table.reject_hint())?,
            context: Bytes::copy_from_slice(table.context().bytes()),
            ..eraftpb::Message::default()
        });
        if table.kind() == RaftKind::Append {
            let entries = codec::read_entries(table.index() + 1, table.entries())?;
            // Raft gives term 0 for an index that it lacks, so 0 would match any gap.
            let terms = [1, table.log_term()].into_iter();
            let terms = terms.chain(entries.iter().map(|entry| entry.term));
            require(terms.chain([table.term()]).is_sorted(), WHAT)?;
            message.raft.entries = entries.into();
        } else if table.kind() == RaftKind::Snapshot {
            let encoded = table.snapshot().ok_or(Malformed(WHAT))?;
            let snapshot = Snapshot::decode(Bytes::copy_from_slice(encoded.bytes()))?;
            require(snapshot.term <= table.term(), WHAT)?;
            message.raft.set_snapshot(snapshot.to_raft());
            message.state = Some(snapshot.state);
        }
        Ok(message)
    }
}
