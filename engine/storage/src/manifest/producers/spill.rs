//! The producers that a log has moved from memory to files.
//!
//! Each file has a range of ids, and the ranges do not overlap. A file never changes: a spill
//! writes new ones in its place, and the log's snapshot lists them. A follower appends without
//! reading a file, so a producer in memory may have an earlier part on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut, Bytes};
use skidway_host::document::Format;
use skidway_records::{Offset, ProducerId, Timestamp};

use super::{Producer, Producers, REMEMBERED};
use crate::decode::{Malformed, decode_list};

/// The body is what [`Producers::encode`] writes.
pub(crate) const SPILL_FORMAT: Format = Format { magic: *b"SKIDPROD", version: 1 };

/// What a file may know of a producer that its entry in memory does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum OnDisk {
    Nothing,
    /// The entry has had more batches than are remembered, so earlier ones no longer matter.
    CoordinatorEpoch,
    Batches,
}

/// What is known of one file without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SpillFile {
    /// Random.
    pub(crate) name: u64,
    first_id: ProducerId,
    last_id: ProducerId,
    /// The earliest batch that it remembers.
    pub(crate) from: Offset,
    /// Where the log ended when the file was written, or where it has since been truncated.
    pub(crate) end: Offset,
    /// When any of its producers last wrote.
    pub(crate) last_seen: Timestamp,
    /// Those last seen at this time or earlier are forgotten.
    expired_until: Timestamp,
}

impl SpillFile {
    pub(crate) fn ids(&self) -> RangeInclusive<ProducerId> {
        self.first_id..=self.last_id
    }

    /// Whether their ranges of ids rise and do not overlap.
    pub(crate) fn are_ordered(files: &[Self]) -> bool {
        files.iter().all(|file| file.first_id <= file.last_id)
            && files.array_windows().all(|[one, next]| one.last_id < next.first_id)
    }

