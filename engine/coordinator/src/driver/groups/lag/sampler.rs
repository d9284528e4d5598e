//! Samples the lag of a shard's groups, so that they have a history before anyone asks for it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use skidway_host::Instant;
use skidway_records::Timestamp;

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
    now: Timestamp,
    /// By whether someone is looking at the group. Then by its highest lag in the last hour, so that
    /// it keeps the record of its recovery. Then by whether it has members.
    ranked: Highest<(bool, u64, bool), Sample>,
    with_history: Vec<(GroupCoordinator, Text)>,
}

impl Collector for Samples {
    fn add_group(&mut self, coordinator: &GroupCoordinator, group: GroupLag) {
        let history = coordinator.look(|it| {
            let history = it.rules.overview(&group.id)?.lag_history;
            Some((history.is_watched(self.now), history.samples().map(|(_, lag)| lag).max()?))
        });
        let history = history.ok().flatten();
        self.with_history.extend(history.map(|_| (Rc::clone(coordinator), group.id.clone())));
        let (is_watched, peak) = history.unwrap_or_default();
        self.ranked.offer((is_watched, peak.max(group.lag), group.members > 0), || Sample {
            coordinator: Rc::clone(coordinator),
            lag: (group.unseen == 0).then_some(group.lag),
            group: group.id,
        });
    }
}

async fn sample(shard: &Rc<ShardCoordinators>) {
    let now = shard.env.wall_clock();
    let new = || Samples { now, ranked: Highest::new(), with_history: Vec::new() };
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
