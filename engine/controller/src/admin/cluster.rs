//! Changes to the cluster as a whole.

use skidway_metadata::MetadataDraft;
use skidway_records::NodeId;

use super::AdminError;
use super::AdminErrorKind::BrokerIdNotRegistered;
use crate::{Controller, rules};

/// Forgets a broker that is gone for good. Its replicas are rebuilt elsewhere without further wait.
pub fn unregister_broker(
    controller: &Controller,
    draft: &mut MetadataDraft,
    node: NodeId,
) -> Result<(), AdminError> {
    if draft.image().broker(node).is_none() {
        let message = format!("Broker ID {node} is not currently registered");
        return Err(BrokerIdNotRegistered.because(message));
    }
    rules::unregister(draft, &controller.policy, node);
    Ok(())
}