    /// The producers in its `body`, without what has been truncated or has expired since.
    pub(crate) fn decode_body(&self, mut body: Bytes) -> Result<Producers, Malformed> {
        let mut producers = Producers::decode(&mut body)?;
        producers.truncate(self.end);
        producers
            .resident
            .retain(|id, it| it.last_seen > self.expired_until && self.ids().contains(id));
        Ok(producers)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Spill {
    /// In the order of their ids.
    files: Vec<SpillFile>,
    /// Producers that were looked up and not found.
    pub(super) absent: BTreeSet<ProducerId>,
}

impl Spill {
    fn file_for(&self, id: ProducerId) -> Option<&SpillFile> {
        let index = self.files.partition_point(|file| file.last_id < id);
        self.files.get(index).filter(|file| file.first_id <= id)
    }

    /// Whether a file may hold a producer that is not in memory.
    pub(super) fn may_hold(&self, id: ProducerId) -> bool {
        self.file_for(id).is_some() && !self.absent.contains(&id)
    }

    /// Whether a file may remember the batch of this producer at `base`.
    pub(super) fn may_remember(&self, id: ProducerId, base: Offset) -> bool {
        self.file_for(id).is_some_and(|file| (file.from..file.end).contains(&base))
    }

    pub(super) fn truncate(&mut self, end: Offset) {
        self.files.iter_mut().for_each(|file| file.end = file.end.min(end));
    }
}

/// Idle producers on their way to disk.
pub(crate) struct Eviction {
    /// The file that they join.
    pub(crate) file: Option<SpillFile>,
    /// As they were in memory.
    pub(crate) producers: Producers,
    /// Where the next eviction begins.
    pub(crate) last_id: ProducerId,
}

impl Producer {
    /// Completes it with what a file knew of it.
    fn complete(&mut self, earlier: Option<&Self>) {
        let on_disk = std::mem::replace(&mut self.on_disk, OnDisk::Nothing);
        let Some(earlier) = earlier.filter(|_| on_disk != OnDisk::Nothing) else {
            return;
        };
        self.coordinator_epoch = self.coordinator_epoch.max(earlier.coordinator_epoch);
        // As in `record`, an older epoch takes over with a batch, but not with a marker.
        let has_new_epoch =
            self.epoch > earlier.epoch || self.epoch < earlier.epoch && self.next.is_some();
        if on_disk == OnDisk::CoordinatorEpoch || has_new_epoch {
            return;
        }
        self.epoch = earlier.epoch;
        let Some(first) = self.recent.first().map(|batch| batch.base) else {
            self.next = earlier.next.or(self.next);
            return self.recent.clone_from(&earlier.recent);
        };
        let before = &earlier.recent[..earlier.recent.partition_point(|it| it.base < first)];
        let surplus = (before.len() + self.recent.len()).saturating_sub(REMEMBERED);
        self.recent.insert_from_slice(0, &before[surplus.min(before.len())..]);
    }
}

impl Producers {
    pub(crate) fn files(&self) -> &[SpillFile] {
        &self.spill.files
    }

    /// The first file that has ids from `id` on.
    pub(crate) fn file_from(&self, id: ProducerId) -> Option<SpillFile> {
        let files = self.files();
        files.get(files.partition_point(|file| file.last_id < id)).copied()
    }

    /// Makes `files` its only ones.
    pub(crate) fn set_files(&mut self, files: Vec<SpillFile>) {
        self.spill.files = files;
    }

    /// Adds producers that it does not have.
    pub(crate) fn extend(&mut self, others: Self) {
        self.resident.extend(others.resident);
    }

    /// The file to read before anything is decided about this producer.
    pub(crate) fn file_to_read(&self, id: ProducerId) -> Option<SpillFile> {
        let is_known = match self.resident.get(&id) {
            Some(producer) => producer.on_disk == OnDisk::Nothing,
            None => self.spill.absent.contains(&id),
        };
        self.spill.file_for(id).filter(|_| !is_known).copied()
    }

    /// Takes a producer back from what its file holds, or notes that it is not there.
    pub(crate) fn load(&mut self, id: ProducerId, saved: &Self) {
        match (self.resident.get_mut(&id), saved.resident.get(&id)) {
            (Some(producer), earlier) => producer.complete(earlier),
            (None, Some(earlier)) => drop(self.resident.insert(id, earlier.clone())),
            (None, None) => drop(self.spill.absent.insert(id)),
        }
    }

    pub(crate) fn forget_absent(&mut self) {
        self.spill.absent.clear();
    }

    /// Adds the `later` entries of the producers with these `ids`.
    pub(crate) fn update(&mut self, later: &Self, ids: RangeInclusive<ProducerId>) {
        for (&id, producer) in later.resident.range(ids) {
            let mut producer = producer.clone();
            producer.complete(self.resident.get(&id));
            self.resident.insert(id, producer);
        }
    }

    /// Drops those in memory for which `wanted` is false.
    pub(crate) fn retain(&mut self, wanted: impl Fn(ProducerId) -> bool) {
        self.resident.retain(|&id, _| wanted(id));
    }

    /// Up to `most` producers for one file, with ids above `after`, last seen no later than `time`
    /// and not `busy`.
    pub(crate) fn next_eviction(
        &self,
        after: ProducerId,
        time: Timestamp,
        most: usize,
        busy: impl Fn(ProducerId) -> bool,
    ) -> Option<Eviction> {
        let mut idle = self
            .resident
            .range(after..)
            .filter(|&(&id, producer)| id > after && producer.last_seen <= time && !busy(id))
            .peekable();
        let (&first, files) = (idle.peek()?.0, self.files());
        let index = files.partition_point(|file| file.first_id <= first).saturating_sub(1);
        let next_file = files.get(index + 1);
        let resident: BTreeMap<_, _> = idle
            .take_while(|&(&id, _)| next_file.is_none_or(|next| id < next.first_id))
            .take(most)
            .map(|(&id, producer)| (id, producer.clone()))
            .collect();
        Some(Eviction {
            file: files.get(index).copied(),
            last_id: *resident.last_key_value()?.0,
            producers: Self::of(resident),
        })
    }

    /// Files of at most `most` producers each, with their bodies, for a log that ends at `end`.
    pub(crate) fn into_files(
        self,
        most: usize,
        end: Offset,
        mut new_name: impl FnMut() -> u64,
    ) -> Vec<(SpillFile, Vec<u8>)> {
        let all = Vec::from_iter(self.resident);
        let each = all.len().div_ceil(all.len().div_ceil(most).max(1)).max(1);
        let file = |part: &[(ProducerId, Producer)]| {
            let mut file = SpillFile {
                name: new_name(),
                first_id: part[0].0,
                last_id: part[part.len() - 1].0,
                from: end,
                end,
                last_seen: Timestamp(i64::MIN),
                expired_until: Timestamp(i64::MIN),
            };
            let mut body = (part.len() as u32).to_le_bytes().to_vec();
            for (id, producer) in part {
                let first = producer.recent.first().map_or(end, |batch| batch.base);
                file.from = file.from.min(first);
                file.last_seen = file.last_seen.max(producer.last_seen);
                producer.encode(*id, &mut body);
            }
            (file, body)
        };
        all.chunks(each).map(file).collect()
    }

    /// Lists the `new` files in place of the `old` one, and drops from memory those of `written`
    /// that have not changed since.
    pub(crate) fn replace_file(&mut self, old: Option<u64>, new: &[SpillFile], written: &Self) {
        let files = &mut self.spill.files;
        files.retain(|file| Some(file.name) != old);
        if let Some(first) = new.first() {
            let index = files.partition_point(|file| file.last_id < first.first_id);
            files.splice(index..index, new.iter().copied());
        }
        for (id, producer) in &written.resident {
            if self.resident.get(id) == Some(producer) {
                self.resident.remove(id);
            }
        }
    }

    /// Forgets the producers in files that were last seen at `time` or earlier, and gives the names
    /// of the files that hold no others.
    pub(crate) fn expire_files(&mut self, time: Timestamp) -> Vec<u64> {
        let files = &mut self.spill.files;
        files.iter_mut().for_each(|file| file.expired_until = file.expired_until.max(time));
        files.extract_if(.., |file| file.last_seen <= time).map(|file| file.name).collect()
    }

    /// Writes the list of files, and which producers in memory have an earlier part there.
    pub(in crate::manifest) fn encode_spill(&self, out: &mut Vec<u8>) {
        out.put_u32_le(self.files().len() as u32);
        for file in self.files() {
            out.put_u64_le(file.name);
            out.put_i64_le(file.first_id.0);
            out.put_i64_le(file.last_id.0);
            out.put_i64_le(file.from.0);
            out.put_i64_le(file.end.0);
            out.put_i64_le(file.last_seen.0);
            out.put_i64_le(file.expired_until.0);
        }
        let partial = self.resident.iter().filter(|(_, it)| it.on_disk != OnDisk::Nothing);
        out.put_u32_le(partial.clone().count() as u32);
        for (id, producer) in partial {
            out.put_i64_le(id.0);
            out.put_u8((producer.on_disk == OnDisk::Batches).into());
        }
    }

    pub(in crate::manifest) fn decode_spill(&mut self, bytes: &mut Bytes) -> Result<(), Malformed> {
        self.spill.files = decode_list(bytes, |bytes| {
            Ok(SpillFile {
                name: bytes.try_get_u64_le()?,
                first_id: ProducerId(bytes.try_get_i64_le()?),
                last_id: ProducerId(bytes.try_get_i64_le()?),
                from: Offset(bytes.try_get_i64_le()?),
                end: Offset(bytes.try_get_i64_le()?),
                last_seen: Timestamp(bytes.try_get_i64_le()?),
                expired_until: Timestamp(bytes.try_get_i64_le()?),
            })
        })?;
        for _ in 0..bytes.try_get_u32_le()? {
            let producer = self.resident.get_mut(&ProducerId(bytes.try_get_i64_le()?));
            producer.ok_or(Malformed)?.on_disk = match bytes.try_get_u8()? {
                0 => OnDisk::CoordinatorEpoch,
                _ => OnDisk::Batches,
            };
        }
        SpillFile::are_ordered(self.files()).then_some(()).ok_or(Malformed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use skidway_records::{BatchBuilder, BatchHeader, LeaderEpoch, ProducerEpoch, Sequence};

    use super::*;

    const NOW: Timestamp = Timestamp(100);

    /// A log's producers with their files, beside those of a log that never spills.
    #[derive(Default)]
    struct Pair {
        spilling: Producers,
        bodies: Vec<Bytes>,
        reference: Producers,
        log: Vec<BatchHeader>,
        /// No truncation reaches below this, as none reaches what is acknowledged.
        committed: usize,
    }

    fn batch(id: i64, sequence: i32, base: usize) -> BatchHeader {
        let sender = skidway_records::Producer { id: ProducerId(id), epoch: ProducerEpoch(0) };
        let mut batch = BatchBuilder::new().producer(sender, Sequence(sequence));
        batch.push(Timestamp(1), None, None, &[]);
        batch.finish().header().stamped(Offset(base as i64), LeaderEpoch(0))
    }

    impl Pair {
        fn read(&self, file: SpillFile) -> Producers {
            file.decode_body(self.bodies[file.name as usize].clone()).unwrap()
        }

        fn sent_by(&self, id: i64) -> impl DoubleEndedIterator<Item = &BatchHeader> {
            self.log.iter().filter(move |it| it.producer().unwrap().id.0 == id)
        }

        /// As a follower does, with no lookup.
        fn append(&mut self, id: i64) {
            let header = batch(id, self.sent_by(id).count() as i32, self.log.len());
            self.spilling.record(&header, None, NOW);
            self.reference.record(&header, None, NOW);
            self.log.push(header);
            self.committed = self.committed.max(self.log.len().saturating_sub(REMEMBERED));
        }

        fn truncate(&mut self, count: usize) {
            self.log.truncate(self.log.len().saturating_sub(count).max(self.committed));
            self.spilling.truncate(Offset(self.log.len() as i64));
            self.reference.truncate(Offset(self.log.len() as i64));
        }

        /// `racer` appends while the file is being written.
        fn spill(&mut self, after: i64, racer: Option<i64>) {
            let eviction = self.spilling.next_eviction(ProducerId(after), NOW, 2, |_| false);
            let Some(eviction) = eviction else { return };
            let mut all = eviction.file.map(|it| self.read(it)).unwrap_or_default();
            all.update(&eviction.producers, ProducerId(0)..=eviction.last_id);
            let mut names = self.bodies.len() as u64..;
            let files = all.into_files(2, Offset(self.log.len() as i64), || names.next().unwrap());
            let (files, bodies): (Vec<_>, Vec<_>) = files.into_iter().unzip();
            self.bodies.extend(bodies.into_iter().map(Bytes::from));
            racer.into_iter().for_each(|id| self.append(id));
            let old = eviction.file.map(|file| file.name);
            self.spilling.replace_file(old, &files, &eviction.producers);
        }

        fn restart(&mut self) {
            let mut out = Vec::new();
            self.spilling.encode(&mut out);
            self.spilling.encode_spill(&mut out);
            let bytes = &mut Bytes::from(out);
            self.spilling = Producers::decode(bytes).unwrap();
            self.spilling.decode_spill(bytes).unwrap();
        }

        fn look_up_and_compare(&mut self, id: i64) {
            if let Some(file) = self.spilling.file_to_read(ProducerId(id)) {
                assert!(self.spilling.check(&batch(id, 0, 0)).is_err());
                self.spilling.load(ProducerId(id), &self.read(file));
            }
            let next = self.sent_by(id).count() as i32;
            for sequence in 0..next + 2 {
                let header = batch(id, sequence, self.log.len());
                let expected = self.reference.check(&header);
                // After a truncation, a file may still know an old batch that memory had dropped.
                if expected.is_ok() || sequence >= next {
                    assert_eq!(self.spilling.check(&header), expected);
                } else {
                    assert_ne!(self.spilling.check(&header), Ok(None));
                }
            }
        }
    }

    proptest! {
        #[test]
        fn spilling_changes_no_decision(
            steps in prop::collection::vec((0..12u8, 0..5i64, 0..5i64), 0..120),
        ) {
            let mut pair = Pair::default();
            for (step, id, other) in steps {
                match step {
                    0..3 => pair.append(id),
                    3 => (0..=other).for_each(|_| pair.append(id)),
                    4..7 => pair.spill(id - 1, None),
                    7 => pair.spill(id - 1, Some(other)),
                    8 => pair.truncate(1 + other as usize),
                    9 => pair.restart(),
                    _ => pair.look_up_and_compare(id),
                }
            }
            (0..5).for_each(|id| pair.look_up_and_compare(id));
        }
    }
}
