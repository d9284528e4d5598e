//! How shards reach the active controller: through their own node's lifecycle thread.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::lock::Mutex;
use skidway_controller::{ControllerError, ControllerHandle};
use skidway_host::{Host, Instant, Signal};
use skidway_metadata::{Reply, Request, Sender};
use skidway_records::{NodeId, ProducerId};
use skidway_settings::Settings;

const PRODUCER_IDS_TIMEOUT: Duration = Duration::from_secs(5);

/// Lives on the lifecycle thread, and takes the shards' requests to the active controller.
pub struct ControllerClient {
    host: Host,
    node_id: NodeId,
    has_shards: bool,
    /// Set once the metadata log is open.
    pub control: OnceCell<Rc<ControllerHandle>>,
    /// The index of the metadata that every shard shows to clients.
    pub published: Cell<u64>,
    /// Raise it when that changes.
    pub changed: Signal,
    producer_ids: Mutex<Range<i64>>,
    /// When the last request was sent whose reply the shards have caught up with.
    caught_up_at: Mutex<Instant>,
}

impl ControllerClient {
    /// For the node with these `settings`.
    pub fn new(host: Host, settings: &Settings) -> Rc<Self> {
        Rc::new(Self {
            host,
            node_id: settings.node_id,
            has_shards: settings.roles.broker,
            control: OnceCell::new(),
            published: Cell::new(0),
            changed: Signal::default(),
            producer_ids: Mutex::default(),
            caught_up_at: Mutex::default(),
        })
    }

    /// This node's part in the quorum.
    pub fn control(&self) -> &Rc<ControllerHandle> {
        self.control.get().expect("shards have nothing to ask until they have metadata")
    }

    /// Has the active controller decide an admin request, and waits until our shards show it.
    pub async fn forward(
        self: Rc<Self>,
        frame: Bytes,
        deadline: Instant,
    ) -> Result<Bytes, ControllerError> {
        let (reply, index) = self.control().forward(frame, deadline).await?;
        self.host.before(deadline, self.shards_have(index)).await;
        Ok(reply)
    }

    /// A producer id that nobody has had, unless we have none left and no controller answers.
    pub async fn producer_id(self: Rc<Self>) -> Option<ProducerId> {
        let deadline = self.host.now() + PRODUCER_IDS_TIMEOUT;
        let mut ids = self.producer_ids.lock().await;
        if ids.is_empty() {
            let request = Request::AllocateProducerIds(Sender {
                node: self.node_id,
                epoch: self.control().broker_epoch()?,
            });
            if let Ok((Reply::ProducerIds(block), _)) = self.control().ask(&request, deadline).await
            {
                *ids = block.start.0..block.end.0;
            }
        }
        ids.next().map(ProducerId)
    }

    /// Whether the shards came to have all that was committed before this call, in time.
    /// Callers that wait together share one request to the controller.
    pub async fn catch_up_with_controller(self: Rc<Self>, deadline: Instant) -> bool {
        let called_at = self.host.now();
        let catch_up = async {
            let mut caught_up_at = self.caught_up_at.lock().await;
            if *caught_up_at <= called_at {
                let sender = Sender { node: self.node_id, epoch: self.control().broker_epoch()? };
                // It changes nothing, but is answered only by a controller that is sure of its term.
                let (request, asked_at) = (Request::ChangeIsr(sender, Vec::new()), self.host.now());
                let (_, index) = self.control().ask(&request, deadline).await.ok()?;
                self.shards_have(index).await;
                *caught_up_at = asked_at;
            }
            Some(())
        };
        self.host.before(deadline, catch_up).await == Some(Some(()))
    }

    /// Completes once every shard shows the metadata at `index`.
    pub async fn shards_have(&self, index: u64) {
        let have = || !self.has_shards || self.published.get() >= index;
        self.changed.until(have).await;
    }

    /// Has the node look again at which data directories have failed.
    pub fn on_disk_failure(&self) {
        if let Some(control) = self.control.get() {
            control.changed().raise();
        }
    }
}
