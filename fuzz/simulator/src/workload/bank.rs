//! Clients that move money between accounts in transactions, and an auditor that reads the commits.
//!
//! Each client works through numbered orders. A transaction holds an order's records and, as the
//! group's offset, the number of the next order. So each order must take effect exactly once.

mod router;
mod transfers;

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures::future::join_all;
use skidway_protocol::ResponseError::{self, *};
use skidway_records::{NodeId, PartitionId};

use super::{Actor, Role, RunEnv};
use crate::check::require;
use crate::client::EARLIEST;
use crate::plan::{one_in, one_of};
use crate::{Check, ClientError, Committed, Protocol, Violation};

const FETCH_ERRORS: [ResponseError; 4] =
    [OffsetOutOfRange, NotLeaderOrFollower, UnknownTopicOrPartition, KafkaStorageError];

pub(super) fn start(env: &Rc<RunEnv>, rng: &mut Rng) {
    for _ in 0..one_of(rng, &[1, 2, 2, 3]) {
        let protocol = one_of(rng, &[Protocol::Old, Protocol::Bumping]);
        env.spawn("bank client", Role::Writer, rng, |it| transfers::run(it, protocol));
    }
    env.spawn("bank auditor", Role::Reader, rng, audit);
}

/// Reads from leaders and followers. Once the writers finish, it reads to the last stable offset.
async fn audit(mut actor: Actor) -> Result<(), Violation> {
    let (env, partitions) = (Rc::clone(&actor.env), actor.bank_partitions());
    loop {
        let is_last = !env.has_writers();
        let limits = if is_last {
            (1 << 20, Duration::ZERO)
        } else {
            (one_of(&mut actor.rng, &[500, 5000, 1 << 20]), env.plan.session / 3)
        };
        let mut route = |&partition| {
            let leader = actor.leader(partition).map(|(leader, _)| leader);
            let chosen = leader.filter(|_| is_last || !one_in(&mut actor.rng, 4));
            (partition, chosen.unwrap_or_else(|| actor.any_broker()))
        };
        let routes: Vec<_> = partitions.iter().map(&mut route).collect();
        let reads =
            join_all(routes.iter().map(|&(id, node)| fetch(&actor, id, node, limits))).await;
        let (mut is_done, mut has_failed) = (is_last, false);
        for ((partition, _), read) in routes.into_iter().zip(reads) {
            is_done &= read.as_ref().is_ok_and(|read| read.next >= read.stable);
            has_failed |= read.is_err();
            match read {
                Ok(read) => take(&env, partition, &read)?,
                Err(error) => {
                    let is_known = error.code().is_none_or(|it| FETCH_ERRORS.contains(&it));
                    require!(Check::KnownErrors, is_known, "a fetch got {error}");
                }
            }
        }
        if is_done {
            return Ok(());
        } else if has_failed {
            actor.back_off().await?;
        }
    }
}

async fn fetch(
    actor: &Actor,
    partition: PartitionId,
    node: NodeId,
    limits: (i32, Duration),
) -> Result<Committed, ClientError> {
    let (client, history) = (&actor.client, &actor.env.history);
    let named = (&*actor.topic_name(partition), partition.index);
    let from = *history.borrow_mut().bank.audited.entry(partition).or_default();
    match client.fetch_committed(node, named, from, limits).await {
        Err(error) if error.code() == Some(OffsetOutOfRange) => {
            let start = client.list_offset(node, named, None, EARLIEST).await?;
            history.borrow_mut().bank.audited.insert(partition, start.max(from));
            Err(error)
        }
        read => read,
    }
}

fn take(env: &RunEnv, partition: PartitionId, read: &Committed) -> Result<(), Violation> {
    let bank = &mut env.history.borrow_mut().bank;
    let from = bank.audited.insert(partition, read.next);
    require!(
        Check::OnlyCommitted,
        read.stable <= read.end && (read.next <= read.stable || Some(read.next) == from),
        "from {from:?} of {partition:?} came {read:?}"
    );
    for record in &read.values {
        let (id, leg) = bank.identify(partition, record)?;
        bank.transfers[id].legs[leg].was_read = true;
    }
    env.count("bank: committed records read", read.values.len());
    env.count("bank: aborted records skipped", read.skipped);
    env.count("bank: reads held back by a transaction", usize::from(read.stable < read.end));
    Ok(())
}
