//! Changes to configs, log levels and quotas.

use skidway_controller::api::TOPIC;
use skidway_protocol::StrBytes;
use skidway_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use skidway_protocol::messages::{
    AlterClientQuotasRequest, AlterConfigsRequest, IncrementalAlterConfigsRequest,
};

use super::Audited;
use super::changes::{Changes, short};
use super::outcome::{Answer, Answers};
use crate::api::admin::broker_loggers::BROKER_LOGGER;
use crate::api::handler::Call;

const BROKER: i8 = 4;

/// A config and its new value, unless that could be a secret.
pub(super) fn assignment(name: &str, operator: &str, value: &Option<StrBytes>) -> String {
    let value = value.as_deref().unwrap_or("null");
    let value = if skidway_settings::is_public(name) { value } else { "[hidden]" };
    format!("{}{operator}{}", short(name), short(value))
}

fn edit(kind: i8, config: &AlterableConfig) -> String {
    let AlterableConfig { name, value, .. } = config;
    match config.config_operation {
        1 => format!("{} unset", short(name)),
        2 => assignment(name, "+=", value),
        3 => assignment(name, "-=", value),
        _ if kind == BROKER_LOGGER => {
            format!("{}={}", short(name), short(value.as_deref().unwrap_or("null")))
        }
        _ => assignment(name, "=", value),
    }
}

fn resource(kind: i8, name: &str) -> String {
    match (kind, name) {
        (TOPIC, _) => name.into(),
        (BROKER, "") => "all brokers".into(),
        (BROKER | BROKER_LOGGER, _) => format!("broker {name}"),
        _ => format!("{name} of type {kind}"),
    }
}

impl Audited for AlterConfigsRequest {
    fn is_change(&self, _: &Call) -> bool {
        !self.validate_only
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let mut answers = Answers::from_iter(response.responses.iter().map(|it| {
            ((it.resource_type, &it.resource_name), Answer::new(it.error_code, &it.error_message))
        }));
        for it in &self.resources {
            let (kind, name) = (it.resource_type, &it.resource_name);
            let configs = it.configs.iter().map(|it| assignment(&it.name, "=", &it.value));
            let answer = answers.take((kind, name));
            changes.add("replace configs", &resource(kind, name), configs, answer);
        }
    }
}

impl Audited for IncrementalAlterConfigsRequest {
    fn is_change(&self, _: &Call) -> bool {
        !self.validate_only
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let mut answers = Answers::from_iter(response.responses.iter().map(|it| {
            ((it.resource_type, &it.resource_name), Answer::new(it.error_code, &it.error_message))
        }));
        for it in &self.resources {
            let (kind, name) = (it.resource_type, &it.resource_name);
            let action = if kind == BROKER_LOGGER { "set log levels" } else { "alter configs" };
            let edits = it.configs.iter().map(|config| edit(kind, config));
            changes.add(action, &resource(kind, name), edits, answers.take((kind, name)));
        }
    }
}

/// A quota's entity, whatever the order of its parts.
fn entity<'a>(parts: impl Iterator<Item = (&'a StrBytes, &'a Option<StrBytes>)>) -> Vec<String> {
    let part = |(kind, name): (&StrBytes, &Option<StrBytes>)| match name {
        Some(name) => format!("{kind} {name}"),
        None => format!("default {kind}"),
    };
    let mut parts = Vec::from_iter(parts.map(part));
    parts.sort();
    parts
}

impl Audited for AlterClientQuotasRequest {
    fn is_change(&self, _: &Call) -> bool {
        !self.validate_only
    }

    fn describe(&self, response: &Self::Response, changes: &mut Changes) {
        let mut answers = Answers::from_iter(response.entries.iter().map(|it| {
            let entity = entity(it.entity.iter().map(|it| (&it.entity_type, &it.entity_name)));
            (entity, Answer::new(it.error_code, &it.error_message))
        }));
        for entry in &self.entries {
            let entity = entity(entry.entity.iter().map(|it| (&it.entity_type, &it.entity_name)));
            let edits = entry.ops.iter().map(|op| {
                let key = short(&op.key);
                if op.remove { format!("{key} unset") } else { format!("{key}={}", op.value) }
            });
            changes.add("alter quota", &entity.join(", "), edits, answers.take(entity));
        }
    }
}
