//! A read of partitions on any of the node's shards.

use std::pin::Pin;
use std::rc::Rc;

use futures::future::{MaybeDone, join_all, maybe_done, select_all};
use skidway_host::Charge;
use skidway_protocol::{ResponseError, fetch};
use skidway_records::PartitionId;
use skidway_shard::ShardEnv;

use super::request::{PartitionRead, ReadLimits};
use super::shard_read::{self, ReadResult};
use crate::replicas::ShardReplicas;

/// A read that waits until its partitions have enough bytes between them, or time is up.
/// [`add`](Self::add) each partition, then [`run`](Self::run) it.
#[derive(Default)]
pub struct DelayedRead {
    groups: Vec<OwnerReads>,
}

/// The partitions of a fetch that one shard owns.
struct OwnerReads {
    owner: usize,
    places: Vec<usize>,
    wanted: Vec<(PartitionId, PartitionRead)>,
    /// The bytes that it had when it last answered.
    available: usize,
}

impl DelayedRead {
    /// Adds a partition, whose result belongs at `place`. It fails if this node has no replica.
    pub fn add(
        &mut self,
        shard: &ShardReplicas,
        place: usize,
        id: PartitionId,
        wanted: PartitionRead,
    ) -> Result<(), ResponseError> {
        let owner = shard.topics.owner(id)?;
        let group = match self.groups.iter().position(|group| group.owner == owner) {
            Some(known) => &mut self.groups[known],
            None => self.groups.push_mut(OwnerReads {
                owner,
                places: Vec::new(),
                wanted: Vec::new(),
                available: 0,
            }),
        };
        group.places.push(place);
        group.wanted.push((id, wanted));
        Ok(())
    }

    /// How many of its partitions other shards own.
    pub fn forwarded(&self, env: &ShardEnv) -> usize {
        let elsewhere = self.groups.iter().filter(|it| it.owner != env.index);
        elsewhere.map(|group| group.places.len()).sum()
    }

    /// Puts each result in its place in `partitions`. Hold the charges until the records are sent.
    pub async fn run(
        self,
        shard: &Rc<ShardReplicas>,
        limits: &ReadLimits,
        partitions: &mut [fetch::Partition],
    ) -> Vec<Charge> {
        let mut groups = self.groups;
        let shares = loop {
            let shares = ask_owners(shard, &groups, limits).await;
            for (group, share) in groups.iter_mut().zip(&shares) {
                group.available = share.available;
            }
            let available = groups.iter().map(|group| group.available);
            let enough = available.fold(0, usize::saturating_add) >= limits.min_bytes;
            if enough || groups.len() <= 1 || shard.env.host.now() >= limits.deadline {
                break shares;
            }
        };
        let mut charges = Vec::new();
        for (group, share) in groups.iter().zip(shares) {
            charges.extend(share.charges);
            for (&place, partition) in group.places.iter().zip(share.partitions) {
                partitions[place] = partition;
            }
        }
        charges
    }
}

/// Has each shard wait for its part of the bytes still missing. When one has them, all answer.
async fn ask_owners(
    shard: &Rc<ShardReplicas>,
    groups: &[OwnerReads],
    limits: &ReadLimits,
) -> Vec<ReadResult> {
    if groups.is_empty() {
        return Vec::new();
    }
    let partitions: usize = groups.iter().map(|group| group.places.len()).sum();
    let available: usize = groups.iter().map(|group| group.available).sum();
    let missing = limits.min_bytes.saturating_sub(available);
    let ask = |group: &OwnerReads| {
        let limits = ReadLimits {
            min_bytes: group.available + missing.div_ceil(groups.len()),
            max_bytes: limits.max_bytes * group.places.len() / partitions,
            ..limits.clone()
        };
        let (share, complete) = shard_read::ask(shard, group.owner, group.wanted.clone(), limits);
        (maybe_done(share), complete)
    };
    let (mut shares, completions): (Vec<_>, Vec<_>) = groups.iter().map(ask).unzip();
    select_all(&mut shares).await;
    drop(completions);
    join_all(&mut shares).await;
    let shares = shares.iter_mut().map(Pin::new);
    shares.filter_map(MaybeDone::take_output).collect()
}
