//! UpdateFeatures, by which an operator raises the cluster's version.

use std::ops::RangeInclusive;

use skidway_controller::{Controller, admin};
use skidway_metadata::{Draft, FIRST_RELEASE, FormatVersion};
use skidway_protocol::ResponseError::InvalidUpdateVersion;
use skidway_protocol::messages::update_features_request::FeatureUpdateKey;
use skidway_protocol::messages::update_features_response::UpdatableFeatureResult;
use skidway_protocol::messages::{
    UpdateFeaturesRequest as Request, UpdateFeaturesResponse as Response,
};
use skidway_protocol::release;

use super::describe_quorum;
use super::failure::Failure;
use super::forward::{Change, forward};
use crate::api::api_versions::FIXED_FEATURES;
use crate::api::{Api, Call};
use crate::shard::Shard;

pub(super) struct UpdateFeatures;

impl Api for UpdateFeatures {
    type Request = Request;

    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(call: &Call, request: Request) -> Response {
        if let Err(failure) = check_controller(&call.shard).await {
            return Self::fail(&request, &failure);
        }
        let mut response = forward::<Self>(call, &request, Some(request.timeout_ms)).await;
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

impl Change for UpdateFeatures {
    fn items(request: &Request) -> usize {
        request.feature_updates.len()
    }

    fn is_trial(request: &Request) -> bool {
        request.validate_only
    }

    /// As in Kafka 4, the updates succeed or fail together.
    fn decide(controller: &mut Controller, draft: &mut Draft, request: &Request) -> Response {
        let mut changed = draft.clone();
        let mut updates = request.feature_updates.iter();
        match updates.try_for_each(|it| update(controller, &mut changed, it)) {
            Ok(()) => {
                *draft = changed;
                Response::default().with_error_message(None)
            }
            Err(failure) => Self::fail(request, &failure),
        }
    }

    fn fail(_: &Request, failure: &Failure) -> Response {
        Response::default()
            .with_error_code(failure.code)
            .with_error_message(failure.message.clone())
    }
}

fn update(
    controller: &Controller,
    draft: &mut Draft,
    update: &FeatureUpdateKey,
) -> Result<(), Failure> {
    let (name, level) = (update.feature.as_str(), update.max_version_level);
    if name == release::FEATURE {
        let version = FormatVersion(level.try_into().unwrap_or(0));
        return Ok(admin::raise_format(controller, draft, version)?);
    }
    let message = match FIXED_FEATURES.iter().find(|it| it.0 == name) {
        Some(&(_, fixed)) if fixed == level => return Ok(()),
        Some((_, fixed)) => format!("The feature {name} is always at level {fixed}."),
        None => format!("Skidway has no feature {name:?}."),
    };
    Err(Failure::new(InvalidUpdateVersion, message))
}

/// An active controller of the first release can't read the request, so this node refuses for it.
async fn check_controller(shard: &Shard) -> Result<(), Failure> {
    if shard.view().image.format() >= FormatVersion::V2 {
        return Ok(());
    }
    let status = describe_quorum::status(shard).await?;
    let old = (status.members.iter()).filter(|it| it.release.as_deref() == Some(FIRST_RELEASE));
    let old = Vec::from_iter(old.map(|it| it.member.node));
    if !old.contains(&status.leader) {
        return Ok(());
    }
    let old = (old.iter()).map(|node| format!("node {node} runs release {FIRST_RELEASE}"));
    let old = Vec::from_iter(old).join("; ");
    let message = format!("The cluster can't go to version 2 yet: {old}.");
    Err(Failure::new(InvalidUpdateVersion, message))
}
