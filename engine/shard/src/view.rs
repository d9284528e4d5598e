//! The metadata as one shard has it.

use std::sync::Arc;

use skidway_metadata::{BrokerEpoch, Image};
use skidway_settings::Settings;

/// The metadata that a shard acts on.
#[derive(Clone, Default)]
pub struct MetadataView {
    /// The metadata.
    pub image: Image,
    /// The entry of the metadata log that `image` ends with.
    pub index: u64,
    /// With the dynamic configs applied.
    pub settings: Arc<Settings>,
    /// Our registration, which `image` holds. Until there is one the view is empty.
    pub broker_epoch: BrokerEpoch,
    /// How this node introduces itself to other brokers.
    pub identity: Option<skidway_peer::Identity>,
}
