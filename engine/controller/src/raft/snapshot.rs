//! Everything that the log had established at one index.

use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use raft::eraftpb;
use uuid::Uuid;

use super::codec::{self, Malformed, require, verify};
use super::{Membership, fb};

/// The log at the entry last applied. It may cross threads.
#[derive(Debug)]
pub struct SnapshotPoint {
    pub(super) cluster: Uuid,
    pub(super) index: u64,
    pub(super) term: u64,
    pub(super) membership: Membership,
}

impl SnapshotPoint {
    /// The snapshot, given the state at this point.
    pub fn with_state(self, state: &[u8]) -> Snapshot {
        Snapshot::new(self.cluster, (self.index, self.term), &self.membership, state)
    }
}

/// The members and the state at one index.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(super) cluster: Uuid,
    pub(super) index: u64,
    pub(super) term: u64,
    pub(super) membership: Membership,
    /// A slice of `encoded`.
    pub(super) state: Bytes,
    pub(super) encoded: Bytes,
}

impl Snapshot {
    pub(super) fn new(
        cluster: Uuid,
        (index, term): (u64, u64),
        membership: &Membership,
        state: &[u8],
    ) -> Self {
        let mut builder = FlatBufferBuilder::new();
        let args = fb::SnapshotArgs {
            cluster: Some(&cluster.into()),
            index,
            term,
            membership: Some(builder.create_vector(&membership.encode()[..])),
            state: Some(builder.create_vector(state)),
        };
        let root = fb::Snapshot::create(&mut builder, &args);
        Self::decode(codec::finish(builder, root)).expect("it was just encoded")
    }

    pub(super) fn decode(encoded: Bytes) -> Result<Self, Malformed> {
        let table = verify::<fb::Snapshot>(&encoded).or(Err(Malformed("snapshot")))?;
        require(table.index() > 0 && table.term() > 0, "snapshot")?;
        Ok(Self {
            cluster: codec::uuid(table.cluster()),
            index: codec::number(table.index())?,
            term: codec::number(table.term())?,
            membership: Membership::decode(table.membership().bytes())?,
            state: encoded.slice_ref(table.state().bytes()),
            encoded: encoded.clone(),
        })
    }

    pub(super) fn to_raft(&self) -> eraftpb::Snapshot {
        let mut snapshot =
            eraftpb::Snapshot { data: self.encoded.clone(), ..eraftpb::Snapshot::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.index, self.term);
        metadata.set_conf_state(self.membership.conf_state());
        snapshot
    }
}
