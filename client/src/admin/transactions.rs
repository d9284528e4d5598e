//! Transactions, as their coordinators know them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, InitProducerIdRequest,
    InitProducerIdResponse, ListTransactionsRequest,
};

use super::{Admin, only};
use crate::cluster::CoordinatorKey;
use crate::network::Route;
use crate::types::text;
use crate::{Error, ErrorKind, Result, TopicPartition};

/// A transactional id, as [`Admin::transactions`] lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionListing {
    /// The transactional id.
    pub id: String,
    /// The state of its latest transaction, such as `Ongoing` or `CompleteCommit`.
    pub state: String,
    /// The producer id that it has now.
    pub producer_id: i64,
    /// The broker that coordinates it.
    pub coordinator: i32,
}

/// A transactional id and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transaction {
    /// The transactional id.
    pub id: String,
    /// Such as `Ongoing` or `CompleteCommit`.
    pub state: String,
    /// The producer id that it has now.
    pub producer_id: i64,
    /// That producer's epoch.
    pub producer_epoch: i16,
    /// The broker that coordinates it.
    pub coordinator: i32,
    /// How long a transaction may stay open before the coordinator aborts it.
    pub timeout: Duration,
    /// When the transaction began, in milliseconds since 1970.
    pub started: Option<i64>,
    /// The partitions that the coordinator has yet to end it in, in order. Topics that the caller
    /// may not describe are left out.
    pub partitions: Vec<TopicPartition>,
}

fn about(id: &str, error: Error) -> Error {
    error.context(format_args!("transactional id {id:?}"))
}

impl Admin {
    /// Every transactional id that the caller may describe, in order. It fails unless every live
    /// broker answers.
    pub async fn transactions(&self) -> Result<Vec<TransactionListing>> {
        let attempt = || async {
            let brokers = Vec::from_iter(self.client.refreshed().await?.brokers.keys().copied());
            try_join_all(brokers.into_iter().map(|id| self.transactions_at(id))).await
        };
        let listed = self.with_retries(attempt).await?.into_iter().flatten();
        // Two brokers may list one whose coordinator is changing.
        Ok(BTreeMap::from_iter(listed.map(|it| (it.id.clone(), it))).into_values().collect())
    }

    async fn transactions_at(&self, coordinator: i32) -> Result<Vec<TransactionListing>> {
        let (route, request) = (Route::general(coordinator), ListTransactionsRequest::default());
        let response = self.client.call(route, 0..=1, |_| request).await?;
        Error::check(response.error_code, None)?;
        let listed = response.transaction_states.iter().map(|it| TransactionListing {
            id: it.transactional_id.as_str().into(),
            state: it.transaction_state.to_string(),
            producer_id: it.producer_id.0,
            coordinator,
        });
        Ok(listed.collect())
    }

    /// One transactional id, or [`ErrorKind::NotFound`].
    pub async fn transaction(&self, id: &str) -> Result<Transaction> {
        let key = CoordinatorKey::Transaction(id.into());
        let attempt = || async {
            let coordinator = self.client.coordinator(&key).await?;
            let request = DescribeTransactionsRequest::default()
                .with_transactional_ids(vec![text(id).into()]);
            let code = |it: &DescribeTransactionsResponse| {
                it.transaction_states.first().map_or(0, |it| it.error_code)
            };
            let called =
                self.client.call_coordinator(&key, Duration::ZERO, 0..=0, |_| request, code);
            let it = only(called.await?.transaction_states)?;
            Error::check(it.error_code, None).map_err(|error| {
                let is_missing = error.is(ResponseError::TransactionalIdNotFound);
                if is_missing { error.with_kind(ErrorKind::NotFound) } else { error }
            })?;
            let mut partitions = Vec::from_iter(it.topics.iter().flat_map(|topic| {
                let name = topic.topic.as_str();
                topic.partitions.iter().map(move |&index| TopicPartition::new(name, index))
            }));
            partitions.sort();
            Ok(Transaction {
                id: id.into(),
                state: it.transaction_state.to_string(),
                producer_id: it.producer_id.0,
                producer_epoch: it.producer_epoch,
                coordinator,
                timeout: Duration::from_millis(it.transaction_timeout_ms.try_into().unwrap_or(0)),
                started: Some(it.transaction_start_time_ms).filter(|&it| it >= 0),
                partitions,
            })
        };
        self.with_retries(attempt).await.map_err(|error| about(id, error))
    }

    /// Fences the producer that has this transactional id, and aborts its open transaction. A
    /// transaction whose commit is already decided still commits.
    pub async fn fence_producer(&self, id: &str) -> Result<()> {
        // Without this, a misspelt id would be created.
        let timeout = self.transaction(id).await?.timeout;
        let key = CoordinatorKey::Transaction(id.into());
        let attempt = || async {
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(text(id).into()))
                .with_transaction_timeout_ms(crate::time::millis(timeout))
                .with_producer_id((-1).into())
                .with_producer_epoch(-1);
            let code = |it: &InitProducerIdResponse| it.error_code;
            let called =
                self.client.call_coordinator(&key, Duration::ZERO, 0..=5, |_| request, code);
            Error::check(called.await?.error_code, None)
        };
        self.with_retries(attempt).await.map_err(|error| about(id, error))
    }
}
