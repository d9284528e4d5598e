//! Which shard should serve a connection: the one that its client asks for, or that has its traffic.

use std::cell::{Cell, RefCell};

use bytes::BytesMut;
use skidway_host::Instant;
use skidway_protocol::RequestHeader;
use skidway_protocol::shards::{self, ConnectionShard};
use skidway_shard::ShardEnv;

use super::affinity::Affinity;

/// What a client has asked of shard-aware routing, and where its traffic goes.
#[derive(Clone)]
pub(crate) struct Routing {
    aware: Cell<bool>,
    destination: Cell<Option<usize>>,
    affinity: RefCell<Affinity>,
}

impl Routing {
    /// For a new connection, which is given to `first_shard`.
    pub(crate) fn new(first_shard: usize, now: Instant) -> Self {
        let affinity = RefCell::new(Affinity::new(first_shard, now));
        Self { aware: Cell::new(false), destination: Cell::new(None), affinity }
    }

    /// What the connection takes along to its destination.
    pub(crate) fn moved(&self, now: Instant) -> Self {
        self.affinity.borrow_mut().on_moved(now);
        Self { destination: Cell::new(None), ..self.clone() }
    }

    /// Counts a batch that was written to, or read from, the shard `owner`.
    #[inline]
    pub(crate) fn note_traffic(&self, owner: usize) {
        self.affinity.borrow_mut().note(owner);
    }

    /// A refused batch keeps a stock client's connection here for a while. This shard's
    /// [`FirstBatches`](skidway_replica::FirstBatches) must see the batches that were sent behind it.
    pub(crate) fn note_refusal(&self, now: Instant) {
        if !self.is_aware() {
            self.affinity.borrow_mut().hold(now);
            self.destination.set(None);
        }
    }

    #[inline]
    pub(crate) fn is_review_due(&self) -> bool {
        self.affinity.borrow().is_due()
    }

    /// Sets the destination to what `choose` makes of the shard with most of the traffic, if there
    /// is one, and of the connection's first shard. A shard-aware client chooses for itself.
    pub(crate) fn review(
        &self,
        now: Instant,
        choose: impl FnOnce(Option<usize>, usize) -> Option<usize>,
    ) {
        let mut affinity = self.affinity.borrow_mut();
        if let Some(busiest) = affinity.judge(now)
            && !self.is_aware()
            && self.destination().is_none()
        {
            self.destination.set(choose(busiest, affinity.first_shard));
        }
    }

    pub(crate) fn is_aware(&self) -> bool {
        self.aware.get()
    }

    /// The other shard that the connection is to go to.
    pub(crate) fn destination(&self) -> Option<usize> {
        self.destination.get()
    }

    /// Grants a `wanted_shard` for any shard that there is.
    pub(crate) fn assign_shard(
        &self,
        here: &ShardEnv,
        wanted_shard: Option<u16>,
    ) -> ConnectionShard {
        let shards = here.node.resources.shards;
        let granted = wanted_shard.map(usize::from).filter(|&wanted_shard| wanted_shard < shards);
        self.aware.set(true);
        self.destination.set(granted.filter(|&it| it != here.index));
        ConnectionShard { shard: granted.unwrap_or(here.index) as u16, shards: shards as u16 }
    }

    /// Has the reply at `start` tell a client that cares that its request crossed shards.
    pub(crate) fn mark_misplaced(&self, out: &mut BytesMut, start: usize, request: RequestHeader) {
        if self.is_aware() {
            shards::mark_misplaced(out, start, request);
        }
    }
}
