//! What the three config APIs have in common: how they name a resource, and how two alter one.

use std::collections::BTreeSet;

use skidway_metadata::{ConfigResource, Configs, Image};
use skidway_protocol::StrBytes;
use skidway_records::NodeId;

use super::failure::Failure;
use super::fields::repeated;
use crate::admin::{self, AdminContext};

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
            "Resource type {kind} is not supported here: only topics and brokers are."
        ))),
    }
}

/// Lets `edit`, which touches the configs called `names`, change those of one resource. `twice` has
/// the resources that the request names more than once.
pub(super) fn alter<'n>(
    cx: &mut AdminContext,
    twice: &BTreeSet<Named>,
    named: Named,
    names: impl Iterator<Item = &'n StrBytes>,
    edit: impl FnOnce(&mut Configs) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if twice.contains(&named) {
        return Err(Failure::invalid("Each resource must appear at most once."));
    }
    if !repeated(names).is_empty() {
        return Err(Failure::invalid("Error due to duplicate config keys"));
    }
    let resource = resolve(cx.draft.image(), named)?;
    let mut configs = cx.draft.image().configs(resource).clone();
    edit(&mut configs)?;
    Ok(admin::set_configs(cx, resource, &configs)?)
}

pub(super) fn required<'a>(name: &str, value: Option<&'a StrBytes>) -> Result<&'a str, Failure> {
    let missing = || Failure::invalid(format!("Null value not supported for: {name:?}"));
    value.map(StrBytes::as_str).ok_or_else(missing)
}
