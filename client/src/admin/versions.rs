//! The version of a Skidway cluster, and the releases of its nodes.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use skidway_protocol::messages::UpdateFeaturesRequest;
use skidway_protocol::messages::update_features_request::FeatureUpdateKey;
use skidway_protocol::{ResponseError, release};

use super::cluster::{describe_quorum, metadata_log};
use super::{Admin, check};
use crate::network::{Route, api_versions_request};
use crate::types::text;
use crate::{Error, Result};

/// The state of a Skidway cluster's upgrade.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Versions {
    /// The version of the metadata and of what nodes send each other.
    pub current: i16,
    /// The newest version that the broker which answered supports.
    pub newest: i16,
    /// The release of each node, by node id. It may be unknown for a node that is down.
    pub releases: BTreeMap<i32, Option<String>>,
}

/// What one broker lists for [`release::FEATURE`].
struct Feature {
    broker: i32,
    current: i16,
    newest: i16,
}

impl Admin {
    /// The cluster's version and its nodes' releases. Returns `None` for Kafka, and if every broker
    /// runs Skidway 0.1.0. It fails while there is no active controller.
    pub async fn versions(&self) -> Result<Option<Versions>> {
        let attempt = || async {
            let Some(Feature { broker, current, newest }) = self.find_feature().await? else {
                return Ok(None);
            };
            let response = self.client.call(Route::general(broker), 0..=2, |_| describe_quorum());
            let log = metadata_log(response.await?)?;
            let nodes = log.current_voters.iter().chain(&log.observers);
            let releases = nodes.map(|it| (it.replica_id.0, release::read(it).map(String::from)));
            Ok(Some(Versions { current, newest, releases: releases.collect() }))
        };
        self.with_retries(attempt).await
    }

    /// Raises a Skidway cluster's version. This cannot be undone. The error names the nodes that
    /// are down or run a release without that version.
    pub async fn upgrade(&self, version: i16) -> Result<()> {
        let attempt = || async {
            let Some(Feature { broker, .. }) = self.find_feature().await? else {
                let code = ResponseError::UnsupportedVersion.code();
                return Err(Error::broker(code, Some("no broker runs Skidway 0.2.0 or later")));
            };
            let update = FeatureUpdateKey::default()
                .with_feature(text(release::FEATURE))
                .with_max_version_level(version);
            let request = UpdateFeaturesRequest::default()
                .with_timeout_ms(self.broker_timeout_ms())
                .with_feature_updates(vec![update]);
            let response = self.client.call(Route::general(broker), 2..=2, |_| request).await?;
            check(response.error_code, &response.error_message)
        };
        self.with_retries(attempt).await
    }

    /// Asks every live broker, since during an upgrade only some have the feature.
    async fn find_feature(&self) -> Result<Option<Feature>> {
        let brokers = self.cluster().await?.brokers;
        let live = brokers.iter().filter(|broker| !broker.is_fenced);
        let mut answers = FuturesUnordered::from_iter(live.map(|it| self.feature_of(it.id)));
        let mut outcome = None;
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(Some(feature)) => return Ok(Some(feature)),
                Ok(None) => outcome = Some(Ok(None)),
                Err(error) => outcome = outcome.or(Some(Err(error))),
            }
        }
        outcome.unwrap_or(Ok(None))
    }

    async fn feature_of(&self, broker: i32) -> Result<Option<Feature>> {
        let reply =
            self.client.call(Route::general(broker), 3..=3, |_| api_versions_request()).await?;
        Error::check(reply.error_code, None)?;
        let current = reply.finalized_features.iter().find(|it| &*it.name == release::FEATURE);
        let supported = reply.supported_features.iter().find(|it| &*it.name == release::FEATURE);
        Ok(current.zip(supported).map(|(current, supported)| Feature {
            broker,
            current: current.max_version_level,
            newest: supported.max_version,
        }))
    }
}
