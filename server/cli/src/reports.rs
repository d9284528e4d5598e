//! Asking brokers for what Kafka's APIs do not tell.

use std::collections::BTreeMap;

use futures::future::join_all;
use skidway_client::{Admin, Result};
use skidway_report::{Query, wire};

/// Kafka's brokers answer with an error of the kind `Unsupported`.
pub(crate) trait Reports {
    /// The report of one broker. It is asked once.
    async fn report<Q: Query>(&self, broker: i32, query: &Q) -> Result<Q::Report>;

    /// The report of every broker that is not fenced, by node id.
    async fn reports<Q: Query>(&self, query: &Q) -> Result<BTreeMap<i32, Result<Q::Report>>>;
}

impl Reports for Admin {
    async fn report<Q: Query>(&self, broker: i32, query: &Q) -> Result<Q::Report> {
        self.__report(broker, wire::encode_query(query), wire::decode_report::<Q>).await
    }

    async fn reports<Q: Query>(&self, query: &Q) -> Result<BTreeMap<i32, Result<Q::Report>>> {
        let live = self.cluster().await?.brokers.into_iter().filter(|it| !it.is_fenced);
        let reports = live.map(async |it| (it.id, self.report(it.id, query).await));
        Ok(join_all(reports).await.into_iter().collect())
    }
}
