//! Where a teller's requests go, and what it makes of their errors.

use std::collections::BTreeMap;

use skidway_protocol::ResponseError::*;
use skidway_protocol::StrBytes;
use skidway_records::{NodeId, PartitionId};

use crate::workload::Actor;
use crate::{Check, Client, ClientError, Coordinator, Violation};

/// Why a teller cannot go on with its transaction.
pub(super) enum Setback {
    /// It was fenced, or its transaction has timed out. It must start over.
    Lost,
    Broken(Violation),
}

impl From<Violation> for Setback {
    fn from(violation: Violation) -> Self {
        Self::Broken(violation)
    }
}

/// Whom a request is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Desk {
    Coordinator(Coordinator),
    Leader(PartitionId),
}

pub(super) struct Counter {
    pub(super) actor: Actor,
    /// The transactional id.
    pub(super) id: StrBytes,
    /// A request got no reply, so it may yet arrive.
    pub(super) has_strays: bool,
    coordinators: BTreeMap<Coordinator, NodeId>,
}

impl Counter {
    pub(super) fn new(actor: Actor) -> Self {
        let mut counter = Self {
            actor,
            id: StrBytes::default(),
            has_strays: false,
            coordinators: BTreeMap::new(),
        };
        counter.take_new_id();
        counter
    }

    pub(super) fn take_new_id(&mut self) {
        let tellers = &mut self.actor.stage.history.borrow_mut().bank.tellers;
        self.id = format!("teller{}", tellers.len()).into();
        tellers.push(self.id.clone());
        self.coordinators.clear();
    }

    /// The node that it last knew to be at `desk`.
    pub(super) fn known(&self, desk: Desk) -> Option<NodeId> {
        match desk {
            Desk::Coordinator(kind) => self.coordinators.get(&kind).copied(),
            Desk::Leader(partition) => self.actor.leader(partition).map(|(node, _)| node),
        }
    }

    async fn find(&mut self, desk: Desk) -> Result<NodeId, ClientError> {
        match (self.known(desk), desk) {
            (Some(node), _) => Ok(node),
            (None, Desk::Leader(_)) => Ok(self.actor.any_broker()),
            (None, Desk::Coordinator(kind)) => {
                let via = self.actor.any_broker();
                let node = self.actor.client.coordinator(via, kind, &self.id).await?;
                self.coordinators.insert(kind, node);
                Ok(node)
            }
        }
    }

    /// Tries `attempt` for as long as a stock client would find its errors worth another try.
    pub(super) async fn persist<T>(
        &mut self,
        desk: Desk,
        mut attempt: impl AsyncFnMut(&Client, NodeId) -> Result<T, ClientError>,
    ) -> Result<T, Setback> {
        loop {
            let result = match self.find(desk).await {
                Ok(node) => attempt(&self.actor.client, node).await,
                Err(error) => Err(error),
            };
            match result {
                Ok(value) => return Ok(value),
                Err(error) => self.weigh(desk, &error)?,
            }
            if let Desk::Coordinator(kind) = desk {
                self.coordinators.remove(&kind);
            }
            self.actor.back_off().await?;
        }
    }

    /// Passes an error that is worth another try.
    fn weigh(&mut self, desk: Desk, error: &ClientError) -> Result<(), Setback> {
        tracing::debug!("{} at {desk:?}: {error}", self.id.as_str());
        let Some(code) = error.code() else {
            self.has_strays = true;
            return Ok(());
        };
        let is_passing = match desk {
            Desk::Coordinator(_) => matches!(
                code,
                NotCoordinator
                    | CoordinatorNotAvailable
                    | CoordinatorLoadInProgress
                    | UnstableOffsetCommit
                    | OperationNotAttempted
            ),
            Desk::Leader(_) => matches!(
                code,
                NotLeaderOrFollower
                    | NotEnoughReplicas
                    | NotEnoughReplicasAfterAppend
                    | RequestTimedOut
                    | KafkaStorageError
            ),
        };
        let broken = |check: Check| {
            Err(check
                .fails(format!("{:?} got {error} at {desk:?}", self.id))
                .into())
        };
        match code {
            _ if is_passing => Ok(()),
            ConcurrentTransactions | UnknownTopicOrPartition => Ok(()),
            ProducerFenced
            | InvalidProducerEpoch
            | InvalidProducerIdMapping
            | InvalidTxnState
            | TransactionAbortable => Err(Setback::Lost),
            OutOfOrderSequenceNumber => broken(Check::Idempotence),
            _ => broken(Check::KnownErrors),
        }
    }
}
