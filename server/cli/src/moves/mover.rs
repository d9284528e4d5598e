//! Carrying out a plan, a few partitions at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar};
use skidway_client::{Admin, ErrorKind, TopicPartition};

use super::plan::{Move, bytes_to_copy};
use crate::brokers::{disks, live};
use crate::failure::{Failure, FailureKind, Result};
use crate::interrupt::Interrupt;
use crate::output::{print_notice, progress};
use crate::target::Target;

const POLL: Duration = Duration::from_millis(250);

/// How often progress is printed when standard error is not a terminal.
const REPORT: Duration = Duration::from_secs(10);

pub(super) struct Mover<'a> {
    admin: &'a Admin,
    target: &'a Target,
    moves: &'a [Move],
    started: usize,
    under_way: BTreeMap<&'a TopicPartition, &'a Move>,
    /// The bytes of the moves that are over.
    copied: u64,
    /// When every broker that is copying was last seen to be up.
    all_up_at: Instant,
    /// When every move was last seen to be under way or over.
    on_plan_at: Instant,
    reported_at: Instant,
}

impl<'a> Mover<'a> {
    pub(super) fn new(admin: &'a Admin, target: &'a Target, moves: &'a [Move]) -> Self {
        Self {
            admin,
            target,
            moves,
            started: 0,
            under_way: BTreeMap::new(),
            copied: 0,
            all_up_at: Instant::now(),
            on_plan_at: Instant::now(),
            reported_at: Instant::now(),
        }
    }

    pub(super) fn finished(&self) -> usize {
        self.started - self.under_way.len()
    }

    /// Keeps `width` partitions copying until all are over. After a failure, [`Mover::cancel`].
    pub(super) async fn run(&mut self, width: usize, interrupt: &Interrupt) -> Result {
        let bar = progress(Some(bytes_to_copy(self.moves)));
        while self.finished() < self.moves.len() {
            // Ctrl-C must not interrupt this: a dropped request could still start moves after they
            // have been cancelled.
            self.start_more(width).await?;
            interrupt.or(self.watch(&bar)).await?;
        }
        Ok(())
    }

    async fn start_more(&mut self, width: usize) -> Result {
        /// A move that only changes the leader copies nothing and is not limited by `width`, but a
        /// request's size is limited.
        const MAX_PER_REQUEST: usize = 1000;
        let copies = |it: &Move| it.adding().next().is_some();
        let mut room =
            width.saturating_sub(self.under_way.values().filter(|it| copies(it)).count());
        let fits =
            |it: &&Move| room.checked_sub(copies(it).into()).map(|left| room = left).is_some();
        let next = Vec::from_iter(
            self.moves[self.started..].iter().take(MAX_PER_REQUEST).take_while(fits),
        );
        if next.is_empty() {
            return Ok(());
        }
        self.started += next.len();
        self.under_way.extend(next.iter().map(|&it| (&it.id, it)));
        let targets = next.iter().map(|it| (it.id.clone(), Some(it.to.clone())));
        for (id, outcome) in self.admin.reassign_planned(targets).await? {
            outcome.map_err(|error| Failure::from(error).about(format!("moving {id}")))?;
        }
        Ok(())
    }

    async fn watch(&mut self, bar: &ProgressBar) -> Result {
        tokio::time::sleep(POLL).await;
        self.update_progress().await?;
        let copying = BTreeSet::from_iter(self.under_way.values().flat_map(|it| it.adding()));
        let up = BTreeSet::from_iter(live(&self.admin.cluster().await?));
        match copying.difference(&up).next() {
            None => self.all_up_at = Instant::now(),
            Some(id) if self.all_up_at.elapsed() > self.target.timeout => {
                let message = format!("broker {id} went down while it was being given replicas");
                return Err(Failure::new(FailureKind::Unavailable, message));
            }
            Some(_) => {}
        }
        if !bar.is_hidden() || self.reported_at.elapsed() >= REPORT {
            self.reported_at = Instant::now();
            self.report(bar, &copying & &up).await;
        }
        Ok(())
    }

    /// A move that is no longer listed counts as finished only once the topic shows its new
    /// replicas, since the broker that answers may not have heard of the move yet.
    async fn update_progress(&mut self) -> Result {
        let moving = self.admin.reassignments().await?;
        let moving = BTreeSet::from_iter(moving.iter().map(|it| &it.partition));
        let unlisted = self.under_way.values().copied();
        let unlisted = Vec::from_iter(unlisted.filter(|it| !moving.contains(&it.id)));
        let mut off_plan = None;
        for of_topic in unlisted.chunk_by(|a, b| a.id.topic() == b.id.topic()) {
            let partitions = match self.admin.topic(of_topic[0].id.topic()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                found => found?.partitions,
            };
            for it in of_topic {
                match partitions.get(it.id.partition() as usize) {
                    Some(partition) if partition.replicas != it.to => off_plan = Some(&it.id),
                    _ => {
                        self.under_way.remove(&it.id);
                        self.copied = self.copied.saturating_add(it.bytes_to_copy());
                    }
                }
            }
        }
        match off_plan {
            None => self.on_plan_at = Instant::now(),
            Some(id) if self.on_plan_at.elapsed() > self.target.connect_timeout() => {
                let message = format!("somebody else cancelled or changed the move of {id}");
                return Err(Failure::failed(message));
            }
            Some(_) => {}
        }
        Ok(())
    }

    async fn report(&self, bar: &ProgressBar, copying: BTreeSet<i32>) {
        let disks = disks(self.admin, self.target, copying).await;
        let size = |broker, id| {
            let dirs = disks.get(&broker)?.as_ref().ok()?;
            dirs.iter().find_map(|dir| dir.replica_bytes.get(id).copied())
        };
        let partial = self.under_way.values().flat_map(|it| {
            it.adding().map(|broker| size(broker, &it.id).unwrap_or(0).min(it.bytes))
        });
        let copied = partial.fold(self.copied, u64::saturating_add);
        let moved = format!("Moved {} of {}", self.finished(), self.moves.len());
        if bar.is_hidden() {
            print_notice(format!("{moved}, and copied {}.", HumanBytes(copied)));
        }
        bar.set_message(moved);
        bar.set_position(copied);
    }

    /// Returns the partitions that are under way to their old brokers.
    pub(super) async fn cancel(&self) -> Result {
        if self.under_way.is_empty() {
            return Ok(());
        }
        let ours = self.under_way.keys().map(|&id| (id.clone(), None));
        let outcomes = self.admin.reassign_planned(ours).await?;
        // One that has just finished can't be cancelled, and need not be.
        for moving in self.admin.reassignments().await? {
            if let Some(Err(error)) = outcomes.get(&moving.partition) {
                return Err(Failure::from(error.clone()).about(moving.partition));
            }
        }
        Ok(())
    }
}
