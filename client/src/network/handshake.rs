//! The requests on a new connection that must succeed before it is used.

use std::ops::RangeInclusive;

use skidway_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use skidway_protocol::{ResponseError, StrBytes, shards};

use super::{Connection, TrafficClass};
use crate::client::Client;
use crate::sync::lock;
use crate::time::Instant;
use crate::{Error, Result};

/// The first ApiVersions with tagged fields and features. Kafka has had it since 2.4.
const VERSION: i16 = 3;

/// The APIs and features that a broker supports.
pub(super) struct Capabilities {
    apis: Vec<(i16, RangeInclusive<i16>)>,
    features: Vec<(String, i16)>,
    /// Whether it was asked about shards, and is a Skidway broker.
    pub(super) has_shards: bool,
}

impl Capabilities {
    fn new(response: &ApiVersionsResponse) -> Self {
        let apis = response.api_keys.iter();
        let features = response.finalized_features.iter();
        Self {
            apis: apis.map(|api| (api.api_key, api.min_version..=api.max_version)).collect(),
            features: features.map(|it| (it.name.to_string(), it.max_version_level)).collect(),
            has_shards: shards::ConnectionShard::read(response).is_some(),
        }
    }

    pub(super) fn version(&self, api: i16, ours: &RangeInclusive<i16>) -> Option<i16> {
        let (_, its) = self.apis.iter().find(|(key, _)| *key == api)?;
        let newest = *ours.end().min(its.end());
        (ours.contains(&newest) && its.contains(&newest)).then_some(newest)
    }

    pub(super) fn feature(&self, name: &str) -> i16 {
        let found = self.features.iter().find(|(feature, _)| feature == name);
        found.map_or(0, |(_, level)| *level)
    }
}

/// Connects at `start`, marks `connection` as open or closes it, and keeps it logged in.
pub(super) async fn establish(client: Client, connection: Connection, start: Instant) {
    client.sleep_until(start).await;
    lock(&client.0.pool).dial(connection.clone());
    let negotiated = request_api_versions(&client, &connection).await;
    #[cfg(feature = "sasl")]
    let negotiated = async {
        let capabilities = negotiated?;
        super::session::begin(&client, &connection).await?;
        Ok(capabilities)
    }
    .await;
    match negotiated {
        Ok(capabilities) => connection.open(capabilities),
        Err(cause) => connection.close(cause),
    }
    lock(&client.0.pool).on_handshake_end(&client, &connection);
    #[cfg(feature = "sasl")]
    super::session::reauthenticate(&client, &connection).await;
}

/// An ApiVersions request that names this client's software.
pub(crate) fn api_versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(StrBytes::from_static_str(env!("CARGO_PKG_NAME")))
        .with_client_software_version(StrBytes::from_static_str(env!("CARGO_PKG_VERSION")))
}

async fn request_api_versions(client: &Client, connection: &Connection) -> Result<Capabilities> {
    let mut request = api_versions_request();
    match connection.route().class {
        TrafficClass::General if client.settings().shard_aware => {
            shards::ask_for(&mut request, None)
        }
        TrafficClass::Data(shard @ Some(_)) => shards::ask_for(&mut request, shard),
        _ => {}
    }
    let reply = connection.send_within(VERSION, &request, client.settings().connect_timeout);
    // UNSUPPORTED_VERSION is sent in version 0, whose layout matches only up to the error code.
    let frame = reply.frame.await?;
    let too_old = ResponseError::UnsupportedVersion.code();
    if frame.get(4..6) == Some(&too_old.to_be_bytes()) {
        let reason = format!("{connection} is older than Kafka 2.4");
        return Err(Error::broker(too_old, Some(&reason)));
    }
    let decoded = skidway_protocol::decode_response::<ApiVersionsResponse>(frame, VERSION);
    let (_, response) = decoded.map_err(|cause| connection.malformed(cause))?;
    Error::check(response.error_code, None).map_err(|error| error.context(connection))?;
    Ok(Capabilities::new(&response))
}
