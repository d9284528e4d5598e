//! Evens out the brokers, and relieves those whose disks are filling.
//!
//! Brokers report their usage. Once the cluster has been [healthy](health) for a while, a [`Plan`]
//! is made from the reports, and gives one move after another. [`Moves`] sees each to its end. The
//! next plan waits for reports that show what the last one did.

mod health;
mod moves;
mod plan;

use std::collections::BTreeMap;
use std::time::Duration;

use skidway_metadata::{BrokerEpoch, BrokerUsage, ConfigResource, Configs, Image, MetadataDraft};
use skidway_records::NodeId;
use skidway_settings::Settings;

use self::moves::Moves;
use self::plan::{Plan, Step};
use super::sessions::Sessions;

/// The first report after a move may have been measured before its end, and the second has no
/// traffic for the new replica yet.
const REPORTS_AFTER_A_MOVE: u32 = 3;
/// A report this many intervals old no longer counts.
const REPORT_LIFETIME: u32 = 3;
/// A plan gives no more moves once its figures are this many intervals old.
const PLAN_LIFETIME: u32 = 60;

/// Figures for metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BalancerCounters {
    /// Moves of replicas that it began.
    pub moves: u64,
    /// Those that it gave up.
    pub abandoned_moves: u64,
    /// Preferred leaders that it changed.
    pub leader_moves: u64,
    /// Moves under way.
    pub moving: u64,
    /// Whether it is on, but waits for the cluster to be healthy for long enough.
    pub is_waiting: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Balancer {
    /// None on a standby.
    active: Option<ActiveBalancer>,
    counters: BalancerCounters,
}

#[derive(Debug)]
struct ActiveBalancer {
    /// The controller's own, under `cluster_configs`.
    settings: Settings,
    cluster_configs: Configs,
    /// The active brokers when `healthy_since` began, and whether each could be given replicas.
    brokers: Vec<(NodeId, BrokerEpoch, bool)>,
    healthy_since: Option<Duration>,
    reports: BTreeMap<NodeId, Report>,
    plan: Option<Plan>,
    planned_at: Duration,
    moves: Moves,
}

#[derive(Debug, Default)]
struct Report {
    usage: BrokerUsage,
    received: Duration,
    /// How many the broker has sent since anything last moved.
    since_move: u32,
}

impl Balancer {
    pub(crate) fn counters(&self) -> BalancerCounters {
        let moving = self.active.as_ref().map_or(0, |it| it.moves.len() as u64);
        BalancerCounters { moving, ..self.counters }
    }

    pub(super) fn stand_by(&mut self) {
        self.active = None;
        self.counters.is_waiting = false;
    }

    pub(super) fn activate(&mut self, image: &Image, settings: &Settings, now: Duration) {
        let cluster_configs = image.configs(ConfigResource::AllBrokers).clone();
        self.active = Some(ActiveBalancer {
            settings: settings.with_dynamic(&cluster_configs, &Configs::new()),
            cluster_configs,
            brokers: Vec::new(),
            healthy_since: None,
            reports: BTreeMap::new(),
            plan: None,
            planned_at: now,
            moves: Moves::load(image, now),
        });
    }

    pub(super) fn hear(&mut self, node: NodeId, usage: &BrokerUsage, now: Duration) {
        if let Some(active) = &mut self.active {
            let report = active.reports.entry(node).or_default();
            let since_move = report.since_move.saturating_add(1);
            *report = Report { usage: usage.clone(), received: now, since_move };
        }
    }

    /// Starts no move for `balancer.delay.ms`.
    pub(crate) fn start_delay(&mut self) {
        if let Some(active) = &mut self.active {
            active.start_delay();
        }
    }

    /// Plans again, from reports that are yet to come.
    pub(crate) fn replan(&mut self) {
        if let Some(active) = &mut self.active {
            active.replan();
        }
    }

    /// Starts the delay, and gives up the moves under way.
    pub(crate) fn give_way(&mut self, draft: &mut MetadataDraft, settings: &Settings) {
        if let Some(active) = &mut self.active {
            active.start_delay();
            let why = "an operator is about to move replicas";
            self.counters.abandoned_moves += active.moves.abandon_all(draft, settings, why);
        }
    }

