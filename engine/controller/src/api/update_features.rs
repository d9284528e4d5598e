//! UpdateFeatures, by which an operator raises the cluster's version.

use std::ops::RangeInclusive;

use skidway_metadata::FormatVersion;
use skidway_protocol::ResponseError::InvalidUpdateVersion;
use skidway_protocol::messages::update_features_request::FeatureUpdateKey;
use skidway_protocol::messages::{UpdateFeaturesRequest, UpdateFeaturesResponse};
use skidway_protocol::release;

use super::failure::Failure;
use super::request::AdminRequest;
use crate::admin::{self, AdminContext};

/// Clients choose the newer protocols of groups (KIP-848) and transactions (KIP-890) by these. They
/// have one level each, which cannot be changed, and the older protocols are served beside them.
pub const FIXED_FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];

impl AdminRequest for UpdateFeaturesRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=2;

    fn items(&self) -> usize {
        self.feature_updates.len()
    }

    fn is_trial(&self) -> bool {
        self.validate_only
    }

    /// As in Kafka 4, the updates succeed or fail together.
    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        let before = cx.draft.clone();
        if let Err(failure) = self.feature_updates.iter().try_for_each(|it| update(cx, it)) {
            *cx.draft = before;
            return self.fail(&failure);
        }
        UpdateFeaturesResponse::default().with_error_message(None)
    }

    fn fail(&self, failure: &Failure) -> Self::Response {
        UpdateFeaturesResponse::default()
            .with_error_code(failure.code)
            .with_error_message(failure.message.clone())
    }
}

fn update(cx: &mut AdminContext, update: &FeatureUpdateKey) -> Result<(), Failure> {
    let (name, level) = (update.feature.as_str(), update.max_version_level);
    if name == release::FEATURE {
        let version = FormatVersion(level.try_into().unwrap_or(0));
        return Ok(admin::raise_format(cx, version)?);
    }
    let message = match FIXED_FEATURES.iter().find(|it| it.0 == name) {
        Some(&(_, fixed)) if fixed == level => return Ok(()),
        Some((_, fixed)) => format!("The feature {name} is always at level {fixed}."),
        None => format!("Skidway has no feature {name:?}."),
    };
    Err(Failure::new(InvalidUpdateVersion, message))
}
