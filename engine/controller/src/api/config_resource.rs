//! What the three config APIs have in common: how they name a resource, and how two alter one.

use std::collections::BTreeSet;

use crate::{Controller, admin};
use skidway_metadata::{ConfigResource, Configs, Image, MetadataDraft};
use skidway_protocol::StrBytes;
use skidway_records::NodeId;

use super::failure::Failure;
use super::fields::repeated;

/// The resource type of a topic.
pub const TOPIC: i8 = 2;
const BROKER: i8 = 4;

/// A resource's type and name.
pub type Named<'a> = (i8, &'a str);

/// The resource that a request names.
pub fn resolve(image: &Image, (kind, name): Named) -> Result<ConfigResource, Failure> {
    match (kind, name) {
        (TOPIC, "") => Err(Failure::invalid("Default topic resources are not allowed.")),
        (TOPIC, _) => {
            let topic = image.topic_named(name).ok_or_else(|| Failure::unknown_topic(name))?;
            Ok(ConfigResource::Topic(topic.id))
        }
        (BROKER, "") => Ok(ConfigResource::AllBrokers),
        (BROKER, _) => {
            // One spelling only, so that a request can't name a broker twice unnoticed.
            let id = name.parse().ok().and_then(NodeId::from_wire);
            let id = id.filter(|id| id.to_string() == name);
            let message = || format!("A broker's name is its node id, not {name:?}.");
            id.map(ConfigResource::Broker).ok_or_else(|| Failure::invalid(message()))
        }
        _ => Err(Failure::invalid(format!(
            "Resource type {kind} is not supported: only topics and brokers have configs."
        ))),
    }
}

/// Alters the resources of one request.
pub(super) struct Alteration<'a> {
    controller: &'a Controller,
    draft: &'a mut MetadataDraft,
    repeated: BTreeSet<Named<'a>>,
}

impl<'a> Alteration<'a> {
    pub(super) fn new(
        controller: &'a Controller,
        draft: &'a mut MetadataDraft,
        resources: impl Iterator<Item = Named<'a>>,
    ) -> Self {
        let repeated = repeated(resources);
        Self { controller, draft, repeated }
    }

    /// Lets `edit`, which touches the configs called `names`, change those of one resource.
    pub(super) fn apply<'n>(
        &mut self,
        named: Named,
        names: impl Iterator<Item = &'n StrBytes>,
        edit: impl FnOnce(&mut Configs) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if self.repeated.contains(&named) {
            return Err(Failure::invalid("Each resource must appear at most once."));
        }
        if !repeated(names).is_empty() {
            return Err(Failure::invalid("Error due to duplicate config keys"));
        }
        let resource = resolve(self.draft.image(), named)?;
        let mut configs = self.draft.image().configs(resource).clone();
        edit(&mut configs)?;
        Ok(admin::set_configs(self.controller, self.draft, resource, &configs)?)
    }
}

pub(super) fn required<'a>(name: &str, value: Option<&'a StrBytes>) -> Result<&'a str, Failure> {
    let missing = || Failure::invalid(format!("Null value not supported for: {name:?}"));
    value.map(StrBytes::as_str).ok_or_else(missing)
}
