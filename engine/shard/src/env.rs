//! What every part of a shard uses.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{Either, join_all};
use skidway_controller::ControllerHandle;
use skidway_host::{Host, Instant, Signal};
use skidway_metadata::{Image, Sender};
use skidway_records::{NodeId, PartitionId, ThreadCodecs, Timestamp};
use skidway_settings::Settings;

use crate::contact::ClusterContact;
use crate::controller_client::ControllerClient;
use crate::log_rate_limit::LogRateLimit;
use crate::mail::ShardMail;
use crate::metrics::ShardMetrics;
use crate::node::{NodeState, ShardStatus};
use crate::reply_memory::ReplyMemory;
use crate::view::MetadataView;

/// A shard's host, mail, metrics and metadata. It holds no partition, group or connection.
pub struct ShardEnv {
    /// The shard's number, which is also that of its thread.
    pub index: usize,
    /// Its disk, network and clock.
    pub host: Host,
    /// Its way to the node's other threads.
    pub mail: Rc<ShardMail>,
    /// What it shares with them.
    pub node: Arc<NodeState>,
    /// As the node started. [`ShardEnv::view`] has them under the dynamic configs.
    pub settings: Settings,
    /// The compression codecs' buffers, which its stores use too.
    pub codecs: Rc<ThreadCodecs>,
    /// Its budget for replies.
    pub reply_memory: ReplyMemory,
    /// For log lines that any client can cause.
    pub log_rate_limit: LogRateLimit,
    /// Whether the node is fenced or cut off.
    pub contact: ClusterContact,
    /// Raised whenever the view or the published image changes.
    pub view_changed: Signal,
    view: RefCell<Rc<MetadataView>>,
    published: RefCell<Image>,
}

impl ShardEnv {
    /// For the shard at `index`, before it has any metadata.
    pub fn new(
        index: usize,
        host: Host,
        mail: Rc<ShardMail>,
        node: Arc<NodeState>,
        settings: Settings,
    ) -> Rc<Self> {
        Rc::new(Self {
            reply_memory: ReplyMemory::new(&node.memory),
            codecs: Rc::new(ThreadCodecs::new(&node.memory.inflation)),
            log_rate_limit: LogRateLimit::default(),
            contact: ClusterContact::default(),
            view_changed: Signal::default(),
            view: RefCell::default(),
            published: RefCell::default(),
            index,
            host,
            mail,
            node,
            settings,
        })
    }

    /// Replaces the view, and gives the one before. Raise `view_changed` once all have acted on it.
    pub fn replace_view(&self, view: MetadataView) -> Rc<MetadataView> {
        self.view.replace(Rc::new(view))
    }

    /// This node's id.
    pub fn node_id(&self) -> NodeId {
        self.settings.node_id
    }

    /// What this shard tells the other threads.
    pub fn status(&self) -> &ShardStatus {
        &self.node.shards[self.index]
    }

    /// This shard's metrics.
    pub fn metrics(&self) -> &ShardMetrics {
        &self.status().metrics
    }

    /// The time of day.
    pub fn wall_clock(&self) -> Timestamp {
        Timestamp(self.host.clock.unix_millis())
    }

    /// How many bytes the shard has decompressed so far.
    pub fn inflated_bytes(&self) -> u64 {
        self.codecs.inflated_bytes()
    }

    /// Call this at a fixed interval. It frees what the codecs have not needed lately.
    pub fn inspect_codecs(&self) {
        self.node.memory.inspect_codecs(self.index, &mut self.codecs.borrow_mut());
    }

    /// The newest metadata that this shard has applied.
    pub fn view(&self) -> Rc<MetadataView> {
        Rc::clone(&self.view.borrow())
    }

    /// The metadata to tell clients. Every shard has applied it, so acting on it works at once.
    pub fn image(&self) -> Image {
        self.published.borrow().clone()
    }

    /// A partition as operators know it: `topic-index`.
    pub fn partition_name(&self, id: PartitionId) -> String {
        let view = self.view.borrow();
        let topic = view.image.topic(id.topic).map_or("(deleted topic)", |it| &it.name);
        format!("{topic}-{}", id.index)
    }

    /// This run of the broker, as the controller knows it.
    pub fn sender(&self) -> Sender {
        Sender { node: self.node_id(), epoch: self.view.borrow().broker_epoch }
    }

    /// Sets what [`ShardEnv::image`] gives.
    pub fn publish(&self, image: Image) {
        self.published.replace(image);
        self.view_changed.raise();
    }

    /// Runs `job` on the lifecycle thread.
    pub fn on_lifecycle_thread<F, J>(&self, job: J) -> impl Future<Output = F::Output> + use<F, J>
    where
        J: FnOnce(Rc<ControllerClient>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        self.mail.call(self.node.lifecycle_thread(), job)
    }

    /// Runs `job` with this node's handle on the controller quorum.
    pub async fn on_controller<F>(
        &self,
        job: impl FnOnce(Rc<ControllerHandle>) -> F + Send + 'static,
    ) -> F::Output
    where
        F: Future<Output: Send> + 'static,
    {
        let job = |client: Rc<ControllerClient>| job(Rc::clone(client.control()));
        self.on_lifecycle_thread(job).await
    }

    /// Has the active controller decide an admin request, and waits until we show the outcome.
    pub async fn forward(
        &self,
        frame: Bytes,
        deadline: Instant,
    ) -> Result<Bytes, skidway_controller::ControllerError> {
        let job = move |client: Rc<ControllerClient>| client.forward(frame, deadline);
        self.on_lifecycle_thread(job).await
    }
}

/// A state that every shard has one of, and that is among its [`Recipients`](crate::Recipients).
pub trait PerShard: Sized + 'static {
    /// The shard that this one is on.
    fn env(&self) -> &ShardEnv;

    /// Runs `job` with the state of the shard at `index`, which may be this one.
    fn on<F, J>(
        self: &Rc<Self>,
        index: usize,
        job: J,
    ) -> impl Future<Output = F::Output> + use<Self, F, J>
    where
        J: FnOnce(Rc<Self>) -> F + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        if index == self.env().index {
            Either::Left(job(Rc::clone(self)))
        } else {
            Either::Right(self.env().mail.call(index, job))
        }
    }

    /// Runs `job` on every shard, and gives the results in the shards' order.
    fn on_all<F, J>(self: &Rc<Self>, job: J) -> impl Future<Output = Vec<F::Output>>
    where
        J: FnOnce(Rc<Self>) -> F + Clone + Send + 'static,
        F: Future<Output: Send> + 'static,
    {
        join_all((0..self.env().node.shards.len()).map(move |index| self.on(index, job.clone())))
    }
}
