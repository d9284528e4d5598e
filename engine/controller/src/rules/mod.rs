//! The controller's rules: requests and time in, metadata records out.

mod balancer;
mod brokers;
mod comparison;
mod isr;
mod maintenance;
mod mutation_quotas;
mod placement;
mod policy;
mod racks;
mod reachability;
mod refused_topics;
mod revision;
mod sessions;
mod watchlist;

use skidway_host::Instant;
use skidway_metadata::{
    BrokerState, ClusterId, Heartbeat, MetadataDraft, MetadataRecord, RegistrationError, Reply,
    Request, Sender, VersionsByNode,
};
use skidway_records::{NodeId, ProducerId};
use skidway_settings::Settings;

use self::balancer::Balancer;
use self::comparison::Reports;
use self::maintenance::Maintenance;
use self::mutation_quotas::MutationQuotas;
use self::reachability::Reachability;
use self::refused_topics::RefusedTopics;
use self::sessions::Sessions;

pub use balancer::BalancerCounters;
pub use mutation_quotas::{MutationAllowance, MutationQuota};
pub(crate) use placement::ReplicaPlacer;
pub(crate) use policy::Defaults;
pub use racks::Racks;
pub(crate) use revision::{Revision, reconcile, reconcile_all, revise};

/// How many producer ids a broker gets at a time.
const PRODUCER_ID_BLOCK: i64 = 1000;

/// What a voter knows beyond the metadata. None of it is stored: a new controller finds it out again.
///
/// A standby gets [`observe`](Self::observe) and [`idle`](Self::idle), so that it knows who is
/// alive by the time that it is elected. It then gets [`activate`](Self::activate) once, and
/// [`handle`](Self::handle) and [`tick`](Self::tick) in their place. Operators' changes are in
/// [`admin`](crate::admin).
#[derive(Debug)]
pub struct Controller {
    /// Those that this node started with.
    pub(crate) settings: Settings,
    pub(crate) rng: fastrand::Rng,
    pub(crate) reports: Reports,
    /// The nodes' releases, which decide whether the cluster's version can rise.
    pub(crate) versions: VersionsByNode,
    pub(crate) mutation_quotas: MutationQuotas,
    refused_topics: RefusedTopics,
    sessions: Sessions,
    reachability: Reachability,
    maintenance: Maintenance,
    pub(crate) balancer: Balancer,
    /// How often it has begun to rebuild a partition's lost replicas on other brokers.
    pub(crate) heals: u64,
}

impl Controller {
    /// A standby that has heard from nobody. Topic ids and placement are drawn from `seed`.
    pub fn new(settings: Settings, seed: u64, now: Instant) -> Self {
        Self {
            sessions: Sessions::new(&settings, now),
            mutation_quotas: MutationQuotas::new(&settings, now),
            settings,
            rng: fastrand::Rng::with_seed(seed),
            reports: Reports::default(),
            refused_topics: RefusedTopics::default(),
            versions: VersionsByNode::new(),
            reachability: Reachability::default(),
            maintenance: Maintenance::default(),
            balancer: Balancer::default(),
            heals: 0,
        }
    }

    /// Takes note of a request that goes to every voter.
    pub fn observe(&mut self, now: Instant, request: &Request) {
        self.sessions.advance(now);
        match request {
            Request::Heartbeat(from, heartbeat) => self.sessions.hear(*from, heartbeat),
            Request::Gone(broker) => self.sessions.suspect(*broker),
            _ => {}
        }
    }

    /// Lets time pass on a standby. Call it several times a session timeout: a long gap is taken
    /// for a pause of this process, and doesn't count against brokers.
    pub fn idle(&mut self, now: Instant) {
        self.maintenance.stand_by();
        self.balancer.stand_by();
        self.sessions.advance(now);
    }

    /// Starts a term as the active controller of the cluster `id`.
    pub fn activate(&mut self, draft: &mut MetadataDraft, now: Instant, id: ClusterId) {
        self.sessions.advance(now);
        self.sessions.activate();
        self.reports = Reports::default();
        self.refused_topics = RefusedTopics::load(draft.image(), self.sessions.awake());
        self.maintenance = Maintenance::default();
        self.balancer.activate(draft.image(), &self.settings, self.sessions.awake());
        if draft.image().cluster_id().is_none() {
            draft.push(MetadataRecord::ClusterSet(id));
        }
        // This node may have started with other defaults than the last controller.
        reconcile_all(draft, &self.settings);
    }

