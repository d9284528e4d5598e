//! The replicas on one shard.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::join_all;
use skidway_protocol::ResponseError;
use skidway_records::{Offset, PartitionId, TopicId};
use skidway_shard::{ContactStatus, PerShard, Recipients, ShardEnv};
use skidway_storage::DataDirs;

use crate::alter_partition::tell_controller;
use crate::append_queue::AppendQueue;
use crate::first_batches::FirstBatches;
use crate::inspection_queue::InspectionQueue;
use crate::lazy_timers::LazyTimers;
use crate::moves::balancing::Balancing;
use crate::moves::{ReplicaMoves, move_replica};
use crate::partition::{Partition, PartitionServices};
use crate::read::shard_read::WaitingReads;
use crate::replication::reports::ReportRouter;
use crate::replication::sender::ReplicationSenders;
use crate::rules::LoadThresholds;
use crate::stores::Stores;
use crate::topics::TopicTable;
use crate::traffic::{Traffic, TrafficByTopic};
use crate::update::MetadataUpdate;

/// A shard's replicas, and the stores that hold their logs.
pub struct ShardReplicas {
    /// The shard.
    pub env: Rc<ShardEnv>,
    /// One for each data directory.
    pub stores: Rc<Stores>,
    /// Where each partition is.
    pub topics: TopicTable,
    /// Appends pass through it, so that they wait while the disk is behind.
    pub append_queue: Rc<AppendQueue>,
    /// The new producers whose first batch was refused.
    pub first_batches: FirstBatches,
    /// The replicas that are moving between the node's shards.
    pub moves: ReplicaMoves,
    /// For the deadlines of appends from other shards.
    pub timers: LazyTimers,
    pub(crate) balancing: Balancing,
    pub(crate) waiting_reads: WaitingReads,
    pub(crate) services: Rc<PartitionServices>,
}

/// How much of a replica there is, for DescribeLogDirs.
pub struct ReplicaSize {
    /// The partition.
    pub partition: PartitionId,
    /// The index of its store.
    pub directory: usize,
    /// The size of its log.
    pub bytes: u64,
    /// Whether its topic is the brokers' own.
    pub is_internal: bool,
    /// Its first record.
    pub start: Offset,
    /// One past its last record.
    pub end: Offset,
    /// The end of what consumers may read.
    pub high_watermark: Offset,
}

/// The leaderships that a fenced or cut-off node must not claim, though its metadata has them.
pub enum DoubtedLeaderships {
    /// It is fenced.
    Everything,
    /// Some replicas are suspended, and these are the leaders among them.
    Leaderships(BTreeSet<PartitionId>),
}

impl DoubtedLeaderships {
    /// Whether the node must not claim to lead `partition`.
    pub fn covers(&self, partition: PartitionId) -> bool {
        match self {
            Self::Everything => true,
            Self::Leaderships(partitions) => partitions.contains(&partition),
        }
    }
}

impl PerShard for ShardReplicas {
    fn env(&self) -> &ShardEnv {
        &self.env
    }
}

impl ShardReplicas {
    /// Starts the stores. It has no replica until metadata is [applied](Self::apply).
    pub fn start(env: &Rc<ShardEnv>, dirs: &DataDirs) -> Rc<Self> {
        let stores = Rc::new(Stores::start(env, dirs));
        let append_queue = AppendQueue::new(Rc::clone(env), Rc::clone(&stores));
        let (resources, memory) = (env.node.resources, env.node.memory.replication.for_thread());
        let chunk_bytes =
            (resources.store_config)(resources.memory, resources.open_files).chunk_bytes;
        let services = Rc::new(PartitionServices {
            env: Rc::clone(env),
            alter_partition: Rc::default(),
            senders: ReplicationSenders::new(Rc::clone(env), memory.clone()),
            reports: ReportRouter::new(Rc::clone(env)),
            traffic: TrafficByTopic::default(),
            inspections: InspectionQueue::default(),
            replication_memory: memory,
        });
        env.host.spawn(Rc::clone(&append_queue).run());
        env.host.spawn(Rc::clone(&services.reports).run());
        env.host.spawn(tell_controller(Rc::clone(env), Rc::clone(&services.alter_partition)));
        stores.report_failures(env);
        Rc::new(Self {
            env: Rc::clone(env),
            topics: TopicTable::new(Rc::clone(env)),
            moves: ReplicaMoves::default(),
            timers: LazyTimers::default(),
            balancing: Balancing::new(LoadThresholds::for_chunks_of(chunk_bytes)),
            first_batches: FirstBatches::default(),
            waiting_reads: WaitingReads::default(),
            stores,
            append_queue,
            services,
        })
    }

    /// The states that its counterparts on other shards send mail to.
    pub fn recipients(self: &Rc<Self>) -> Recipients {
        vec![Box::new(Rc::clone(self)), Box::new(Rc::clone(&self.services.reports))]
    }

    /// Acts on the shard's new view. The future ends when the removed replicas are deleted.
    pub fn apply(self: &Rc<Self>, update: &MetadataUpdate) -> impl Future<Output = ()> + use<> {
        // First, so that the replicas which they held are closed without being deleted.
        for &directory in &update.failed {
            self.stores.get(directory).fail("another shard has met an error");
        }
        self.stores.follow(&update.view.settings);
        let fencing_changed = self.review_fencing();
        let deletions =
            join_all(self.topics.apply(self, update).into_iter().map(Partition::delete));
        // One that is between two shards is deleted before its move ends.
        let moving = update.removed.iter().filter(|&&id| self.moves.is_moving(id));
        let moves = join_all(moving.map(|&id| self.moves.ended(id)));
        if fencing_changed {
            self.review_suspensions();
        }
        async move {
            deletions.await;
            moves.await;
        }
    }

