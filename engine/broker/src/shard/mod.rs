//! A shard's front end: what its connections share.

pub(crate) mod active_clients;
pub(crate) mod load;
pub(crate) mod password_hasher;
pub(crate) mod request_errors;
pub(crate) mod request_memory;
pub(crate) mod request_times;
pub(crate) mod sessions;
pub(crate) mod topic_loads;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skidway_coordinator::driver::ShardCoordinators;
use skidway_host::{Budget, Instant};
use skidway_replica::{MetadataUpdate, ShardReplicas};
use skidway_shard::{Recipients, Resources, ShardEnv};
use skidway_storage::DataDirs;

use self::active_clients::ActiveClients;
use self::load::ShardLoad;
use self::password_hasher::PasswordHasher;
use self::request_errors::RequestErrors;
use self::request_memory::{RequestMemory, RequestQueue};
use self::request_times::RequestTimes;
use self::sessions::SaslSessions;
use self::topic_loads::EarlierLoads;
use crate::api::audit::RefusalLimit;
use crate::client::accounts::Accounts;
use crate::client::table::ClientTable;
use crate::client::throttle::ShardQuotas;
use crate::node::log::NodeLog;

/// What the front ends of all shards share.
pub(crate) struct SharedByShards {
    accounts: Arc<Accounts>,
    request_queue: Arc<RequestQueue>,
    log: Option<Arc<dyn NodeLog>>,
    clients: Arc<ClientTable>,
    earlier_loads: Arc<EarlierLoads>,
}

impl SharedByShards {
    pub(crate) fn new(resources: Resources, log: Option<Arc<dyn NodeLog>>) -> Self {
        Self {
            accounts: Arc::default(),
            request_queue: RequestQueue::new(resources.shards),
            log,
            clients: Arc::default(),
            earlier_loads: Arc::default(),
        }
    }
}

/// What connections and API handlers use. The partitions and the groups are in the layers below.
pub(crate) struct Shard {
    pub(crate) env: Rc<ShardEnv>,
    pub(crate) replicas: Rc<ShardReplicas>,
    pub(crate) coordinators: Rc<ShardCoordinators>,
    pub(crate) request_memory: Rc<RequestMemory>,
    /// For the requests of members that wait for the rest of their group.
    pub(crate) group_memory: Budget,
    pub(crate) session_memory: Budget,
    pub(crate) session_slots: Budget,
    pub(crate) quotas: ShardQuotas,
    pub(crate) request_times: RequestTimes,
    pub(crate) request_errors: RequestErrors,
    pub(crate) active_clients: Rc<ActiveClients>,
    pub(crate) password_hasher: PasswordHasher,
    pub(crate) log: Option<Arc<dyn NodeLog>>,
    pub(crate) audit_refusals: RefusalLimit,
    pub(crate) sessions: SaslSessions,
    pub(crate) load: ShardLoad,
    pub(crate) running_reports: Cell<usize>,
    pub(crate) earlier_loads: Arc<EarlierLoads>,
}

/// Long enough for connections to send the acknowledgements that the last flush released.
const FINAL_REPLY_DELAY: Duration = Duration::from_millis(10);

impl Shard {
    pub(crate) fn start(env: Rc<ShardEnv>, dirs: &DataDirs, shared: &SharedByShards) -> Rc<Self> {
        let memory = &env.node.memory;
        let replicas = ShardReplicas::start(&env, dirs);
        Rc::new(Self {
            coordinators: ShardCoordinators::new(&replicas),
            request_memory: RequestMemory::new(&env, Arc::clone(&shared.request_queue)),
            group_memory: memory.groups.for_thread(),
            session_memory: memory.sessions.for_thread(),
            session_slots: memory.session_slots.for_thread(),
            quotas: ShardQuotas::new(Rc::clone(&env), Arc::clone(&shared.accounts)),
            request_times: RequestTimes::new(),
            request_errors: RequestErrors::default(),
            active_clients: ActiveClients::new(Rc::clone(&env), Arc::clone(&shared.clients)),
            password_hasher: PasswordHasher::default(),
            log: shared.log.clone(),
            audit_refusals: RefusalLimit::default(),
            sessions: SaslSessions::default(),
            load: ShardLoad::new(Rc::clone(&env)),
            running_reports: Cell::new(0),
            earlier_loads: Arc::clone(&shared.earlier_loads),
            env,
            replicas,
        })
    }

    /// The states that other threads send mail to.
    pub(crate) fn recipients(self: &Rc<Self>) -> Recipients {
        let mut recipients = self.replicas.recipients();
        recipients.push(Box::new(Rc::clone(&self.coordinators)));
        recipients.push(Box::new(Rc::clone(&self.request_memory)));
        recipients.push(Box::new(Rc::clone(&self.active_clients)));
        recipients.push(Box::new(Rc::clone(self)));
        recipients
    }

    /// The regular check, which also updates the metrics.
    pub(crate) fn inspect(&self) {
        let metrics = self.env.metrics();
        self.coordinators.inspect();
        self.load.measure();
        self.active_clients.inspect();
        metrics.request_memory_bytes.set(self.request_memory.budget.used_here() as u64);
        metrics.cross_shard_messages.set(self.env.mail.messages_sent());
        self.log_dropped_lines(self.env.host.now());
    }

    /// Says how many lines the rate limits have kept out of the log, if that is due by `now`.
    fn log_dropped_lines(&self, now: Instant) {
        self.audit_refusals.summarize(now);
        if let Some(count) = self.env.log_rate_limit.take_dropped(now) {
            let shard = self.env.index;
            tracing::warn!(count, shard, "too many denials and failed connections to log each");
        }
    }

    /// Takes in new metadata. The future ends when the removed replicas are off the disk.
    pub(crate) fn apply(&self, update: &MetadataUpdate) -> impl Future<Output = ()> + use<> {
        let (earlier, image) = (self.env.replace_view(update.view.clone()), &update.view.image);
        self.quotas.follow(earlier.image.quotas(), image.quotas());
        self.sessions.follow(&earlier.image, image);
        let leaving = self.replicas.apply(update);
        self.coordinators.apply(&earlier.image, update);
        self.env.view_changed.raise();
        leaving
    }

    /// Flushes everything. Appends fail from here on.
    pub(crate) async fn close(self: Rc<Self>) {
        self.replicas.close().await;
        self.env.host.sleep(FINAL_REPLY_DELAY).await;
        self.log_dropped_lines(Instant::NEVER);
    }
}
