//! UpdateFeatures, by which an operator raises the cluster's version.

use std::ops::RangeInclusive;

use skidway_controller::api::{AdminRequest, Failure};
use skidway_metadata::{FIRST_RELEASE, FormatVersion};
use skidway_protocol::ResponseError::InvalidUpdateVersion;
use skidway_protocol::messages::update_features_request::FeatureUpdateKey;
use skidway_protocol::messages::update_features_response::UpdatableFeatureResult;
use skidway_protocol::messages::{
    UpdateFeaturesRequest as Request, UpdateFeaturesResponse as Response,
};
use skidway_security::acl::Operation::Alter;

use super::access::require_cluster;
use super::describe_quorum;
use super::forward::forward;
use crate::api::access::{Authorization, Authorizer};
use crate::api::audit::{self, Audit};
use crate::api::handler::{Api, Call};
use crate::shard::Shard;

impl Api for Request {
    const VERSIONS: RangeInclusive<i16> = Self::SERVED_VERSIONS;
    const AUDIT: Audit<Self> = Some(audit::begin);

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        require_cluster(access, Alter, |failure| self.fail(&failure))
    }

    async fn handle(call: &Call, request: Self) -> Response {
        if let Err(failure) = check_controller(&call.shard).await {
            return request.fail(&failure);
        }
        let mut response = forward(call, &request, Some(request.timeout_ms)).await;
        if response.error_code == 0 && call.version < 2 {
            let result = |update: &FeatureUpdateKey| {
                // Kafka gives even a success a text here.
                let result =
                    UpdatableFeatureResult::default().with_error_message(Some("NONE".into()));
                result.with_feature(update.feature.clone())
            };
            response.results = request.feature_updates.iter().map(result).collect();
        }
        response
    }
}

/// An active controller of the first release can't read the request, so this node refuses for it.
async fn check_controller(shard: &Shard) -> Result<(), Failure> {
    if shard.env.view().image.format() >= FormatVersion::V2 {
        return Ok(());
    }
    let status = describe_quorum::status(shard).await?;
    let old = status.members.iter().filter(|it| it.release.as_deref() == Some(FIRST_RELEASE));
    let old = Vec::from_iter(old.map(|it| it.member.node));
    if !old.contains(&status.leader) {
        return Ok(());
    }
    let old = old.iter().map(|node| format!("node {node} runs release {FIRST_RELEASE}"));
    let old = Vec::from_iter(old).join("; ");
    let message = format!("The cluster can't go to version 2 yet: {old}.");
    Err(Failure::new(InvalidUpdateVersion, message))
}
