//! Asking brokers for what Kafka's APIs do not tell.

use skidway_client::{Admin, Result};
use skidway_report::{Query, wire};

/// Kafka's brokers answer with an error of the kind `Unsupported`.
pub(crate) trait Reports {
    /// The report of one broker. It is asked once.
    async fn report<Q: Query>(&self, broker: i32, query: &Q) -> Result<Q::Report>;
}

impl Reports for Admin {
    async fn report<Q: Query>(&self, broker: i32, query: &Q) -> Result<Q::Report> {
        self.__report(broker, wire::encode_query(query), wire::decode_report::<Q>).await
    }
}
