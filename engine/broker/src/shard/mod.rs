//! A shard: one thread that alone owns some partitions, some connections and its share of memory.

mod alter_partition;
mod append_queue;
mod contact;
mod first_batches;
mod log_rate_limit;
mod stores;
mod topics;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{Either, join_all};
use skidway_controller::ControllerHandle;
use skidway_host::{Budget, Host, Instant, Signal};
use skidway_metadata::{BrokerEpoch, Image, Sender};
use skidway_protocol::ResponseError;
use skidway_records::{Codecs, NodeId, Offset, PartitionId, Timestamp};
use skidway_settings::Settings;
use skidway_storage::DataDirs;

use self::append_queue::AppendQueue;
use self::contact::ClusterContact;
use self::log_rate_limit::LogRateLimit;
use self::stores::Stores;
use crate::api::{PasswordHasher, WaitingReads};
use crate::calls::Lines;
use crate::connection::{ReplyMemory, RequestMemory, SaslSessions};
use crate::groups::Groups;
use crate::mail::{Address, Addressee, ShardMail};
use crate::metrics::ShardMetrics;
use crate::node::{NodeState, ShardStatus};
use crate::partition::Partition;
use crate::quota::QuotaVersion;
use crate::replication::{ReplicationReceivers, ReplicationSenders};
use crate::supervisor::{BrokerLifecycle, MetadataUpdate};
use crate::survey::Meters;
use crate::transactions::Transactions;

pub(crate) use self::alter_partition::AlterPartitionQueue;
pub(crate) use self::contact::{ContactStatus, DoubtedLeaderships};
pub(crate) use self::first_batches::FirstBatches;
pub(crate) use self::topics::{LocalTopic, ReplicaLocation, TopicTable};

/// Long enough for connections to send the acknowledgements that the last flush released.
const FINAL_REPLY_DELAY: Duration = Duration::from_millis(10);

/// The parts of a shard. Each keeps its own state; this only holds them together.
pub(crate) struct Shard {
    pub(crate) index: usize,
    pub(crate) host: Host,
    pub(crate) mail: Rc<ShardMail>,
    pub(crate) node: Arc<NodeState>,
    /// As the node started. [`Shard::view`] has them under the dynamic configs.
    pub(crate) settings: Settings,
    pub(crate) stores: Stores,
    pub(crate) topics: TopicTable,
    /// Appends pass through it, so that they wait while the disk is behind.
    pub(crate) append_queue: AppendQueue,
    pub(crate) codecs: RefCell<Codecs>,
    pub(crate) first_batches: FirstBatches,
    pub(crate) request_memory: Rc<RequestMemory>,
    pub(crate) reply_memory: ReplyMemory,
    pub(crate) session_memory: Budget,
    pub(crate) session_slots: Budget,
    pub(crate) quotas: QuotaVersion,
    pub(crate) meters: Meters,
    pub(crate) waiting_reads: WaitingReads,
    pub(crate) password_hasher: PasswordHasher,
    pub(crate) sessions: SaslSessions,
    pub(crate) log_rate_limit: LogRateLimit,
    pub(crate) senders: ReplicationSenders,
    pub(crate) receivers: ReplicationReceivers,
    pub(crate) lines: Lines,
    pub(crate) contact: ClusterContact,
    pub(crate) alter_partition: AlterPartitionQueue,
    pub(crate) groups: Groups,
    pub(crate) transactions: Transactions,
    view: RefCell<Rc<MetadataView>>,
    published: RefCell<Image>,
    /// Raised whenever the view or the published image changes.
    pub(crate) view_changed: Signal,
    stopped: Cell<bool>,
}

/// The metadata that a shard acts on.
#[derive(Clone, Default)]
pub(crate) struct MetadataView {
    pub(crate) image: Image,
    /// The entry of the metadata log that `image` ends with.
    pub(crate) index: u64,
    /// With the dynamic configs applied.
    pub(crate) settings: Arc<Settings>,
    /// Our registration, which `image` holds. Until there is one the view is empty.
    pub(crate) broker_epoch: BrokerEpoch,
    pub(crate) identity: Option<skidway_peer::Identity>,
}

/// How much of a replica there is, for DescribeLogDirs.
pub(crate) struct ReplicaSize {
    pub(crate) partition: PartitionId,
    /// The index of its store.
    pub(crate) directory: usize,
    pub(crate) bytes: u64,
    pub(crate) end: Offset,
    pub(crate) high_watermark: Offset,
}

