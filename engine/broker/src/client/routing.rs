//! What a client has asked of shard-aware routing.

use std::cell::Cell;

use bytes::BytesMut;
use skidway_protocol::RequestHeader;
use skidway_protocol::shards::{self, ConnectionShard};
use skidway_shard::ShardEnv;

/// What a client has asked of shard-aware routing. A stock client asks nothing.
#[derive(Default)]
pub(crate) struct Routing {
    aware: Cell<bool>,
    destination: Cell<Option<usize>>,
}

impl Routing {
    pub(crate) fn new(aware: bool) -> Self {
        Self { aware: Cell::new(aware), destination: Cell::new(None) }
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
