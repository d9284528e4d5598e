//! What the shards that serve one read share: its partitions, and the bytes that those have.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use skidway_records::PartitionId;
use smallvec::SmallVec;

use super::request::{PartitionRead, ReadLimits};

/// One partition of a read. Only its owner writes the atomic fields.
pub(super) struct Wanted {
    pub(super) id: PartitionId,
    pub(super) read: PartitionRead,
    /// The index of its [`Part`].
    part: u32,
    /// The place of the next partition of that part.
    next: u32,
    /// About how many bytes it had when they were last counted.
    available: AtomicU32,
    /// Its key among the partition's readers, while its part waits.
    pub(super) watch_key: AtomicU32,
}

impl Wanted {
    pub(super) fn part(&self) -> usize {
        self.part as usize
    }

    fn available(&self) -> usize {
        self.available.load(Relaxed) as usize
    }
}

/// The partitions of a read that one shard owns.
pub(super) struct Part {
    owner: u32,
    first: u32,
    last: u32,
    len: u32,
    is_waiting: AtomicBool,
}

/// A read's partitions in the order asked, and grouped by owner.
#[derive(Default)]
pub(super) struct Routes {
    wanted: Vec<Wanted>,
    parts: SmallVec<[Part; 2]>,
}

impl Routes {
    pub(super) fn with_capacity(partitions: usize) -> Self {
        Self { wanted: Vec::with_capacity(partitions), parts: SmallVec::new() }
    }

    pub(super) fn add(&mut self, owner: usize, id: PartitionId, read: PartitionRead) {
        let (owner, place) = (owner as u32, self.wanted.len() as u32);
        let index = match self.parts.iter().position(|part| part.owner == owner) {
            Some(index) => {
                let part = &mut self.parts[index];
                self.wanted[part.last as usize].next = place;
                (part.last, part.len) = (place, part.len + 1);
                index
            }
            None => {
                let is_waiting = AtomicBool::new(false);
                self.parts.push(Part { owner, first: place, last: place, len: 1, is_waiting });
                self.parts.len() - 1
            }
        };
        let (available, watch_key) = Default::default();
        self.wanted.push(Wanted {
            id,
            read,
            part: index as u32,
            next: place,
            available,
            watch_key,
        });
    }

    pub(super) fn wanted(&self) -> &[Wanted] {
        &self.wanted
    }

    /// The number of parts.
    pub(super) fn parts(&self) -> usize {
        self.parts.len()
    }

    pub(super) fn owner(&self, part: usize) -> usize {
        self.parts[part].owner as usize
    }

    /// The partitions of `part`, in order, each with its place in the whole.
    pub(super) fn of_part(&self, part: usize) -> impl ExactSizeIterator<Item = (usize, &Wanted)> {
        let Part { first: mut next, len, .. } = self.parts[part];
        (0..len).map(move |_| {
            let (place, wanted) = (next as usize, &self.wanted[next as usize]);
            next = wanted.next;
            (place, wanted)
        })
    }
}

/// What a shard does about the first batch that it has, if that is over a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FirstBatch {
    /// It reads it, since no batch comes before it in the reply.
    Read,
    /// It leaves it for a later fetch.
    Skip,
    /// It declines, since it cannot tell which of those is right.
    Decline,
}

/// How much one shard may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Allowance {
    pub(super) bytes: usize,
    /// How many of those it is known to have.
    pub(super) expected: usize,
    pub(super) first_batch: FirstBatch,
}

/// One try at a read.
pub(super) struct ReadPlan {
    /// The shard that has the request, and its number for this plan.
    pub(super) asker: usize,
    pub(super) number: u64,
    pub(super) limits: ReadLimits,
    pub(super) routes: Routes,
    /// The sum over all partitions, until the read is due.
    available: AtomicUsize,
    is_due: AtomicBool,
    is_abandoned: AtomicBool,
}

impl ReadPlan {
    pub(super) fn new(asker: usize, number: u64, limits: ReadLimits, routes: Routes) -> Self {
        let (available, is_abandoned) = Default::default();
        let is_due = AtomicBool::new(limits.min_bytes == 0);
        Self { asker, number, limits, routes, available, is_due, is_abandoned }
    }

    /// Notes that a partition now has `bytes`, or with `None` that its answer cannot wait.
    pub(super) fn count(&self, wanted: &Wanted, bytes: Option<usize>) {
        let (before, now) = (wanted.available(), bytes.unwrap_or(0).min(u32::MAX as usize));
        wanted.available.store(now as u32, Relaxed);
        if self.is_due() || bytes == Some(before) {
            return;
        }
        let change = now.wrapping_sub(before);
        let sum = self.available.fetch_add(change, Relaxed).wrapping_add(change);
        if bytes.is_none() || sum >= self.limits.min_bytes {
            self.set_due();
        }
    }

    /// Whether it is time to read.
    pub(super) fn is_due(&self) -> bool {
        self.is_due.load(SeqCst)
    }

    pub(super) fn set_due(&self) {
        if !self.is_due() {
            self.is_due.store(true, SeqCst);
        }
    }

    /// Whether its owner must leave `part` waiting. Either this sees that the read is due, or
    /// [`Self::end_waits`] sees the part.
    pub(super) fn begin_wait(&self, part: usize) -> bool {
        if self.is_due() {
            return false;
        }
        self.routes.parts[part].is_waiting.store(true, SeqCst);
        if self.is_due() {
            self.end_wait(part);
            return false;
        }
        true
    }

    /// For the owner of `part`. It says whether the part was waiting.
    pub(super) fn end_wait(&self, part: usize) -> bool {
        self.routes.parts[part].is_waiting.swap(false, SeqCst)
    }

