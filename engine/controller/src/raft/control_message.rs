//! What a control connection carries after the hello.

use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use skidway_metadata::Generation;
use skidway_metadata::flat::verify;
use skidway_records::NodeId;
use uuid::Uuid;

use super::Message;
use super::codec::{self, Malformed};
use super::fb::{self, ControlMessageKind as Kind};

/// What only the active controller can answer.
#[derive(Clone, Debug)]
pub enum ControlRequest {
    /// A broker's encoded request.
    Broker(Bytes),
    /// A client's admin request, as it was sent.
    Admin(Bytes),
    /// Asks for the quorum's [`Status`](super::Status).
    Describe,
    /// Asks that this node, on this directory, be a voter.
    AddVoter(NodeId, Uuid),
    /// Asks that this node, on this directory, be a voter no longer.
    RemoveVoter(NodeId, Uuid),
}

/// One frame of a control connection.
#[derive(Clone, Debug)]
pub enum ControlMessage {
    /// Shows that the sender is alive.
    Ping,
    /// The sender's metadata at this index, which is not 0, has the receiver's broker fenced. It
    /// travels as a ping with an index, which a node of version 1 takes for a plain one.
    Fenced(u64),
    /// For the receiver's [`Quorum`](super::Quorum).
    Raft(Box<Message>),
    /// A broker's encoded request that goes to every voter and has no answer.
    Notice(Bytes),
    /// A request, with a number for its answer to carry.
    Request(u64, ControlRequest),
    /// The answer to a request. All that it rests on is committed.
    Answer {
        /// The request's number.
        id: u64,
        /// The log index at which the answer holds.
        index: u64,
        /// The encoded answer.
        body: Bytes,
    },
    /// The sender can't answer the request with this number: ask again.
    NotActive(u64),
    /// The receiver's generation in the sender's log. It opens each connection, from version 2.
    Generation(Generation),
}

impl ControlMessage {
    /// Its frame's header and payload.
    pub fn encode(&self) -> (Bytes, Bytes) {
        let (mut args, mut voter) = (fb::ControlMessageArgs::default(), None);
        let mut payload = Bytes::new();
        match self {
            Self::Ping => args.kind = Kind::Ping,
            Self::Fenced(index) => (args.kind, args.index) = (Kind::Ping, *index),
            Self::Raft(message) => (args.kind, payload) = (Kind::Raft, message.encode()),
            Self::Notice(body) => (args.kind, payload) = (Kind::Notice, body.clone()),
            Self::Request(id, question) => {
                args.id = *id;
                (args.kind, payload, voter) = match question.clone() {
                    ControlRequest::Broker(body) => (Kind::BrokerQuestion, body, None),
                    ControlRequest::Admin(body) => (Kind::AdminQuestion, body, None),
                    ControlRequest::Describe => (Kind::Describe, payload, None),
                    ControlRequest::AddVoter(node, directory) => {
                        (Kind::AddVoter, payload, Some((node, directory)))
                    }
                    ControlRequest::RemoveVoter(node, directory) => {
                        (Kind::RemoveVoter, payload, Some((node, directory)))
                    }
                };
            }
            Self::Answer { id, index, body } => {
                (args.kind, args.id, args.index) = (Kind::Answer, *id, *index);
                payload = body.clone();
            }
            Self::NotActive(id) => (args.kind, args.id) = (Kind::NotActive, *id),
            Self::Generation(known) => (args.kind, args.index) = (Kind::Generation, known.0),
        }
        let directory = voter.map(|(_, directory)| fb::Id::from(directory));
        args.directory = directory.as_ref();
        args.node = voter.map_or(0, |(node, _)| node.0);
        let mut builder = FlatBufferBuilder::with_capacity(96);
        let root = fb::ControlMessage::create(&mut builder, &args);
        (codec::finish(builder, root), payload)
    }

    /// Reads a frame.
    pub fn decode(header: &[u8], payload: Bytes) -> Result<Self, Malformed> {
        let malformed = Malformed("control message");
        let table = verify::<fb::ControlMessage>(header).or(Err(malformed))?;
        let (id, node) = (table.id(), NodeId(table.node()));
        let directory = table.directory().map(codec::uuid).ok_or(malformed);
        Ok(match table.kind() {
            Kind::Ping if table.index() > 0 => Self::Fenced(table.index()),
            Kind::Ping => Self::Ping,
            Kind::Raft => Self::Raft(Box::new(Message::decode(&payload)?)),
            Kind::Notice => Self::Notice(payload),
            Kind::BrokerQuestion => Self::Request(id, ControlRequest::Broker(payload)),
            Kind::AdminQuestion => Self::Request(id, ControlRequest::Admin(payload)),
            Kind::Describe => Self::Request(id, ControlRequest::Describe),
            Kind::AddVoter => Self::Request(id, ControlRequest::AddVoter(node, directory?)),
            Kind::RemoveVoter => Self::Request(id, ControlRequest::RemoveVoter(node, directory?)),
            Kind::Answer => Self::Answer { id, index: table.index(), body: payload },
            Kind::NotActive => Self::NotActive(id),
            Kind::Generation => Self::Generation(Generation(table.index())),
            _ => return Err(malformed),
        })
    }
}