    /// Flushes everything, once no replica is between two shards. Appends fail from here on.
    pub async fn close(&self) {
        self.moves.close().await;
        self.stores.close().await;
    }

    /// Moves the node's replica of a partition to the shard `to`, if it has one that can move.
    pub async fn move_replica(self: Rc<Self>, id: PartitionId, to: usize) {
        if let Ok(owner) = self.topics.owner(id) {
            _ = self.on(owner, move |shard| move_replica(shard, id, to)).await;
        }
    }

    /// Acts on a change in the node's contact with the cluster.
    pub fn set_contact(&self, status: ContactStatus) {
        let before = self.env.contact.replace(status);
        if self.review_fencing() || before.may_be_cut_off != self.env.contact.may_be_cut_off() {
            self.review_suspensions();
        }
    }

    fn review_fencing(&self) -> bool {
        self.env.contact.review(self.env.node_id(), &self.env.view())
    }

    fn review_suspensions(&self) {
        self.topics.local().iter().for_each(|it| it.review_suspension());
        if self.env.contact.is_fenced() {
            self.append_queue.on_fenced();
        }
    }

    /// What went into and out of each topic on this shard.
    pub fn traffic(&self) -> Vec<(TopicId, Traffic)> {
        self.services.traffic.all()
    }

    /// What to leave out when telling clients who leads, if the node has cause to doubt that.
    pub async fn doubted_leaderships(self: &Rc<Self>) -> Option<DoubtedLeaderships> {
        if self.env.contact.is_fenced() {
            return Some(DoubtedLeaderships::Everything);
        } else if !self.env.contact.may_be_cut_off() {
            return None;
        }
        let list = |shard: Rc<Self>| async move {
            let suspended = shard.topics.local().into_iter();
            let suspended = suspended.filter(|partition| partition.is_suspended());
            Vec::from_iter(suspended.map(|it| (it.id, it.leadership().is_ok())))
        };
        let suspended = Box::pin(self.on_all(list)).await.concat();
        let led = suspended.iter().filter(|&&(_, leads)| leads);
        (!suspended.is_empty())
            .then(|| DoubtedLeaderships::Leaderships(led.map(|&(id, _)| id).collect()))
    }

    /// Runs each request on its partition, with one message for each shard, and keeps their order.
    /// A request that a move of its replica interrupts is run again.
    pub async fn on_partitions<Q, R, F>(
        self: &Rc<Self>,
        requests: Vec<Result<(PartitionId, Q), ResponseError>>,
        answer: fn(Rc<Partition>, Q) -> F,
    ) -> Vec<Result<R, ResponseError>>
    where
        Q: Clone + Send + 'static,
        R: Send + 'static,
        F: Future<Output = Result<R, ResponseError>> + 'static,
    {
        let (mut answers, mut unanswered) = (Vec::with_capacity(requests.len()), Vec::new());
        for (place, request) in requests.into_iter().enumerate() {
            match request {
                Ok((id, request)) => unanswered.push((place, id, request)),
                Err(error) => answers.push((place, Err(error))),
            }
        }
        while !unanswered.is_empty() {
            let mut by_shard = BTreeMap::<usize, Vec<_>>::new();
            for (place, id, request) in unanswered.drain(..) {
                match self.topics.owner(id) {
                    Ok(owner) => by_shard.entry(owner).or_default().push((place, id, request)),
                    Err(error) => answers.push((place, Err(error))),
                }
            }
            let calls = by_shard.into_iter().map(|(owner, asked)| {
                self.on(owner, move |shard| async move {
                    let (mut answers, mut moved) = (Vec::with_capacity(asked.len()), Vec::new());
                    for (place, id, request) in asked {
                        match shard.answer_here(id, |it| answer(it, request.clone())).await {
                            Some(answered) => answers.push((place, answered)),
                            None => moved.push((place, id, request)),
                        }
                    }
                    (answers, moved)
                })
            });
            for (answered, moved) in join_all(calls).await {
                answers.extend(answered);
                unanswered.extend(moved);
            }
            join_all(unanswered.iter().map(|&(_, id, _)| self.moves.ended(id))).await;
        }
        answers.sort_by_key(|&(place, _)| place);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    /// None if the replica is moving, or has moved to another shard.
    async fn answer_here<R, F: Future<Output = Result<R, ResponseError>>>(
        &self,
        id: PartitionId,
        answer: impl FnOnce(Rc<Partition>) -> F,
    ) -> Option<Result<R, ResponseError>> {
        let (answered, has_left) = match self.topics.here(id) {
            Ok(partition) if partition.is_suspended() => {
                (Err(ResponseError::NotLeaderOrFollower), false)
            }
            Ok(partition) => {
                let answered = partition.unless_suspended(answer(Rc::clone(&partition))).await;
                (answered.flatten(), partition.has_moved())
            }
            Err(error) => (Err(error), self.topics.owner(id).is_ok_and(|it| it != self.env.index)),
        };
        let is_refused = matches!(answered, Err(ResponseError::NotLeaderOrFollower));
        (!is_refused || !has_left && !self.moves.is_moving(id)).then_some(answered)
    }

    /// Every replica on this node.
    pub async fn replica_sizes(self: &Rc<Self>) -> Vec<ReplicaSize> {
        let measure = |shard: Rc<Self>| async move {
            let size = |partition: Rc<Partition>| ReplicaSize {
                partition: partition.id,
                directory: partition.directory,
                bytes: partition.log.size(),
                is_internal: partition.internal,
                start: partition.log.start(),
                end: partition.log.end(),
                high_watermark: partition.log.high_watermark(),
            };
            Vec::from_iter(shard.topics.local().into_iter().map(size))
        };
        self.on_all(measure).await.into_iter().flatten().collect()
    }
}
