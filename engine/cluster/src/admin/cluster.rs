//! Changes to the cluster as a whole.

use skidway_records::NodeId;

use super::Refused;
use super::RefusedKind::{BrokerIdNotRegistered, InvalidUpdateVersion};
use crate::{Controller, Draft, FormatVersion, MetadataRecord, controller};

/// Forgets a broker that is gone for good. Its replicas are rebuilt elsewhere without further wait.
pub fn unregister_broker(
    controller: &Controller,
    draft: &mut Draft,
    node: NodeId,
) -> Result<(), Refused> {
    if draft.image().broker(node).is_none() {
        let message = format!("Broker ID {node} is not currently registered");
        return Err(BrokerIdNotRegistered.because(message));
    }
    controller::unregister(draft, &controller.policy, node);
    Ok(())
}

/// Raises the format version to one that every voter supports, if every broker does too. Fenced
/// brokers count, since they could not come back otherwise.
pub fn raise_format(draft: &mut Draft, version: FormatVersion) -> Result<(), Refused> {
    let image = draft.image();
    if let Some(broker) = (image.brokers()).find(|it| !it.profile.formats.contains(&version)) {
        let (node, version) = (broker.id, version.0);
        let message = format!("Broker {node} does not support format version {version}.");
        return Err(InvalidUpdateVersion.because(message));
    }
    if version > image.format() {
        draft.push(MetadataRecord::FormatSet(version));
    }
    Ok(())
}