    /// Decides a broker's request.
    pub fn handle(&mut self, draft: &mut MetadataDraft, now: Instant, request: &Request) -> Reply {
        let from = match request {
            Request::Register(registration) => {
                let registered = brokers::register(draft, &self.settings, registration);
                return registered.map_or_else(Reply::Refused, Reply::Registered);
            }
            &Request::RecordGeneration(node, generation) => {
                brokers::record_generation(draft, node, generation);
                return Reply::Done;
            }
            Request::Heartbeat(from, _)
            | Request::RejectLeaders(from, _)
            | Request::ChangeIsr(from, _)
            | Request::Resign(from, _)
            | Request::ReportLogEnds(from, _)
            | Request::ReportUsage(from, _)
            | Request::AllocateProducerIds(from)
            | Request::Gone(from) => *from,
        };
        if !is_current(draft.image(), from) {
            return Reply::Refused(RegistrationError::StaleEpoch);
        }
        self.observe(now, request);
        match request {
            Request::Heartbeat(_, heartbeat) => {
                return Reply::State(self.apply_wanted_state(draft, now, from.node, heartbeat));
            }
            Request::AllocateProducerIds(_) => return allocate_producer_ids(draft),
            Request::ChangeIsr(_, changes) => {
                isr::change(draft, &self.settings, from.node, changes)
            }
            Request::Resign(_, replicas) => isr::resign(draft, &self.settings, from.node, replicas),
            Request::ReportLogEnds(_, logs) => {
                self.reports.add(draft.image(), from, logs, now);
                self.reports.elect(draft, &self.settings, now);
            }
            Request::RejectLeaders(_, leaders) => {
                isr::reject_leaders(draft, &self.settings, from.node, leaders);
            }
            Request::ReportUsage(_, usage) => {
                self.balancer.hear(from.node, usage, self.sessions.awake());
            }
            Request::Register(_) | Request::RecordGeneration(..) | Request::Gone(_) => {}
        }
        Reply::Done
    }

    /// Fences silent brokers, and does what else time has made due. Call it as often as
    /// [`idle`](Self::idle).
    pub fn tick(&mut self, draft: &mut MetadataDraft, now: Instant) {
        self.sessions.advance(now);
        let silent = self.sessions.expired(draft.image());
        if !silent.is_empty() {
            tracing::warn!("fencing brokers {:?}: their heartbeats have stopped", numbers(&silent));
            brokers::set_state(draft, &self.settings, &silent, BrokerState::Fenced);
        }
        self.reports.elect(draft, &self.settings, now);
        self.reachability.tick(draft, &self.settings, &self.sessions);
        self.heals += self.maintenance.tick(draft, &self.settings, &self.sessions, &mut self.rng);
        self.balancer.tick(draft, &self.settings, &self.sessions);
    }

    fn apply_wanted_state(
        &mut self,
        draft: &mut MetadataDraft,
        now: Instant,
        node: NodeId,
        beat: &Heartbeat,
    ) -> BrokerState {
        let granted = match (draft.image().state_of(node), beat.wanted) {
            (BrokerState::Fenced, BrokerState::Active) => beat.progressing,
            (BrokerState::Active, BrokerState::ShuttingDown) => true,
            _ => false,
        };
        if granted {
            tracing::info!("broker {node} is now {:?}", beat.wanted);
            brokers::set_state(draft, &self.settings, &[node], beat.wanted);
            self.reports.elect(draft, &self.settings, now);
        }
        draft.image().state_of(node)
    }
}

fn is_current(image: &skidway_metadata::Image, sender: Sender) -> bool {
    image.broker(sender.node).map(|broker| broker.epoch) == Some(sender.epoch)
}

fn allocate_producer_ids(draft: &mut MetadataDraft) -> Reply {
    let start = draft.image().next_producer_id();
    let end = ProducerId(start.0 + PRODUCER_ID_BLOCK);
    draft.push(MetadataRecord::CountersSet {
        next_producer_id: end,
        next_broker_epoch: draft.image().next_broker_epoch(),
    });
    Reply::ProducerIds(start..end)
}

/// Node ids as a log line shows them.
fn numbers(nodes: &[NodeId]) -> Vec<i32> {
    nodes.iter().map(|node| node.0).collect()
}

#[cfg(test)]
mod tests;
