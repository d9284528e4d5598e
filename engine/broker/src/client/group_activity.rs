//! What a connection has done in groups, by which the audit trail tells a tool from a consumer.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use rustc_hash::FxBuildHasher;
use skidway_host::Instant;
use skidway_protocol::messages::OffsetCommitRequest;

/// A commit that follows its connection's last one by this much is audited like a first.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// For how many partitions a connection's last offset is kept.
const REMEMBERED: usize = 64;

/// What a connection has done in groups.
#[derive(Default)]
pub(crate) struct GroupActivity {
    is_member: Cell<bool>,
    commits: RefCell<Option<Box<Commits>>>,
}

/// The latest commits that a connection made to a group without being its member.
struct Commits {
    /// A hash of its id.
    group: u64,
    at: Instant,
    /// A hash of a partition, and its offset. The hash chooses the place.
    offsets: [(u64, i64); REMEMBERED],
}

impl GroupActivity {
    /// The connection has joined a group, or has sent a heartbeat.
    pub(crate) fn note_member(&self) {
        self.is_member.set(true);
    }

    pub(crate) fn is_member(&self) -> bool {
        self.is_member.get()
    }

    /// Whether `request` is what a consumer with a manual assignment would send next.
    pub(crate) fn is_continued_by(&self, request: &OffsetCommitRequest, now: Instant) -> bool {
        self.commits.borrow().as_ref().is_some_and(|last| {
            let goes_back = |(key, offset): (u64, i64)| {
                let (known, earlier) = last.offsets[key as usize % REMEMBERED];
                known == key && offset < earlier
            };
            last.group == hash(&request.group_id)
                && now < last.at + LONGEST_PAUSE
                && !offsets(request).any(goes_back)
        })
    }

    pub(crate) fn note_commit(&self, request: &OffsetCommitRequest, at: Instant) {
        let (group, mut commits) = (hash(&request.group_id), self.commits.borrow_mut());
        commits.take_if(|it| it.group != group);
        let first = || Box::new(Commits { group, at, offsets: [(0, 0); REMEMBERED] });
        let commits = commits.get_or_insert_with(first);
        commits.at = at;
        for (key, offset) in offsets(request) {
            commits.offsets[key as usize % REMEMBERED] = (key, offset);
        }
    }
}

fn hash(value: &impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// The partitions of one topic have consecutive keys, and so different places.
fn offsets(request: &OffsetCommitRequest) -> impl Iterator<Item = (u64, i64)> {
    request.topics.iter().flat_map(|topic| {
        let first = hash(&topic.name);
        let key = move |index: i32| first.wrapping_add_signed(index.into());
        topic.partitions.iter().map(move |it| (key(it.partition_index), it.committed_offset))
    })
}