    pub(super) fn tick(
        &mut self,
        draft: &mut MetadataDraft,
        initial: &Settings,
        sessions: &Sessions,
    ) {
        let Some(active) = &mut self.active else {
            return;
        };
        active.follow_configs(draft.image(), initial);
        let was_moving = active.moves.len() > 0;
        let usage = |node| active.reports.get(&node).map(|it| &it.usage);
        let abandoned = active.moves.review(draft, (initial, &active.settings), sessions, usage);
        if abandoned > 0 {
            self.counters.abandoned_moves += abandoned;
            active.start_delay();
        }
        if was_moving {
            active.outdate_reports();
        }
        let is_due = active.watch_health(draft.image(), sessions);
        self.counters.is_waiting = active.settings.balancer_enabled && !is_due;
        if is_due {
            active.step(draft, initial, sessions, &mut self.counters);
        }
    }
}

impl ActiveBalancer {
    fn follow_configs(&mut self, image: &Image, initial: &Settings) {
        let configs = image.configs(ConfigResource::AllBrokers);
        if *configs != self.cluster_configs {
            self.cluster_configs.clone_from(configs);
            self.settings = initial.with_dynamic(configs, &Configs::new());
            self.replan();
        }
    }

    fn start_delay(&mut self) {
        self.healthy_since = None;
        self.replan();
    }

    fn replan(&mut self) {
        self.plan = None;
        self.outdate_reports();
    }

    fn outdate_reports(&mut self) {
        self.reports.values_mut().for_each(|report| report.since_move = 0);
    }

    /// Whether moves may start now.
    fn watch_health(&mut self, image: &Image, sessions: &Sessions) -> bool {
        let active = image.brokers().filter(|it| image.is_active(it.id));
        let brokers = active.map(|it| (it.id, it.epoch, health::accepts(image, sessions, it.id)));
        let brokers = Vec::from_iter(brokers);
        if brokers != self.brokers {
            self.reports.retain(|&node, _| image.is_active(node));
            self.brokers = brokers;
            self.start_delay();
        }
        if !self.settings.balancer_enabled || !health::is_healthy(image, sessions, self.moves.len())
        {
            self.start_delay();
            return false;
        }
        let now = sessions.awake();
        now - *self.healthy_since.get_or_insert(now) >= self.settings.balancer_delay
    }

    /// Starts at most one move, so that a tick stays short.
    fn step(
        &mut self,
        draft: &mut MetadataDraft,
        initial: &Settings,
        sessions: &Sessions,
        counters: &mut BalancerCounters,
    ) {
        let (now, interval) = (sessions.awake(), self.settings.balancer_interval);
        let image = &draft.image().clone();
        if self.plan.is_some() && now - self.planned_at > interval * PLAN_LIFETIME {
            self.plan = None;
        }
        if self.plan.is_none() && self.moves.len() == 0 && now - self.planned_at >= interval {
            self.plan = self.new_plan(image, now);
            if self.plan.is_some() {
                self.planned_at = now;
            }
        }
        let has_slot = self.moves.len() < self.settings.balancer_max_moves;
        let Some(plan) = self.plan.as_mut().filter(|_| has_slot) else {
            return;
        };
        let movable = |id| self.moves.movable(image, &self.settings, id, now);
        match plan.next(movable) {
            Step::Done => self.plan = None,
            Step::Searching => {}
            Step::Move(next) => {
                counters.moves += u64::from(!next.is_of_leader());
                counters.leader_moves += u64::from(next.is_of_leader());
                self.moves.start(draft, (initial, &self.settings), &next, now);
                self.outdate_reports();
            }
        }
    }

    /// None until every active broker has reported what it has now.
    fn new_plan(&self, image: &Image, now: Duration) -> Option<Plan> {
        let lifetime = self.settings.balancer_interval * REPORT_LIFETIME;
        let is_current =
            |it: &&Report| it.since_move >= REPORTS_AFTER_A_MOVE && now - it.received <= lifetime;
        let input = |&(id, _, accepts): &(NodeId, BrokerEpoch, bool)| {
            Some(plan::BrokerInput {
                id,
                rack: image.broker(id)?.profile.rack.as_deref(),
                accepts,
                assigned: image.load(id),
                usage: &self.reports.get(&id).filter(is_current)?.usage,
            })
        };
        let brokers: Vec<_> = self.brokers.iter().map(input).collect::<Option<_>>()?;
        Some(Plan::new(&brokers, &self.settings))
    }
}
