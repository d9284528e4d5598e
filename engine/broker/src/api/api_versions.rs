//! ApiVersions: what this broker speaks.

use std::ops::RangeInclusive;

use skidway_controller::api::FIXED_FEATURES;
use skidway_metadata::FormatVersion;
use skidway_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use skidway_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use skidway_protocol::{ApiKey, RequestHeader, ResponseError, produce, release, shards};

use super::handler::{Call, Response, Route};
use super::routes;
use crate::error::BadRequest;

const VERSIONS: RangeInclusive<i16> = 0..=4;

pub(super) const ROUTE: Route = Route {
    key: ApiKey::ApiVersions as i16,
    versions: VERSIONS,
    is_audited: false,
    answer: |call| Box::pin(async move { answer(&call) }),
};

fn answer(call: &Call) -> Result<Response, BadRequest> {
    let mut header = call.request.header();
    let mut response = ApiVersionsResponse::default();
    if !VERSIONS.contains(&call.version) {
        // Every client can read version 0, and will then ask again in a version that we have.
        header = RequestHeader { version: 0, ..header };
        response.error_code = ResponseError::UnsupportedVersion.code();
        response.api_keys = vec![entry(ROUTE.key, &VERSIONS)];
    } else if let request = call.request.decode()?
        && names_itself_properly(call.version, &request)
    {
        // Older librdkafka stops compressing unless Produce is listed from version 0.
        let produce = entry(ApiKey::Produce as i16, &(0..=*produce::VERSIONS.end()));
        let others = routes().map(|route| entry(route.key, &route.versions));
        response.api_keys = others.chain([produce]).collect();
        response.api_keys.sort_by_key(|entry| entry.api_key);
        if call.version >= 3 {
            let (name, version) = (&request.client_software_name, &request.client_software_version);
            call.client.stats.set_software(name, version);
            list_features(&mut response, call.shard.env.view().image.format());
        }
        if let Some(wanted_shard) = shards::asked_for(&request) {
            let shard = call.client.routing.assign_shard(&call.shard.env, wanted_shard);
            shard.write(&mut response);
        }
    } else {
        response.error_code = ResponseError::InvalidRequest.code();
    }
    if let Some(meter) = call.client.meter(&call.shard.quotas, &call.request) {
        meter.throttle(&mut response);
    }
    Response::encode(call, header, &response)
}

fn list_features(response: &mut ApiVersionsResponse, version: FormatVersion) {
    // Java heeds the features only under an epoch, and reads them again only if that rises.
    response.finalized_features_epoch = i64::from(version.0) - 1;
    let fixed = FIXED_FEATURES.map(|(name, level)| (name, [level; 3]));
    let own = [FormatVersion::OLDEST, version, FormatVersion::NEWEST].map(|it| it.0 as i16);
    for (name, [min, level, max]) in fixed.into_iter().chain([(release::FEATURE, own)]) {
        let supported = SupportedFeatureKey::default().with_name(name.into());
        response.supported_features.push(supported.with_min_version(min).with_max_version(max));
        let finalized = FinalizedFeatureKey::default().with_name(name.into());
        let finalized = finalized.with_min_version_level(level);
        response.finalized_features.push(finalized.with_max_version_level(level));
    }
}

fn entry(key: i16, versions: &RangeInclusive<i16>) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(key)
        .with_min_version(*versions.start())
        .with_max_version(*versions.end())
}

fn names_itself_properly(version: i16, request: &ApiVersionsRequest) -> bool {
    let is_proper = |text: &str| {
        let alphanumeric = |c: char| c.is_ascii_alphanumeric();
        text.starts_with(alphanumeric)
            && text.ends_with(alphanumeric)
            && text.chars().all(|c| alphanumeric(c) || "-.".contains(c))
    };
    version < 3
        || is_proper(&request.client_software_name) && is_proper(&request.client_software_version)
}
