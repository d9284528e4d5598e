//! UpdateFeatures, with updates that change nothing.

use anyhow::Result;
use skidway_protocol::messages::UpdateFeaturesRequest;
use skidway_protocol::messages::update_features_request::FeatureUpdateKey;

use super::setup::text;
use crate::session::Session;

pub(super) fn run(s: &mut Session) -> Result<()> {
    for (step, name, level) in [
        ("the level in force", "group.version", 1),
        ("an unknown level", "group.version", 99),
        ("a lower level", "transaction.version", 1),
        ("an unknown feature", "no.such.feature", 1),
    ] {
        let update =
            FeatureUpdateKey::default().with_feature(text(name)).with_max_version_level(level);
        s.ask(step, &UpdateFeaturesRequest::default().with_feature_updates(vec![update]))?;
    }
    Ok(())
}
