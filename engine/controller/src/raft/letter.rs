//! What a control connection carries after the hello.

use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use skidway_metadata::Generation;
use skidway_records::NodeId;
use uuid::Uuid;

use super::Message;
use super::codec::{self, Malformed};
use super::fb::{self, LetterKind};

/// What only the active controller can answer.
#[derive(Clone, Debug)]
pub enum Question {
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
pub enum Letter {
    /// Shows that the sender is alive.
    Ping,
    /// The sender's metadata at this index, which is not 0, has the receiver's broker fenced. It
    /// travels as a ping with an index, which a node of version 1 takes for a plain one.
    Fenced(u64),
    /// For the receiver's [`Quorum`](super::Quorum).
    Raft(Box<Message>),
    /// A broker's encoded request that goes to every voter and has no answer.
    Notice(Bytes),
    /// A question, with a number for its answer to carry.
    Question(u64, Question),
    /// The answer to a question. All that it rests on is committed.
    Answer {
        /// The question's number.
        id: u64,
        /// The log index at which the answer holds.
        index: u64,
        /// The encoded answer.
        body: Bytes,
    },
    /// The sender can't answer the question with this number: ask again.
    NotActive(u64),
    /// The receiver's generation in the sender's log. It opens each connection, from version 2.
    Generation(Generation),
}

impl Letter {
    /// Its frame's header and payload.
    pub fn encode(&self) -> (Bytes, Bytes) {
        let (mut args, mut voter) = (fb::LetterArgs::default(), None);
        let mut payload = Bytes::new();
        match self {
            Self::Ping => args.kind = LetterKind::Ping,
            Self::Fenced(index) => (args.kind, args.index) = (LetterKind::Ping, *index),
            Self::Raft(message) => (args.kind, payload) = (LetterKind::Raft, message.encode()),
            Self::Notice(body) => (args.kind, payload) = (LetterKind::Notice, body.clone()),
            Self::Question(id, question) => {
                args.id = *id;
                (args.kind, payload, voter) = match question.clone() {
                    Question::Broker(body) => (LetterKind::BrokerQuestion, body, None),
                    Question::Admin(body) => (LetterKind::AdminQuestion, body, None),
                    Question::Describe => (LetterKind::Describe, payload, None),
                    Question::AddVoter(node, directory) => {
                        (LetterKind::AddVoter, payload, Some((node, directory)))
                    }
                    Question::RemoveVoter(node, directory) => {
                        (LetterKind::RemoveVoter, payload, Some((node, directory)))
                    }
                };
            }
            Self::Answer { id, index, body } => {
                (args.kind, args.id, args.index) = (LetterKind::Answer, *id, *index);
                payload = body.clone();
            }
            Self::NotActive(id) => (args.kind, args.id) = (LetterKind::NotActive, *id),
            Self::Generation(known) => (args.kind, args.index) = (LetterKind::Generation, known.0),
        }
        let directory = voter.map(|(_, directory)| fb::Id::from(directory));
        args.directory = directory.as_ref();
        args.node = voter.map_or(0, |(node, _)| node.0);
        let mut builder = FlatBufferBuilder::with_capacity(96);
        let root = fb::Letter::create(&mut builder, &args);
        (codec::finish(builder, root), payload)
    }

    /// Reads a frame.
    pub fn decode(header: &[u8], payload: Bytes) -> Result<Self, Malformed> {
        let malformed = Malformed("letter");
        let table = skidway_metadata::flat::verify::<fb::Letter>(header).or(Err(malformed))?;
        let (id, node) = (table.id(), NodeId(table.node()));
        let directory = table.directory().map(codec::uuid).ok_or(malformed);
        Ok(match table.kind() {
            LetterKind::Ping if table.index() > 0 => Self::Fenced(table.index()),
            LetterKind::Ping => Self::Ping,
            LetterKind::Raft => Self::Raft(Box::new(Message::decode(&payload)?)),
            LetterKind::Notice => Self::Notice(payload),
            LetterKind::BrokerQuestion => Self::Question(id, Question::Broker(payload)),
            LetterKind::AdminQuestion => Self::Question(id, Question::Admin(payload)),
            LetterKind::Describe => Self::Question(id, Question::Describe),
            LetterKind::AddVoter => Self::Question(id, Question::AddVoter(node, directory?)),
            LetterKind::RemoveVoter => Self::Question(id, Question::RemoveVoter(node, directory?)),
            LetterKind::Answer => Self::Answer {
                id,
                index: table.index(),
                body: payload,
            },
            LetterKind::NotActive => Self::NotActive(id),
            LetterKind::Generation => Self::Generation(Generation(table.index())),
            _ => return Err(malformed),
        })
    }
}