    /// Makes it due, and gives the parts whose owners must be told. The others will see it.
    pub(super) fn end_waits(&self) -> impl Iterator<Item = usize> {
        self.set_due();
        (0..self.routes.parts()).filter(|&part| self.routes.parts[part].is_waiting.load(SeqCst))
    }

    /// Nobody wants its records any more.
    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }

    /// What `part` may read of a reply of `room` bytes, knowing nothing of the other parts. It is
    /// `None` if the part has more than that, and must decline.
    pub(super) fn share(&self, part: usize, room: usize) -> Option<Allowance> {
        if self.routes.parts() == 1 {
            return Some(Allowance { bytes: room, expected: 0, first_batch: FirstBatch::Read });
        }
        let partitions = self.routes.of_part(part);
        let bytes = room * partitions.len() / self.routes.wanted.len();
        let expected = partitions.map(|(_, wanted)| wanted.available()).sum();
        (expected <= bytes).then_some(Allowance {
            bytes,
            expected,
            first_batch: FirstBatch::Decline,
        })
    }

    /// Divides `room` among the parts that `declined`, in the order of their partitions.
    pub(super) fn allot(&self, mut room: usize, declined: &[usize]) -> Vec<Allowance> {
        let nothing = Allowance { bytes: 0, expected: 0, first_batch: FirstBatch::Skip };
        let mut by_part = vec![None; self.routes.parts()];
        declined.iter().for_each(|&part| by_part[part] = Some(nothing));
        let with_records = self.routes.wanted.iter().filter(|wanted| wanted.available() > 0);
        for (index, wanted) in with_records.enumerate() {
            if let Some(allowance) = &mut by_part[wanted.part()] {
                let taken = wanted.available().min(room);
                (allowance.expected, room) = (allowance.expected + taken, room - taken);
                if index == 0 {
                    allowance.first_batch = FirstBatch::Read;
                }
            }
        }
        // The counts are estimates, so what is left over is shared too.
        let spare = room / declined.len().max(1);
        let allowances = declined.iter().filter_map(|&part| by_part[part]);
        allowances.map(|it| Allowance { bytes: it.expected + spare, ..it }).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use skidway_host::Instant;
    use skidway_records::{Offset, TopicId};

    use super::*;

    fn plan(owners: impl IntoIterator<Item = usize>, min_bytes: usize) -> ReadPlan {
        let read = PartitionRead {
            offset: Offset(0),
            max_bytes: usize::MAX,
            current_epoch: None,
            last_fetched_epoch: None,
        };
        let mut routes = Routes::default();
        for (index, owner) in (0..).zip(owners) {
            routes.add(owner, PartitionId { topic: TopicId(uuid::Uuid::nil()), index }, read);
        }
        let limits = ReadLimits {
            allows_followers: false,
            min_bytes,
            max_bytes: usize::MAX,
            withheld: false,
            is_proven: false,
            deadline: Instant::NEVER,
            read_committed: false,
            rack: None,
        };
        ReadPlan::new(0, 0, limits, routes)
    }

    #[test]
    fn only_parts_that_began_to_wait_before_it_was_due_must_be_told() {
        let plan = plan([0, 1, 2], 1);
        assert!(plan.begin_wait(0));
        plan.count(&plan.routes.wanted[1], None);
        assert!(!plan.begin_wait(1) && !plan.begin_wait(2));
        assert_eq!(Vec::from_iter(plan.end_waits()), [0]);
        assert_eq!((plan.end_wait(0), plan.end_wait(0)), (true, false));
    }

    proptest! {
        #[test]
        fn it_is_due_as_soon_as_the_latest_counts_come_to_enough(
            owners in prop::collection::vec(0..64usize, 1..100),
            min_bytes in 1..20_000usize,
            counts in prop::collection::vec((any::<prop::sample::Index>(), 0..1000usize), 0..200),
        ) {
            let (mut latest, mut was_enough) = (vec![0; owners.len()], false);
            let plan = plan(owners, min_bytes);
            for (place, bytes) in counts {
                latest[place.index(plan.routes.wanted.len())] = bytes;
                plan.count(place.get(&plan.routes.wanted), Some(bytes));
                was_enough |= latest.iter().sum::<usize>() >= min_bytes;
                prop_assert_eq!(plan.is_due(), was_enough);
            }
        }

        #[test]
        fn any_number_of_shards_fill_a_reply_as_far_as_one_does(
            partitions in prop::collection::vec((0..64usize, 0..1000usize), 1..100),
            shards in 2..=64usize,
            room in 0..60_000usize,
        ) {
            let plan = plan(partitions.iter().map(|it| it.0 % shards), 0);
            prop_assume!(plan.routes.parts() > 1);
            for (wanted, &(_, bytes)) in plan.routes.wanted.iter().zip(&partitions) {
                plan.count(wanted, Some(bytes));
            }
            let parts = 0..plan.routes.parts();
            let declined = Vec::from_iter(parts.clone().filter(|&it| plan.share(it, room).is_none()));
            let taken: usize = parts.filter_map(|it| plan.share(it, room)).map(|it| it.expected).sum();
            let allotted = plan.allot(room - taken, &declined);

            let all: usize = partitions.iter().map(|it| it.1).sum();
            let expected: usize = allotted.iter().map(|it| it.expected).sum();
            prop_assert_eq!(taken + expected, all.min(room));
            prop_assert!(taken + allotted.iter().map(|it| it.bytes).sum::<usize>() <= room);
            let first = plan.routes.wanted.iter().find(|it| it.available() > 0).map(Wanted::part);
            for (part, allowance) in declined.into_iter().zip(allotted) {
                prop_assert_eq!(allowance.first_batch == FirstBatch::Read, Some(part) == first);
            }
        }
    }
}
