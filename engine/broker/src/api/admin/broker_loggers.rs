//! A node's log levels, as the config resource that Kafka calls broker loggers. Each node answers
//! for itself, and the controller knows nothing of them.

use skidway_controller::api::{Failure, repeated};
use skidway_protocol::ResponseError::InvalidConfig;
use skidway_protocol::messages::describe_configs_request::DescribeConfigsResource;
use skidway_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;
use skidway_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use skidway_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;

use crate::api::audit::AUDIT_TARGET;
use crate::node::log::{LogLevel, NodeLog, ROOT_LOGGER};
use crate::shard::Shard;

/// Among the resources that have configs.
pub(in crate::api) const BROKER_LOGGER: i8 = 8;

/// Kafka's `DYNAMIC_BROKER_LOGGER_CONFIG`.
const SOURCE: i8 = 6;

const SET: i8 = 0;
const DELETE: i8 = 1;

/// The loggers that `resource` asks for, with their levels.
pub(super) fn describe(
    shard: &Shard,
    resource: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, Failure> {
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    let mut levels = own_log(shard, &resource.resource_name)?.levels();
    levels.retain(|(logger, _)| keys.is_empty() || keys.iter().any(|key| **key == **logger));
    let entry = |(logger, level): (String, LogLevel)| {
        DescribeConfigsResourceResult::default()
            .with_name(logger.into())
            .with_value(Some(level.name().into()))
            .with_config_source(SOURCE)
            .with_documentation(None)
    };
    Ok(levels.into_iter().map(entry).collect())
}

/// Changes the levels of each resource, all or none.
pub(super) fn alter(
    shard: &Shard,
    resources: &[AlterConfigsResource],
    validate_only: bool,
) -> Vec<AlterConfigsResourceResponse> {
    let twice = repeated(resources.iter().map(|it| &it.resource_name));
    let alter = |resource: &AlterConfigsResource| {
        if twice.contains(&resource.resource_name) {
            return Err(Failure::invalid("Each resource must appear at most once."));
        }
        if !repeated(resource.configs.iter().map(|it| &it.name)).is_empty() {
            return Err(Failure::invalid("Error due to duplicate config keys"));
        }
        let log = own_log(shard, &resource.resource_name)?;
        let known = log.levels();
        let changes = resource.configs.iter().map(|it| Ok((it.name.as_str(), level(it, &known)?)));
        let changes = changes.collect::<Result<Vec<_>, Failure>>()?;
        if !validate_only {
            log.set_levels(&changes);
        }
        Ok(())
    };
    let responses = resources.iter().map(|resource| {
        let (code, message) = Failure::fields(alter(resource));
        AlterConfigsResourceResponse::default()
            .with_resource_type(BROKER_LOGGER)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    responses.collect()
}

/// This node's log, if `name` is its id.
fn own_log<'a>(shard: &'a Shard, name: &str) -> Result<&'a dyn NodeLog, Failure> {
    let id = shard.env.node_id();
    if name.parse() != Ok(id.0) {
        let message = format!("Broker {id} has only its own loggers, not those of {name:?}.");
        return Err(Failure::invalid(message));
    }
    shard.log.as_deref().ok_or_else(|| Failure::invalid("This node has no log."))
}

/// The level that `edit` gives a logger, or `None` if it takes the logger's own level away.
fn level(
    edit: &AlterableConfig,
    known: &[(String, LogLevel)],
) -> Result<Option<LogLevel>, Failure> {
    let logger = edit.name.as_str();
    let level = match (edit.config_operation, edit.value.as_deref()) {
        (SET, Some(level)) => Some(level),
        (SET, None) => {
            return Err(Failure::invalid(format!("Null value not supported for: {logger:?}")));
        }
        (DELETE, _) if logger == ROOT_LOGGER => {
            return Err(Failure::invalid("The root logger's level can be set, but not removed."));
        }
        (DELETE, _) => None,
        _ => return Err(Failure::invalid("A logger's level can only be set or removed.")),
    };
    if logger == AUDIT_TARGET {
        let message = "The audit trail has no level, and cannot be changed while the node runs.";
        return Err(Failure::new(InvalidConfig, message));
    }
    if !known.iter().any(|(name, _)| name == logger) {
        let known = Vec::from_iter(known.iter().map(|(name, _)| name.as_str())).join(", ");
        let message = format!("There is no logger {logger:?}. The loggers are {known}.");
        return Err(Failure::new(InvalidConfig, message));
    }
    let parse = |text: &str| {
        LogLevel::ALL.into_iter().find(|it| it.name() == text).ok_or_else(|| {
            let levels = LogLevel::ALL.map(LogLevel::name).join(", ");
            let message = format!("There is no log level {text:?}. The levels are {levels}.");
            Failure::new(InvalidConfig, message)
        })
    };
    level.map(parse).transpose()
}
