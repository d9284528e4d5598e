//! The commands that move replicas: [`layout`], [`plan`], [`throttle`], move, and tidy up.

mod layout;
mod mover;
mod plan;
mod resize;
mod throttle;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use clap::{Args, value_parser};
use indicatif::{HumanBytes, HumanDuration};
use serde_json::{Value, json};
use skidway_client::admin::{Election, Partition, Resource};
use skidway_client::{Admin, TopicPartition};

use self::layout::{Reading, read_layout};
use self::mover::Mover;
pub(crate) use self::plan::Goal;
use self::plan::{Assignment, Layout, Move, bytes_to_copy};
pub(crate) use self::resize::plan_resize;
use self::throttle::Throttles;
use crate::brokers::live;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::output::{Output, print_notice};
use crate::phrases::{DRY_RUN, count, list};
use crate::table::{Cell, Table, row};
use crate::target::Target;
use crate::{topic, values};

/// How many moves are shown before they start. A dry run shows all.
const MAX_ROWS: usize = 20;

const UNTHROTTLE: &str = "`skidway cluster unthrottle` removes all throttles";

#[derive(Debug, Args)]
pub struct MoveOptions {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// The most bytes a second that each broker sends or receives for these moves
    #[arg(long, value_name = "SIZE", default_value = "50MiB", value_parser = values::rate)]
    throttle: u64,
    /// How many partitions are copied at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u16).range(1..))]
    parallel: u16,
}

/// The moves that reach a goal.
pub(crate) struct Plan {
    goal: Goal,
    layout: Layout,
    moves: Vec<Move>,
}

impl Plan {
    /// Fails if the goal cannot be reached now.
    pub(crate) async fn make(admin: &Admin, target: &Target, goal: Goal) -> Result<Self> {
        let Reading { layout, moving, free_bytes } = read_layout(admin, target, &goal).await?;
        let planned = match &goal {
            Goal::Rebalance(_) => plan::rebalance(&layout),
            Goal::Drain(brokers) => plan::drain(&layout, brokers).map_err(too_few_brokers)?,
            Goal::Resize(topic, count) => plan::resize(&layout, topic, *count).map_err(|it| {
                let (id, count) = (&it.id, *count);
                let message =
                    format!("too few brokers are up and not cordoned for {count} replicas of {id}");
                Failure::failed(message).hint("`skidway cluster status` shows the brokers")
            })?,
        };
        let mut planned = BTreeMap::from_iter(planned.into_iter().map(|it| (it.id.clone(), it)));
        // A move under way is taken over if the plan changes it, or has to wait for it.
        let moves = Vec::from_iter(layout.partitions.iter().filter_map(|it| {
            let planned = planned.remove(&it.id);
            let Some(under_way) = moving.get(&it.id) else {
                return planned;
            };
            let is_awaited = match &goal {
                Goal::Rebalance(_) => false,
                Goal::Drain(drained) => drained.iter().any(|id| under_way.replicas.contains(id)),
                Goal::Resize(topic, _) => it.id.topic() == topic,
            };
            let from = under_way.replicas.iter().filter(|id| !under_way.adding.contains(id));
            is_awaited.then(|| Move {
                id: it.id.clone(),
                from: from.copied().collect(),
                to: planned.map_or_else(|| it.replicas.clone(), |it| it.to),
                bytes: it.bytes,
            })
        }));
        for (&id, &free) in &free_bytes {
            // A broker that a move is under way to has some of it already.
            let taken = intake(moves.iter().filter(|it| !moving.contains_key(&it.id)), id);
            let given = moves.iter().filter(|it| it.from.contains(&id) && !it.to.contains(&id));
            let needed =
                taken.saturating_sub(given.map(|it| it.bytes).fold(0, u64::saturating_add));
            if needed > free {
                let (needed, free) = (HumanBytes(needed), HumanBytes(free));
                let message = format!("broker {id} would get {needed}, and has only {free} free");
                return Err(Failure::failed(message).hint("free some space, or add a broker"));
            }
        }
        Ok(Self { goal, layout, moves })
    }

    /// How many partitions move.
    pub(crate) fn len(&self) -> usize {
        self.moves.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }

    /// The partitions that will span fewer racks than they do.
    pub(crate) fn losing_a_rack(&self) -> Vec<&TopicPartition> {
        let racks = |ids: &[i32]| {
            let known = ids.iter().filter_map(|id| self.layout.brokers.get(id)?.rack.as_ref());
            BTreeSet::from_iter(known).len()
        };
        self.moves.iter().filter(|it| racks(&it.to) < racks(&it.from)).map(|it| &it.id).collect()
    }

