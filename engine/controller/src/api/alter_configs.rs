//! AlterConfigs, which resets every config that it doesn't name.

use std::ops::RangeInclusive;

use skidway_protocol::messages::alter_configs_request::AlterConfigsResource;
use skidway_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use skidway_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::config_resource::{Named, alter, required};
use super::failure::Failure;
use super::fields::repeated;
use super::request::AdminRequest;
use crate::admin::AdminContext;

impl AdminRequest for AlterConfigsRequest {
    const SERVED_VERSIONS: RangeInclusive<i16> = 0..=2;

    fn items(&self) -> usize {
        self.resources.len()
    }

    fn is_trial(&self) -> bool {
        self.validate_only
    }

    fn decide(&self, cx: &mut AdminContext) -> Self::Response {
        let twice = repeated(self.resources.iter().map(named));
        respond(self, |resource| {
            let names = resource.configs.iter().map(|config| &config.name);
            alter(cx, &twice, named(resource), names, |configs| {
                configs.clear();
                for config in &resource.configs {
                    let value = required(&config.name, config.value.as_ref())?;
                    configs.insert(config.name.as_str().into(), value.into());
                }
                Ok(())
            })
        })
    }

    fn fail(&self, failure: &Failure) -> AlterConfigsResponse {
        respond(self, |_| Err(failure.clone()))
    }
}

fn named(resource: &AlterConfigsResource) -> Named<'_> {
    (resource.resource_type, &resource.resource_name)
}

fn respond(
    request: &AlterConfigsRequest,
    mut decide: impl FnMut(&AlterConfigsResource) -> Result<(), Failure>,
) -> AlterConfigsResponse {
    let responses = request.resources.iter().map(|resource| {
        let (code, message) = Failure::fields(decide(resource));
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}
