//! The Raft log in memory, and the writes from which it is built again.

use std::cell::Cell;

use bytes::Bytes;
use flatbuffers::FlatBufferBuilder;
use raft::eraftpb::{self, Entry, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};
use skidway_peer::lineage::{recoveries, successor};
use skidway_records::NodeId;
use uuid::Uuid;

use super::codec::{self, Malformed, require, verify};
use super::snapshot::Snapshot;
use super::{Member, Membership, fb};

/// A node's term, vote, latest snapshot and entries. The default is that of a new disk.
#[derive(Debug, Default)]
pub struct Log {
    pub(super) hard_state: HardState,
    pub(super) snapshot: Option<Snapshot>,
    /// Set when a member needs a snapshot, and the latest is from before it joined.
    pub(super) snapshot_wanted: Cell<bool>,
    /// The index and term of the entry before `entries`.
    start: (u64, u64),
    entries: Vec<Entry>,
}

impl Log {
    /// Builds the log from the writes of one file, in order.
    pub fn replay(writes: &[Bytes]) -> Result<Self, Malformed> {
        let mut log = Self::default();
        for write in writes {
            let table = verify::<fb::LogWrite>(write).or(Err(Malformed("log")))?;
            if let Some(snapshot) = table.snapshot() {
                log.restore(Snapshot::decode(Bytes::copy_from_slice(snapshot.bytes()))?);
            }
            let entries = codec::read_entries(table.first_index(), table.entries())?;
            let places = log.start.0 + 1..=log.last() + 1;
            let fits = |first: &Entry| places.contains(&first.index);
            require(entries.first().is_none_or(fits), "log")?;
            log.append(&entries);
            require((log.start.0..=log.last()).contains(&table.commit()), "log")?;
            log.hard_state.term = codec::number(table.term())?;
            log.hard_state.vote = table.vote();
            log.hard_state.commit = table.commit();
        }
        Ok(log)
    }

    /// The latest members that it names, committed or not.
    pub fn latest_membership(&self) -> Membership {
        let changed = self.entries.iter().rev().find_map(codec::membership_of);
        let changed = changed.and_then(|encoded| Membership::decode(encoded).ok());
        let first = || Some(self.snapshot.as_ref()?.membership.clone());
        changed.or_else(first).unwrap_or_default()
    }

    /// The proposals that it holds and does not know to be committed.
    pub fn uncommitted(&self) -> impl Iterator<Item = &Bytes> {
        let entries = self.entries.iter().filter(|entry| entry.index > self.hard_state.commit);
        entries.map(|entry| &entry.data).filter(|it| !it.is_empty())
    }

    /// The id by which its nodes know each other, unless it has never been part of a cluster.
    pub fn cluster(&self) -> Option<Uuid> {
        Some(self.snapshot.as_ref()?.cluster)
    }

    /// The state in its snapshot, and every later proposal. Those that it does not know to be
    /// committed may well have been, and brokers may have acted on them.
    pub fn state_and_proposals(&self) -> Option<(Bytes, Vec<Bytes>)> {
        let snapshot = self.snapshot.as_ref()?;
        let entries = &self.entries[self.position(snapshot.index + 1)..];
        let data = entries.iter().map(|entry| entry.data.clone());
        let proposals = data.filter(|data| !data.is_empty()).collect();
        Some((snapshot.state.clone(), proposals))
    }

    /// Whether [`Log::recovered`] made it, and no node has run on it since.
    pub fn is_newly_recovered(&self) -> bool {
        // A sole voter's first act is to stand, in a new term.
        self.snapshot.as_ref().is_some_and(|snapshot| {
            recoveries(snapshot.cluster) > 0
                && snapshot.term == self.hard_state.term
                && self.hard_state.vote == 0
                && self.last() == snapshot.index
                && snapshot.membership.members.len() == 1
        })
    }