    /// Shows it to a person.
    pub(crate) fn show(&self, out: &mut Output, options: &MoveOptions) -> Result {
        if out.is_json || self.is_empty() {
            return Ok(());
        }
        show(out, &self.layout, &self.moves, options)
    }

    pub(crate) async fn carry_out(
        &self,
        admin: &Admin,
        target: &Target,
        options: &MoveOptions,
        interrupt: &Interrupt,
    ) -> Result {
        let Self { goal, layout, moves } = self;
        execute(admin, target, layout, moves, options, interrupt).await?;
        interrupt.or(verify_and_elect(admin, target, layout, moves, goal)).await
    }

    pub(crate) fn to_json(&self, options: &MoveOptions) -> Value {
        let listed = self.moves.iter().map(|it| {
            json!({
                "topic": it.id.topic(), "partition": it.id.partition(),
                "from": it.from, "to": it.to, "bytes": it.bytes_to_copy(),
            })
        });
        json!({
            "dry_run": options.dry_run, "bytes": bytes_to_copy(&self.moves),
            "moves": Vec::from_iter(listed),
        })
    }
}

/// `skidway cluster rebalance` and `drain`.
pub(crate) async fn run(
    admin: &Admin,
    target: &Target,
    out: &mut Output,
    goal: Goal,
    options: &MoveOptions,
) -> Result {
    if !options.dry_run {
        admin.pause_balancer().await?;
    }
    let plan = Plan::make(admin, target, goal).await?;
    plan.show(out, options)?;
    if !options.dry_run {
        plan.carry_out(admin, target, options, &Interrupt::catch()?).await?;
    }
    let moved = format!("Moved {}.", count(plan.len(), "partition"));
    let sentence = match &plan.goal {
        _ if options.dry_run && !plan.is_empty() => DRY_RUN.into(),
        Goal::Drain(brokers) => format!("{moved} No replica is left on broker {}.", list(brokers)),
        _ if plan.is_empty() => {
            "Nothing needs to move: the brokers are as even as they can be.".into()
        }
        _ => moved,
    };
    out.done(sentence, &plan.to_json(options))
}

pub(crate) async fn unthrottle(admin: &Admin, out: &mut Output) -> Result {
    let mut resources = Vec::from_iter(live(&admin.cluster().await?).map(Resource::Broker));
    resources.push(Resource::AllBrokers);
    resources.extend(admin.topics().await?.into_iter().map(|it| Resource::Topic(it.name)));
    let mut cleared = Vec::new();
    for resource in &resources {
        cleared.extend(throttle::clear(admin, resource).await?.then(|| resource.to_string()));
    }
    let sentence = match &cleared[..] {
        [] => "There are no throttles.".into(),
        _ => format!("Removed the throttles of {}.", cleared.join(", ")),
    };
    out.done(sentence, &json!({ "unthrottled": cleared }))
}

fn too_few_brokers(partition: &Assignment) -> Failure {
    let (id, replicas) = (&partition.id, count(partition.replicas.len(), "replica"));
    Failure::failed(format!("{id} has {replicas}, and fewer live brokers than that would remain"))
        .hint("add a broker first, or lower the number with `skidway topic alter --replicas`")
}

/// The bytes that `broker` copies.
fn intake<'a>(moves: impl Iterator<Item = &'a Move>, broker: i32) -> u64 {
    let taken = moves.filter(|it| it.adding().any(|to| to == broker));
    taken.map(|it| it.bytes).fold(0, u64::saturating_add)
}

fn show(out: &mut Output, layout: &Layout, moves: &[Move], options: &MoveOptions) -> Result {
    let shown = if options.dry_run { moves.len() } else { MAX_ROWS };
    let mut table = Table::new(&["TOPIC", "PARTITION", "FROM", "TO", "COPIES"]);
    for it in moves.iter().take(shown) {
        let copies = it.adding().next().map(|_| Cell::size(it.bytes_to_copy()));
        row!(table, it.id.topic(), it.id.partition(), &it.from, &it.to, copies);
    }
    out.table(&table)?;
    if moves.len() > shown {
        out.line(format!("and {} more, which --dry-run shows", moves.len() - shown))?;
    }

    let mut table = Table::new(&["BROKER", "RACK", "REPLICAS", "LEADERS"]);
    for (id, broker) in &layout.brokers {
        let change = |counts: &dyn Fn(&[i32]) -> bool| {
            let before = layout.partitions.iter().filter(|it| counts(&it.replicas)).count();
            let gained = moves.iter().filter(|it| counts(&it.to)).count();
            let lost = moves.iter().filter(|it| counts(&it.from)).count();
            format!("{before} -> {}", (before + gained).saturating_sub(lost))
        };
        let (replicas, leaders) =
            (change(&|it| it.contains(id)), change(&|it| it.first() == Some(id)));
        row!(table, *id, broker.rack.as_ref(), replicas, leaders);
    }
    out.line("")?;
    out.table(&table)?;

    let most = layout.brokers.keys().map(|&id| intake(moves.iter(), id)).max().unwrap_or(0);
    let time = HumanDuration(Duration::from_secs(most.div_ceil(options.throttle).max(1)));
    let (bytes, rate) = (HumanBytes(bytes_to_copy(moves)), HumanBytes(options.throttle));
    out.line("")?;
    out.line(format!("Copying {bytes} at {rate}/s for each broker takes about {time} or more."))?;
    out.flush()
}

