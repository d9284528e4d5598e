//! What the brokers said at one moment.

use std::time::{Duration, Instant};

use futures::future::join4;
use skidway_client::Admin;
use skidway_client::admin::Broker;
use skidway_report::clients::{ClientsQuery, ClientsReport};
use skidway_report::groups::{GroupsQuery, GroupsReport};
use skidway_report::node::{LoadQuery, LoadReport, TopicsQuery, TopicsReport};

use crate::broker_reports::{BrokerReports, ask};
use crate::failure::Result;

/// The rows that each broker is asked for in each list.
pub(super) const MAX_ROWS: usize = 500;

pub(super) struct Reading {
    pub(super) taken_at: Instant,
    pub(super) brokers: Vec<Broker>,
    pub(super) loads: BrokerReports<LoadReport>,
    pub(super) topics: BrokerReports<TopicsReport>,
    pub(super) clients: BrokerReports<ClientsReport>,
    pub(super) groups: BrokerReports<GroupsReport>,
}

impl Reading {
    /// Fails if no broker tells anything.
    pub(super) async fn first(admin: &Admin, patience: Duration) -> Result<Self> {
        let reading = Self::take(admin, admin.cluster().await?.brokers, patience).await;
        // A user who may not describe the cluster still sees some topics.
        if reading.topics.reports.is_empty() {
            reading.loads.require_any()?;
        }
        Ok(reading)
    }

    /// If nobody lists the brokers, those that were known are asked, and each shows what is wrong.
    pub(super) async fn next(&self, admin: &Admin, patience: Duration) -> Self {
        let brokers = match tokio::time::timeout(patience, admin.cluster()).await {
            Ok(Ok(cluster)) => cluster.brokers,
            _ => self.brokers.clone(),
        };
        Self::take(admin, brokers, patience).await
    }

    async fn take(admin: &Admin, brokers: Vec<Broker>, patience: Duration) -> Self {
        let (taken_at, limit) = (Instant::now(), MAX_ROWS);
        let (loads, topics, clients, groups) = join4(
            ask(admin, &brokers, &LoadQuery::default(), patience),
            ask(admin, &brokers, &TopicsQuery { limit, ..<_>::default() }, patience),
            ask(admin, &brokers, &ClientsQuery { limit, ..<_>::default() }, patience),
            ask(admin, &brokers, &GroupsQuery { limit, ..<_>::default() }, patience),
        )
        .await;
        Self { taken_at, brokers, loads, topics, clients, groups }
    }
}
