//! Routes a transfer client's requests, and decides which errors to retry.

use std::collections::BTreeMap;

use skidway_protocol::ResponseError::*;
use skidway_protocol::StrBytes;
use skidway_records::{NodeId, PartitionId};

use crate::workload::Actor;
use crate::{Check, Client, ClientError, Coordinator, Violation};

/// Why a client cannot continue its transaction.
pub(super) enum Interruption {
    /// It was fenced, or its transaction has timed out. It must start over.
    Fenced,
    Violated(Violation),
}

impl From<Violation> for Interruption {
    fn from(violation: Violation) -> Self {
        Self::Violated(violation)
    }
}

/// The broker that a request is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Destination {
    Coordinator(Coordinator),
    Leader(PartitionId),
}

pub(super) struct Router {
    pub(super) actor: Actor,
    /// The transactional id.
    pub(super) id: StrBytes,
    /// A request got no reply, so it may yet arrive.
    pub(super) has_unanswered: bool,
    coordinators: BTreeMap<Coordinator, NodeId>,
}

impl Router {
    pub(super) fn new(actor: Actor) -> Self {
        let mut router = Self {
            actor,
            id: StrBytes::default(),
            has_unanswered: false,
            coordinators: BTreeMap::new(),
        };
        router.take_new_id();
        router
    }

    pub(super) fn take_new_id(&mut self) {
        let ids = &mut self.actor.env.history.borrow_mut().bank.ids;
        self.id = format!("teller{}", ids.len()).into();
        ids.push(self.id.clone());
        self.coordinators.clear();
    }

    /// The node that it last knew as `to`.
    pub(super) fn known(&self, to: Destination) -> Option<NodeId> {
        match to {
            Destination::Coordinator(kind) => self.coordinators.get(&kind).copied(),
            Destination::Leader(partition) => self.actor.leader(partition).map(|(node, _)| node),
        }
    }

    async fn find(&mut self, to: Destination) -> Result<NodeId, ClientError> {
        match (self.known(to), to) {
            (Some(node), _) => Ok(node),
            (None, Destination::Leader(_)) => Ok(self.actor.any_broker()),
            (None, Destination::Coordinator(kind)) => {
                let via = self.actor.any_broker();
                let node = self.actor.client.coordinator(via, kind, &self.id).await?;
                self.coordinators.insert(kind, node);
                Ok(node)
            }
        }
    }

    /// Retries `attempt` for as long as a stock client would retry its errors.
    pub(super) async fn retry<T>(
        &mut self,
        to: Destination,
        mut attempt: impl AsyncFnMut(&Client, NodeId) -> Result<T, ClientError>,
    ) -> Result<T, Interruption> {
        loop {
            let result = match self.find(to).await {
                Ok(node) => attempt(&self.actor.client, node).await,
                Err(error) => Err(error),
            };
            match result {
                Ok(value) => return Ok(value),
                Err(error) => self.classify(to, &error)?,
            }
            if let Destination::Coordinator(kind) = to {
                self.coordinators.remove(&kind);
            }
            self.actor.back_off().await?;
        }
    }

    /// Returns `Ok` if the error should be retried.
    fn classify(&mut self, to: Destination, error: &ClientError) -> Result<(), Interruption> {
        tracing::debug!("{} at {to:?}: {error}", self.id.as_str());
        let Some(code) = error.code() else {
            self.has_unanswered = true;
            return Ok(());
        };
        let is_retriable = match to {
            Destination::Coordinator(_) => matches!(
                code,
                NotCoordinator
                    | CoordinatorNotAvailable
                    | CoordinatorLoadInProgress
                    | UnstableOffsetCommit
                    | OperationNotAttempted
            ),
            Destination::Leader(_) => matches!(
                code,
                NotLeaderOrFollower
                    | NotEnoughReplicas
                    | NotEnoughReplicasAfterAppend
                    | RequestTimedOut
                    | KafkaStorageError
            ),
        };
        let broken =
            |check: Check| Err(check.fails(format!("{:?} got {error} at {to:?}", self.id)).into());
        match code {
            _ if is_retriable => Ok(()),
            ConcurrentTransactions | UnknownTopicOrPartition => Ok(()),
            ProducerFenced
            | InvalidProducerEpoch
            | InvalidProducerIdMapping
            | InvalidTxnState
            | TransactionAbortable => Err(Interruption::Fenced),
            OutOfOrderSequenceNumber => broken(Check::Idempotence),
            _ => broken(Check::KnownErrors),
        }
    }
}