/// Unless the process is killed, this leaves no move running and none of its throttles set, even
/// after a failure.
async fn execute(
    admin: &Admin,
    target: &Target,
    layout: &Layout,
    moves: &[Move],
    options: &MoveOptions,
    interrupt: &Interrupt,
) -> Result {
    let up = Vec::from_iter(layout.brokers.iter().filter(|it| it.1.is_live).map(|it| *it.0));
    let (mut throttles, mut mover) = (Throttles::default(), Mover::new(admin, target, moves));
    let mut outcome = throttles.apply(admin, moves, &up, options.throttle).await;
    if outcome.is_ok() {
        outcome = mover.run(options.parallel.into(), interrupt).await;
    }
    if let Err(failure) = outcome {
        let done =
            format!("{} of {} were moved", mover.finished(), count(moves.len(), "partition"));
        if let Err(stuck) = mover.cancel().await {
            let left = format!("{done}; others are still moving, throttled: {}", stuck.message());
            return Err(failure.note(left).hint(format!("once they are over, {UNTHROTTLE}")));
        }
        outcome = Err(failure.note(format!("{done}, and the others stay where they were")));
    }
    if let Err(stuck) = throttles.restore(admin).await {
        let remains = Failure::new(stuck.kind, "the moves are over, but a throttle remains");
        let note = format!("cannot remove a throttle: {}", stuck.message());
        return Err(outcome.err().unwrap_or(remains).note(note).hint(UNTHROTTLE));
    }
    if throttles.replaced_any() {
        print_notice(format!(
            "Throttles that were set before are back as they were; {UNTHROTTLE}."
        ));
    }
    outcome
}

/// Checks that the replicas are where they were planned, and elects the preferred leaders.
async fn verify_and_elect(
    admin: &Admin,
    target: &Target,
    layout: &Layout,
    moves: &[Move],
    goal: &Goal,
) -> Result {
    let wanted = BTreeMap::from_iter(moves.iter().map(|it| (&it.id, &it.to)));
    let is_off_plan = |it: &&Partition| {
        let is_left = matches!(goal, Goal::Drain(drained) if drained.iter().any(|id| it.replicas.contains(id)));
        // The controller may have begun to move it on.
        let lacks = |to: &&Vec<i32>| to.iter().any(|id| !it.replicas.contains(id));
        is_left || wanted.get(&it.id).is_some_and(lacks)
    };
    // The broker that answers may hear of the last move a little after the controller.
    let start = Instant::now();
    let partitions = loop {
        let partitions = topic::all_partitions(admin).await?;
        match partitions.iter().find(is_off_plan) {
            None => break partitions,
            Some(it) if start.elapsed() > target.connect_timeout() => {
                let message =
                    format!("{} is on {}, which was not the plan", it.id, list(&it.replicas));
                return Err(Failure::failed(message)
                    .hint("something else created or moved it meanwhile; run this again"));
            }
            Some(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    };
    let free = layout.partitions.iter().filter(|it| match goal {
        Goal::Rebalance(_) => !it.is_pinned,
        Goal::Drain(_) | Goal::Resize(..) => wanted.contains_key(&it.id),
    });
    let free = BTreeSet::from_iter(free.map(|it| &it.id));
    let not_preferred = partitions.into_iter().filter(|it| {
        let preferred = it.replicas.first().filter(|id| it.in_sync.contains(id));
        free.contains(&it.id) && preferred.is_some_and(|&id| it.leader != Some(id))
    });
    for some in Vec::from_iter(not_preferred.map(|it| it.id)).chunks(1000) {
        let outcomes = admin.elect_leaders(Election::Preferred, some.to_vec()).await?;
        if let Some((id, Err(error))) = outcomes.iter().find(|(_, outcome)| outcome.is_err()) {
            print_notice(format!("warning: {id} keeps its leader for now: {error}"));
        }
    }
    Ok(())
}