/// The life of a shard's thread.
pub(crate) async fn run(
    host: Host,
    mail: Rc<ShardMail>,
    index: usize,
    node: Arc<NodeState>,
    settings: Settings,
) {
    let Some((dirs, messages)) = mail.started().await else {
        return;
    };
    let shard = Shard::new(host.clone(), mail, index, node, settings, &dirs);
    host.spawn(ShardMail::deliver(Rc::clone(&shard), messages));
    host.spawn(AppendQueue::run(Rc::clone(&shard)));
    host.spawn(ReplicationReceivers::carry_reports(Rc::clone(&shard)));
    AlterPartitionQueue::start(&shard);
    Stores::report_failures(&shard);
    shard.view_changed.until(|| shard.stopped.get()).await;
}

impl Addressee for Shard {
    fn mail(&self) -> &Rc<ShardMail> {
        &self.mail
    }
}

impl Shard {
    fn new(
        host: Host,
        mail: Rc<ShardMail>,
        index: usize,
        node: Arc<NodeState>,
        settings: Settings,
        dirs: &DataDirs,
    ) -> Rc<Self> {
        let resources = node.resources;
        let sixteenth = resources.memory / resources.shards / 16;
        // Half of the descriptors are left for connections.
        let open_files = resources.open_files / 2 / resources.shards;
        let for_logs = (10 * sixteenth, open_files);
        Rc::new(Self {
            index,
            stores: Stores::start(&host, dirs, index, &settings, for_logs),
            topics: TopicTable::default(),
            append_queue: AppendQueue::default(),
            codecs: RefCell::default(),
            first_batches: FirstBatches::default(),
            request_memory: RequestMemory::new(2 * sixteenth),
            reply_memory: node.reply_memory[index].clone(),
            session_memory: Budget::new(sixteenth),
            session_slots: Budget::new(settings.fetch_session_slots.div_ceil(resources.shards)),
            quotas: QuotaVersion::default(),
            meters: Meters::default(),
            waiting_reads: WaitingReads::default(),
            password_hasher: PasswordHasher::default(),
            sessions: SaslSessions::default(),
            log_rate_limit: LogRateLimit::default(),
            senders: ReplicationSenders::default(),
            receivers: ReplicationReceivers::default(),
            lines: Lines::default(),
            contact: ClusterContact::default(),
            alter_partition: AlterPartitionQueue::default(),
            groups: Groups::new(settings.group_memory / resources.shards),
            transactions: Transactions::new(settings.transaction_memory / resources.shards),
            view: RefCell::default(),
            published: RefCell::default(),
            view_changed: Signal::default(),
            stopped: Cell::new(false),
            host,
            mail,
            node,
            settings,
        })
    }

    pub(crate) fn node_id(&self) -> NodeId {
        self.settings.node_id
    }

    pub(crate) fn status(&self) -> &ShardStatus {
        &self.node.shards[self.index]
    }

    pub(crate) fn metrics(&self) -> &ShardMetrics {
        &self.status().metrics
    }

    pub(crate) fn wall_clock(&self) -> Timestamp {
        Timestamp(self.host.clock.unix_millis())
    }

    pub(crate) fn inflated_bytes(&self) -> u64 {
        self.codecs.borrow().inflated_bytes()
    }

    /// The newest metadata that this shard has applied.
    pub(crate) fn view(&self) -> Rc<MetadataView> {
        Rc::clone(&self.view.borrow())
    }

    /// The metadata to tell clients. Every shard has applied it, so acting on it works at once.
    pub(crate) fn image(&self) -> Image {
        self.published.borrow().clone()
    }

    /// This run of the broker, as the controller knows it.
    pub(crate) fn sender(&self) -> Sender {
        Sender {
            node: self.node_id(),
            epoch: self.view.borrow().broker_epoch,
        }
    }

    /// Takes in new metadata. The future ends when the replicas that moved away are off the disk.
    pub(crate) fn apply(
        self: &Rc<Self>,
        update: &MetadataUpdate,
    ) -> impl Future<Output = ()> + use<> {
        let earlier = self.view.replace(Rc::new(update.view.clone()));
        // First, so that the replicas which they held are closed without being deleted.
        for &directory in &update.failed {
            (self.stores.get(directory)).fail("another shard has met an error");
        }
        self.stores.follow(&update.view.settings);
        (self.quotas).follow(earlier.image.quotas(), update.view.image.quotas());
        self.sessions.follow(&earlier.image, &update.view.image);
        let fencing_changed = self.review_fencing();
        let leaving = self.topics.apply(self, update);
        if fencing_changed {
            self.review_suspensions();
        }
        self.groups.apply(self, &earlier.image, update);
        self.transactions.review(self);
        self.view_changed.raise();
        leaving
    }