    /// The log of a new quorum that starts from `state`, with `node` on `directory` as its only
    /// member. It grows as a single node does. `None` if this log has never been part of a cluster.
    pub fn recovered(
        &self,
        node: NodeId,
        directory: Uuid,
        state: &[u8],
        random: u64,
    ) -> Option<Self> {
        let before = self.latest_membership();
        let address = before.get(node).map(|it| it.address.clone()).unwrap_or_default();
        let survivor = Member { node, directory, address, votes: true };
        let mut membership = Membership::of_voters([survivor].into_iter());
        membership.retired = &before.retired - &membership.intended_voters;
        let (index, term) = (self.last() + 1, self.hard_state.term + 1);
        let cluster = successor(self.cluster()?, random);
        let mut log = Self::default();
        (log.hard_state.term, log.hard_state.commit) = (term, index);
        log.restore(Snapshot::new(cluster, (index, term), &membership, state));
        Some(log)
    }

    /// The write that starts a new file with all of this log.
    pub fn encode(&self) -> Bytes {
        let covered = self.snapshot.as_ref().map_or(0, |snapshot| snapshot.index);
        let entries = &self.entries[self.position(covered + 1)..];
        self.encode_write(self.snapshot.as_ref(), entries)
    }

    /// The write that adds the term, the vote and `entries` to a file.
    pub(super) fn encode_append(&self, entries: &[Entry]) -> Bytes {
        self.encode_write(None, entries)
    }

    fn encode_write(&self, snapshot: Option<&Snapshot>, entries: &[Entry]) -> Bytes {
        let mut builder = FlatBufferBuilder::new();
        let args = fb::LogWriteArgs {
            term: self.hard_state.term,
            vote: self.hard_state.vote,
            // Whoever has a change of members on disk must know that the one before is committed.
            commit: self.hard_state.commit,
            snapshot: snapshot.map(|snapshot| builder.create_vector(&snapshot.encoded[..])),
            first_index: entries.first().map_or(0, |entry| entry.index),
            entries: Some(codec::write_entries(&mut builder, entries)),
        };
        let root = fb::LogWrite::create(&mut builder, &args);
        codec::finish(builder, root)
    }

    /// Replaces every entry with a snapshot.
    pub(super) fn restore(&mut self, snapshot: Snapshot) {
        self.entries.clear();
        self.start = (snapshot.index, snapshot.term);
        self.snapshot = Some(snapshot);
    }

    /// Takes a snapshot of its own entries. Those since the snapshot before stay in memory, so that
    /// a member that is a little behind needs no snapshot.
    pub(super) fn compact(&mut self, snapshot: Snapshot) {
        if let Some(previous) = self.snapshot.replace(snapshot) {
            self.entries.drain(..self.position(previous.index + 1));
            self.start = (previous.index, previous.term);
        }
        self.snapshot_wanted.set(false);
    }

    pub(super) fn append(&mut self, entries: &[Entry]) {
        if let Some(first) = entries.first() {
            self.entries.truncate(self.position(first.index));
            self.entries.extend_from_slice(entries);
        }
    }

    fn last(&self) -> u64 {
        self.start.0 + self.entries.len() as u64
    }

    fn position(&self, index: u64) -> usize {
        (index - self.start.0 - 1) as usize
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let members = |snapshot: &Snapshot| snapshot.membership.conf_state();
        let conf_state = self.snapshot.as_ref().map(members).unwrap_or_default();
        Ok(RaftState::new(self.hard_state.clone(), conf_state))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.start.0 {
            return Err(StorageError::Compacted.into());
        }
        let mut entries = self.entries[self.position(low)..self.position(high)].to_vec();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index {
            _ if index < self.start.0 => Err(StorageError::Compacted.into()),
            _ if index == self.start.0 => Ok(self.start.1),
            _ if index > self.last() => Err(StorageError::Unavailable.into()),
            _ => Ok(self.entries[self.position(index)].term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.start.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, _: u64, to: u64) -> raft::Result<eraftpb::Snapshot> {
        // Raft ignores a snapshot that doesn't count its receiver as a member.
        let includes = |snapshot: &&Snapshot| snapshot.membership.by_raft_id(to).is_some();
        let Some(snapshot) = self.snapshot.as_ref().filter(includes) else {
            self.snapshot_wanted.set(true);
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        };
        Ok(snapshot.to_raft())
    }
}
