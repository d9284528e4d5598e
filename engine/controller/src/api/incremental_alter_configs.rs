//! IncrementalAlterConfigs.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use skidway_metadata::Configs;
use skidway_protocol::ResponseError;
use skidway_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use skidway_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use skidway_protocol::messages::{
    IncrementalAlterConfigsRequest as Request, IncrementalAlterConfigsResponse as Response,
};
use skidway_settings::{is_list, topic_definitions};

use super::config_resource::{Named, alter, required};
use super::failure::Failure;
use super::fields::repeated;
use super::request::AdminRequest;
use crate::admin::AdminContext;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

impl AdminRequest for Request {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=1;

    fn items(&self) -> usize {
        self.resources.len()
    }

    fn is_trial(&self) -> bool {
        self.validate_only
    }

    fn decide(&self, cx: &mut AdminContext) -> Response {
        let twice = repeated(self.resources.iter().map(named));
        respond(self, |resource| {
            let names = resource.configs.iter().map(|config| &config.name);
            alter(cx, &twice, named(resource), names, |configs| {
                resource.configs.iter().try_for_each(|operation| perform(operation, configs))
            })
        })
    }

    fn fail(&self, failure: &Failure) -> Response {
        respond(self, |_| Err(failure.clone()))
    }
}

fn perform(operation: &AlterableConfig, configs: &mut Configs) -> Result<(), Failure> {
    let name = operation.name.as_str();
    let given = || required(name, operation.value.as_ref());
    let value = match operation.config_operation {
        DELETE => {
            configs.remove(name);
            return Ok(());
        }
        SET => given()?.into(),
        APPEND => {
            let (given, mut seen) = (items(given()?), BTreeSet::new());
            let all = items(list(configs, name)?).chain(given);
            Vec::from_iter(all.filter(|item| seen.insert(*item))).join(",")
        }
        SUBTRACT => {
            let given: BTreeSet<_> = items(given()?).collect();
            let present = items(list(configs, name)?);
            Vec::from_iter(present.filter(|item| !given.contains(item))).join(",")
        }
        other => return Err(Failure::invalid(format!("Unknown config operation {other}."))),
    };
    configs.insert(name.into(), value);
    Ok(())
}

/// The list that appending and subtracting start from.
fn list<'a>(configs: &'a Configs, name: &str) -> Result<&'a str, Failure> {
    if !is_list(name) {
        let message = format!("Can't append to or subtract from {name:?}: its type is not LIST.");
        return Err(Failure::new(ResponseError::InvalidConfig, message));
    }
    let mut definitions = topic_definitions().iter();
    let definition = definitions.find(|it| it.name == name || it.synonyms().any(|it| it == name));
    let own = configs.get(name).map(String::as_str);
    Ok(own.or(definition.and_then(|it| it.default)).unwrap_or_default())
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn named(resource: &AlterConfigsResource) -> Named<'_> {
    (resource.resource_type, &resource.resource_name)
}

fn respond(
    request: &Request,
    mut decide: impl FnMut(&AlterConfigsResource) -> Result<(), Failure>,
) -> Response {
    let responses = request.resources.iter().map(|resource| {
        let (code, message) = Failure::fields(decide(resource));
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    Response::default().with_responses(responses.collect())
}
