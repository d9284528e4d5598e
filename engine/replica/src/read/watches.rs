//! The reads that wait on a shard's partitions.
//!
//! A read costs each of its partitions one entry in a list. The partition has one task for all.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustc_hash::FxHashMap;
use skidway_host::Signal;
use skidway_records::PartitionId;
use slab::Slab;
use smallvec::SmallVec;

use super::plan::ReadPlan;
use super::shard_read::end_wait;
use super::source::Source;
use crate::partition::Partition;
use crate::replicas::ShardReplicas;

/// A watch outlasts its readers by up to this long, since consumers come straight back.
const LINGER: Duration = Duration::from_secs(5);

/// The estimated memory of a watch and its task, in bytes.
const WATCH_WEIGHT: usize = 640;

/// A plan, and the partition's place in it.
pub(super) type Reader = (Arc<ReadPlan>, usize);

#[derive(Default)]
pub(super) struct Watches {
    by_partition: RefCell<FxHashMap<PartitionId, Rc<PartitionWatch>>>,
    is_sweeping: Cell<bool>,
}

#[derive(Default)]
struct PartitionWatch {
    changed: Rc<Signal>,
    readers: RefCell<Slab<Reader>>,
}

impl Watches {
    /// Has `part` counted again whenever one of its partitions changes. They must all be here.
    pub(super) fn add(&self, shard: &Rc<ShardReplicas>, plan: &Arc<ReadPlan>, part: usize) {
        let mut watches = self.by_partition.borrow_mut();
        for (place, wanted) in plan.routes.of_part(part) {
            let watch = watches.entry(wanted.id).or_insert_with(|| {
                let partition = shard.topics.here(wanted.id).expect("it was just counted");
                let watch = Rc::<PartitionWatch>::default();
                shard.env.host.spawn(Rc::clone(&watch).run(Rc::clone(shard), partition));
                watch
            });
            let key = watch.readers.borrow_mut().insert((Arc::clone(plan), place));
            wanted.watch_key.store(key as u32, Relaxed);
        }
        if !self.is_sweeping.replace(true) {
            shard.env.host.spawn(sweep(Rc::clone(shard)));
        }
    }

    pub(super) fn remove(&self, plan: &ReadPlan, part: usize) {
        let watches = self.by_partition.borrow();
        for (_, wanted) in plan.routes.of_part(part) {
            let key = wanted.watch_key.load(Relaxed) as usize;
            watches[&wanted.id].readers.borrow_mut().remove(key);
        }
    }
}

impl PartitionWatch {
    /// Ends at a change that finds no reader, or when the replica has left this shard.
    async fn run(self: Rc<Self>, shard: Rc<ShardReplicas>, partition: Rc<Partition>) {
        let _charge = shard.env.reply_memory.charge_to_node(WATCH_WEIGHT);
        let _watching = partition.watch(&self.changed);
        while !self.readers.borrow().is_empty() {
            let changed = self.changed.next();
            let is_here =
                shard.topics.here(partition.id).is_ok_and(|it| Rc::ptr_eq(&it, &partition));
            for (plan, part) in self.count(is_here.then_some(&partition)) {
                end_wait(&shard, plan, part);
            }
            if !is_here {
                break;
            }
            changed.await;
        }
        shard.waiting_reads.watches.by_partition.borrow_mut().remove(&partition.id);
    }

    /// Counts the partition for each reader, and gives the parts that are due.
    fn count(&self, partition: Option<&Partition>) -> SmallVec<[(Arc<ReadPlan>, usize); 2]> {
        let mut due = SmallVec::new();
        for (_, (plan, place)) in self.readers.borrow().iter() {
            let wanted = &plan.routes.wanted()[*place];
            let source =
                |partition| Source { partition, wanted: &wanted.read, limits: &plan.limits };
            plan.count(wanted, partition.and_then(|it| source(it).available()));
            if plan.is_due() {
                due.push((Arc::clone(plan), wanted.part()));
            }
        }
        due
    }
}

/// Ends the watches that have no reader, until none is left.
async fn sweep(shard: Rc<ShardReplicas>) {
    let watches = &shard.waiting_reads.watches;
    while !watches.by_partition.borrow().is_empty() {
        shard.env.host.sleep(LINGER).await;
        for watch in watches.by_partition.borrow().values() {
            let mut readers = watch.readers.borrow_mut();
            if readers.is_empty() {
                watch.changed.raise();
            } else if readers.len() < readers.capacity() / 8 {
                readers.shrink_to_fit();
            }
        }
    }
    watches.by_partition.take();
    watches.is_sweeping.set(false);
}
