//! The pieces that the quorum's encodings share.

use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, ForwardsUOffset, Vector, WIPOffset};
use raft::eraftpb::{Entry, EntryType};
pub(super) use skidway_metadata::flat::verify;
pub(super) use skidway_peer::codec::{Malformed, address, finish, node, release, require};
use uuid::Uuid;

use super::{Membership, fb};

/// Far beyond any real term or index, and far enough from overflow for all of Raft's arithmetic.
const MAX_NUMBER: u64 = 1 << 62;

pub(super) type Tables<'a, T> = Vector<'a, ForwardsUOffset<T>>;

pub(super) fn number(value: u64) -> Result<u64, Malformed> {
    require(value < MAX_NUMBER, "term or index").map(|()| value)
}

impl From<Uuid> for fb::Id {
    fn from(id: Uuid) -> Self {
        let (high, low) = id.as_u64_pair();
        Self::new(high, low)
    }
}

pub(super) fn uuid(id: &fb::Id) -> Uuid {
    Uuid::from_u64_pair(id.high(), id.low())
}

/// The encoded membership that `entry` brings in, if it is that kind of entry.
pub(super) fn membership_of(entry: &Entry) -> Option<&Bytes> {
    (entry.entry_type == EntryType::EntryConfChange).then_some(&entry.context)
}

pub(super) fn write_entries<'a>(
    builder: &mut FlatBufferBuilder<'a>,
    entries: &[Entry],
) -> WIPOffset<Tables<'a, fb::Entry<'a>>> {
    let write = |entry: &Entry| {
        let membership = membership_of(entry);
        let args = fb::EntryArgs {
            term: entry.term,
            changes_membership: membership.is_some(),
            data: Some(builder.create_vector(&membership.unwrap_or(&entry.data)[..])),
        };
        fb::Entry::create(builder, &args)
    };
    let tables: Vec<_> = entries.iter().map(write).collect();
    builder.create_vector(&tables)
}

/// Copies the entries, so that the log doesn't keep a socket's buffer alive.
pub(super) fn read_entries(
    first_index: u64,
    tables: Tables<'_, fb::Entry<'_>>,
) -> Result<Vec<Entry>, Malformed> {
    let read = |(table, index): (fb::Entry<'_>, u64)| {
        let data = Bytes::copy_from_slice(table.data().bytes());
        let mut entry = Entry { index, term: number(table.term())?, ..Entry::default() };
        if table.changes_membership() {
            Membership::decode(&data)?;
            (entry.entry_type, entry.context) = (EntryType::EntryConfChange, data);
        } else {
            entry.data = data;
        }
        Ok(entry)
    };
    tables.iter().zip(number(first_index)?..).map(read).collect()
}
