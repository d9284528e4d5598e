//! Samples the lag of a shard's groups, so that they have a history before anyone asks for it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::Instant;

use super::MOST_KEPT;
use super::ends::Ends;
use super::highest::Highest;
use super::reader::{ENTRY_COST, Steps};
use super::totals::{Collector, GroupLag, Selection, measure};
use crate::Text;
use crate::driver::groups::GroupCoordinator;
use crate::driver::shard::ShardCoordinators;
use crate::lag_history::SAMPLE_INTERVAL;

/// A shard samples its share of a node's [`MOST_KEPT`] groups, or this many if that is more.
const LEAST_GROUPS: usize = 100;

/// Nobody waits for a sample.
const TIMEOUT: Duration = Duration::from_secs(5);

/// Has no task and no timer between two samples.
#[derive(Default)]
pub(crate) struct Sampler {
    /// None while the shard has no groups, and never while a sample is being taken.
    due: Cell<Option<Instant>>,
}

impl Sampler {
    /// Call this regularly. It starts on a sample if one is due.
    pub(crate) fn review(&self, shard: &Rc<ShardCoordinators>, has_groups: bool) {
        let now = shard.env.host.now();
        match self.due.get() {
            None => self.due.set(has_groups.then(|| now + SAMPLE_INTERVAL)),
            Some(due) if now < due => {}
            Some(_) if !has_groups => self.due.set(None),
            Some(_) => {
                self.due.set(Some(Instant::NEVER));
                let owner = Rc::clone(shard);
                shard.env.host.spawn_background(async move {
                    sample(&owner).await;
                    owner.groups.sampler.due.set(Some(now + SAMPLE_INTERVAL));
                });
            }
        }
    }
}

struct Sample {
    coordinator: GroupCoordinator,
    group: Text,
    /// None if some leader did not answer, as the sum would show a fall that did not happen.
    lag: Option<u64>,
}

struct Samples {
    /// By their highest lag in the last hour, so that a group keeps the record of its recovery.
    /// Then by whether they have members.
    ranked: Highest<(u64, bool), Sample>,
    with_history: Vec<(GroupCoordinator, Text)>,
}

impl Collector for Samples {
    fn add_group(&mut self, coordinator: &GroupCoordinator, group: GroupLag) {
        let peak = coordinator.look(|it| {
            it.rules.overview(&group.id)?.lag_history.samples().map(|(_, lag)| lag).max()
        });
        let peak = peak.ok().flatten();
        self.with_history.extend(peak.map(|_| (Rc::clone(coordinator), group.id.clone())));
        self.ranked.offer((group.lag.max(peak.unwrap_or(0)), group.members > 0), || Sample {
            coordinator: Rc::clone(coordinator),
            lag: (group.unseen == 0).then_some(group.lag),
            group: group.id,
        });
    }
}

async fn sample(shard: &Rc<ShardCoordinators>) {
    let new = || Samples { ranked: Highest::new(), with_history: Vec::new() };
    let found = measure(shard, &Selection::default(), Ends::new(shard, None), TIMEOUT, new).await;
    let most = (MOST_KEPT / shard.env.node.shards.len()).max(LEAST_GROUPS);
    let (mut steps, mut kept) = (Steps::new(&shard.env.host), BTreeSet::new());
    for Sample { coordinator, group, lag } in found.ranked.into_vec().into_iter().take(most) {
        if let Some(lag) = lag {
            // The history of a coordinator that has stopped is gone with it.
            let _ = coordinator.with(shard, |it, cx| it.rules.note_lag(&group, cx.wall, lag));
        }
        kept.insert(group);
        steps.count(ENTRY_COST).await;
    }
    for (coordinator, group) in found.with_history {
        if !kept.contains(&group) {
            let _ = coordinator.with(shard, |it, _| it.rules.forget_lag(&group));
        }
        steps.count(ENTRY_COST).await;
    }
}
