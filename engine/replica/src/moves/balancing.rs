//! Running the [`Balancer`]: busy shards report their loads to the first, which starts the moves.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use skidway_host::Instant;
use skidway_records::NodeId;
use skidway_shard::PerShard;

use super::{MoveError, move_replica};
use crate::replicas::ShardReplicas;
use crate::rules::{Balancer, LoadThresholds, MOVES_AT_ONCE, ReplicaLoad, ReplicaMove, ShardLoad};

/// The shard that decides.
const FIRST: usize = 0;

/// After moves, long enough for every shard to report again.
const PAUSE: Duration = Duration::from_millis(1500);
/// A move that is abandoned has held its partition's appends back for nothing.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub(crate) struct Balancing {
    pub(crate) thresholds: LoadThresholds,
    /// Whether this shard's latest report had any load.
    was_busy: Cell<bool>,
    /// On the first shard, while any is busy: the rules, and each shard's latest report.
    balancer: RefCell<Option<(Balancer, Vec<ShardLoad>)>>,
    paused_until: Cell<Instant>,
}

impl Balancing {
    pub(crate) fn new(thresholds: LoadThresholds) -> Self {
        Self {
            thresholds,
            was_busy: Cell::new(false),
            balancer: RefCell::default(),
            paused_until: Cell::default(),
        }
    }

    fn on_report(&self, node: NodeId, (shard, shards): (usize, usize), load: ShardLoad) {
        let start = || (Balancer::new(node, self.thresholds), vec![ShardLoad::default(); shards]);
        self.balancer.borrow_mut().get_or_insert_with(start).1[shard] = load;
    }

    fn decide(&self, now: Instant) -> Vec<ReplicaMove> {
        let mut state = self.balancer.borrow_mut();
        let Some((balancer, loads)) = state.as_mut().filter(|_| now >= self.paused_until.get())
        else {
            return Vec::new();
        };
        let moves = balancer.decide(now, loads);
        if balancer.is_at_rest() && loads.iter().all(|it| it.total == 0) {
            *state = None;
        }
        moves
    }
}

/// Call it regularly, with the shard's load.
pub(crate) fn balance(shard: &Rc<ShardReplicas>, load: ShardLoad) {
    report(shard, load);
    let moves = shard.balancing.decide(shard.env.host.now());
    if !moves.is_empty() {
        shard.balancing.paused_until.set(Instant::NEVER);
        shard.env.host.spawn(carry_out(Rc::clone(shard), moves));
    }
}

fn report(shard: &Rc<ShardReplicas>, mut load: ShardLoad) {
    let (balancing, index) = (&shard.balancing, shard.env.index);
    let is_busy = load.total >= balancing.thresholds.busy_shard;
    if !balancing.was_busy.replace(is_busy) && !is_busy {
        return;
    }
    if is_busy {
        keep_busiest(&mut load.replicas, index);
    } else {
        load = ShardLoad::default();
    }
    let tell = move |first: &Rc<ShardReplicas>| {
        let env = &first.env;
        first.balancing.on_report(env.node_id(), (index, env.node.shards.len()), load);
    };
    if index == FIRST { tell(shard) } else { shard.env.mail.tell(FIRST, tell) }
}

/// Keeps as many as can move at once of the followers whose connection is on another shard, and as
/// many of the other replicas.
fn keep_busiest(replicas: &mut Vec<ReplicaLoad>, shard: usize) {
    replicas.sort_by_key(|it| Reverse(it.load));
    let mut kept = [0; 2];
    replicas.retain(|it| {
        let kept = &mut kept[usize::from(it.connection.is_some_and(|other| other != shard))];
        *kept += 1;
        *kept <= MOVES_AT_ONCE
    });
}

async fn carry_out(shard: Rc<ShardReplicas>, moves: Vec<ReplicaMove>) {
    let start = |ReplicaMove { id, from, to }| shard.on(from, move |it| move_replica(it, id, to));
    let outcomes = join_all(moves.into_iter().map(start)).await;
    let failed = outcomes.iter().any(|it| !matches!(it, Ok(()) | Err(MoveError::Refused)));
    let pause = if failed { PAUSE_AFTER_FAILURE } else { PAUSE };
    shard.balancing.paused_until.set(shard.env.host.now() + pause);
}