    pub(crate) fn publish(&self, image: Image) {
        self.published.replace(image);
        self.view_changed.raise();
    }

    /// Flushes everything. Appends fail from here on.
    pub(crate) async fn close(self: Rc<Self>) {
        self.stores.close().await;
        self.host.sleep(FINAL_REPLY_DELAY).await;
    }

    /// Ends the thread.
    pub(crate) fn stop(&self) {
        self.stopped.set(true);
        self.view_changed.raise();
    }

    /// Runs `job` on the shard at `index`, which may be this one.
    pub(crate) fn on<F, J>(
        self: &Rc<Self>,
        index: usize,
        job: J,
    ) -> impl Future<Output = F::Output> + use<F, J>
    where
        J: FnOnce(Rc<Self>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        match index == self.index {
            true => Either::Left(job(Rc::clone(self))),
            false => Either::Right(self.mail.call(Address::new(index), job)),
        }
    }

    /// Runs `job` on the controller's thread.
    pub(crate) fn on_supervisor<F, J>(&self, job: J) -> impl Future<Output = F::Output> + use<F, J>
    where
        J: FnOnce(Rc<BrokerLifecycle>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        let supervisor = Address::new(self.node.resources.shards);
        self.mail.call(supervisor, job)
    }

    /// Runs `job` with this node's link to the controller quorum.
    pub(crate) async fn on_controller<F>(
        &self,
        job: impl FnOnce(Rc<ControllerHandle>) -> F + Send + 'static,
    ) -> F::Output
    where
        F: Future<Output: Send> + 'static,
    {
        let job = |supervisor: Rc<BrokerLifecycle>| job(Rc::clone(supervisor.control()));
        self.on_supervisor(job).await
    }

    /// Has the active controller decide an admin request, and waits until we show the outcome.
    pub(crate) async fn forward(
        &self,
        frame: Bytes,
        deadline: Instant,
    ) -> Result<Bytes, skidway_controller::ControllerError> {
        let job = move |supervisor: Rc<BrokerLifecycle>| supervisor.forward(frame, deadline);
        self.on_supervisor(job).await
    }

    /// Puts each question to its partition, with one letter a shard, and keeps their order.
    pub(crate) async fn ask_partitions<Q, R, F>(
        self: &Rc<Self>,
        questions: Vec<Result<(PartitionId, Q), ResponseError>>,
        answer: fn(Rc<Self>, Rc<Partition>, Q) -> F,
    ) -> Vec<Result<R, ResponseError>>
    where
        Q: Send + 'static,
        R: Send + 'static,
        F: Future<Output = Result<R, ResponseError>> + 'static,
    {
        let mut answers = Vec::with_capacity(questions.len());
        let mut by_shard: Vec<Vec<_>> = self.node.shards.iter().map(|_| Vec::new()).collect();
        for (place, question) in questions.into_iter().enumerate() {
            match question.and_then(|(id, q)| Ok((self.topics.owner(id)?, id, q))) {
                Ok((owner, id, question)) => by_shard[owner].push((place, id, question)),
                Err(error) => answers.push((place, Err(error))),
            }
        }
        let asked = by_shard.into_iter().enumerate();
        let calls = asked.filter(|(_, q)| !q.is_empty()).map(|(owner, asked)| {
            self.on(owner, move |shard| async move {
                let mut answers = Vec::with_capacity(asked.len());
                for (place, id, question) in asked {
                    let answered = match shard.topics.here(id) {
                        Ok(partition) if partition.is_suspended() => {
                            Err(ResponseError::NotLeaderOrFollower)
                        }
                        Ok(partition) => {
                            let answer = answer(Rc::clone(&shard), Rc::clone(&partition), question);
                            partition.unless_suspended(answer).await.flatten()
                        }
                        Err(error) => Err(error),
                    };
                    answers.push((place, answered));
                }
                answers
            })
        });
        answers.extend(join_all(calls).await.into_iter().flatten());
        answers.sort_by_key(|&(place, _)| place);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    /// Every replica on this node.
    pub(crate) async fn replica_sizes(self: &Rc<Self>) -> Vec<ReplicaSize> {
        let measure = |shard: Rc<Self>| async move {
            let size = |partition: Rc<Partition>| ReplicaSize {
                partition: partition.id,
                directory: partition.directory,
                bytes: partition.log.size(),
                end: partition.log.end(),
                high_watermark: partition.log.high_watermark(),
            };
            Vec::from_iter(shard.topics.local().into_iter().map(size))
        };
        let calls = (0..self.node.shards.len()).map(|index| self.on(index, measure));
        join_all(calls).await.into_iter().flatten().collect()
    }
}
