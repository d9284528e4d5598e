//! The quorum as its leader sees it.

use std::time::Duration;

use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use skidway_records::NodeId;

use super::codec::{self, Malformed, verify};
use super::{Member, fb};

/// The answer to DescribeQuorum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The active controller.
    pub leader: NodeId,
    /// Its term.
    pub term: u64,
    /// One past the last committed index.
    pub committed_end: u64,
    /// Voters and observers, in order of node id.
    pub members: Vec<MemberStatus>,
}

/// How far one member is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberStatus {
    /// The member.
    pub member: Member,
    /// One past the last index that it is known to have flushed.
    pub end: u64,
    /// How long ago this leader last heard from it, if ever.
    pub heard: Option<Duration>,
    /// How long ago it was last caught up, if ever under this leader.
    pub caught_up: Option<Duration>,
    /// Its release, if it is connected to this leader.
    pub release: Option<String>,
}

impl Status {
    /// As the body of an answer.
    pub fn encode(&self) -> Bytes {
        let millis = |ago: Option<Duration>| ago.map_or(-1, |ago| ago.as_millis() as i64);
        let mut builder = FlatBufferBuilder::new();
        let write = |status: &MemberStatus| {
            let args = fb::MemberStatusArgs {
                member: Some(status.member.write(&mut builder)),
                end: status.end,
                heard_millis_ago: millis(status.heard),
                caught_up_millis_ago: millis(status.caught_up),
                release: status.release.as_ref().map(|it| builder.create_string(it)),
            };
            fb::MemberStatus::create(&mut builder, &args)
        };
        let members: Vec<_> = self.members.iter().map(write).collect();
        let args = fb::StatusArgs {
            leader: self.leader.0,
            term: self.term,
            committed_end: self.committed_end,
            members: Some(builder.create_vector(&members)),
        };
        let root = fb::Status::create(&mut builder, &args);
        codec::finish(builder, root)
    }

    /// Reads the body of an answer.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let table = verify::<fb::Status>(bytes).or(Err(Malformed("status")))?;
        let ago = |millis: i64| u64::try_from(millis).ok().map(Duration::from_millis);
        let read = |table: fb::MemberStatus<'_>| {
            Ok(MemberStatus {
                member: Member::read(table.member())?,
                end: codec::number(table.end())?,
                heard: ago(table.heard_millis_ago()),
                caught_up: ago(table.caught_up_millis_ago()),
                release: table.release().map(codec::release).transpose()?,
            })
        };
        Ok(Self {
            leader: codec::node(table.leader())?,
            term: codec::number(table.term())?,
            committed_end: codec::number(table.committed_end())?,
            members: table.members().iter().map(read).collect::<Result<_, _>>()?,
        })
    }
}
