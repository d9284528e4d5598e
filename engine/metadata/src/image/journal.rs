//! What an image's latest records touched, so that a delta need not compare whole images.

use std::sync::Arc;

use imbl::Vector;
use skidway_records::{PartitionId, TopicId};

use crate::MetadataRecord;

/// The journal keeps this many entries, and one more for every few partitions. So an image that is
/// too old for it differs by enough records to pay for a whole comparison.
const MIN_ENTRIES: usize = 256;
const PARTITIONS_AN_ENTRY: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) enum Touched {
    /// It was created or deleted.
    WholeTopic(TopicId),
    /// Its flags or configs.
    Topic(TopicId),
    Partition(PartitionId),
    Other,
}

/// Each entry is an allocation of its own. So two images that share one have the same past up to
/// it, even though drafts branch off and snapshots start anew.
#[derive(Clone, Debug, Default)]
pub(super) struct Journal {
    entries: Vector<Arc<Touched>>,
    /// How many entries it has ever had.
    count: u64,
}

impl Journal {
    /// Takes note of a record, for an image that has so many `partitions`.
    pub(super) fn push(&mut self, record: &MetadataRecord, partitions: usize) {
        use crate::ConfigResource::Topic;
        let touched = match *record {
            MetadataRecord::GenerationSet(..) => return,
            MetadataRecord::TopicCreated { id, .. } | MetadataRecord::TopicDeleted(id) => {
                Touched::WholeTopic(id)
            }
            MetadataRecord::TopicChanged { id, .. }
            | MetadataRecord::ConfigSet { resource: Topic(id), .. } => Touched::Topic(id),
            MetadataRecord::PartitionSet { id, .. } => Touched::Partition(id),
            _ => Touched::Other,
        };
        self.entries.push_back(Arc::new(touched));
        self.count += 1;
        while self.entries.len() > MIN_ENTRIES + partitions / PARTITIONS_AN_ENTRY {
            self.entries.pop_front();
        }
    }

    /// The entries after those of `earlier`, unless that is no ancestor or is too old.
    pub(super) fn since(&self, earlier: &Self) -> Option<impl Iterator<Item = Touched>> {
        let newer = usize::try_from(self.count.checked_sub(earlier.count)?).ok()?;
        let first = self.entries.len().checked_sub(newer)?;
        let follows = match earlier.entries.back() {
            Some(last) => Arc::ptr_eq(last, &self.entries[first.checked_sub(1)?]),
            None => true,
        };
        follows.then(|| (first..self.entries.len()).map(|index| *self.entries[index]))
    }
}

/// It is no part of what an image says.
impl PartialEq for Journal {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Journal {}
