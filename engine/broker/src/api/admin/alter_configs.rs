//! AlterConfigs, which resets every config that it doesn't name.

use std::ops::RangeInclusive;

use skidway_controller::Controller;
use skidway_metadata::Draft;
use skidway_protocol::messages::alter_configs_request::AlterConfigsResource;
use skidway_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use skidway_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::config_resource::{Alteration, Named, required};
use super::failure::Failure;
use super::forward::{Change, forward};
use crate::api::{Api, Call};

pub(super) struct AlterConfigs;

impl Api for AlterConfigs {
    type Request = AlterConfigsRequest;

    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(call: &Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
        forward::<Self>(call, &request, None).await
    }
}

impl Change for AlterConfigs {
    fn items(request: &AlterConfigsRequest) -> usize {
        request.resources.len()
    }

    fn is_trial(request: &AlterConfigsRequest) -> bool {
        request.validate_only
    }

    fn decide(
        controller: &mut Controller,
        draft: &mut Draft,
        request: &AlterConfigsRequest,
    ) -> AlterConfigsResponse {
        let mut alteration =
            Alteration::new(controller, draft, request.resources.iter().map(named));
        respond(request, |resource| {
            let names = resource.configs.iter().map(|config| &config.name);
            alteration.apply(named(resource), names, |configs| {
                configs.clear();
                for config in &resource.configs {
                    let value = required(&config.name, config.value.as_ref())?;
                    configs.insert(config.name.as_str().into(), value.into());
                }
                Ok(())
            })
        })
    }

    fn fail(request: &AlterConfigsRequest, failure: &Failure) -> AlterConfigsResponse {
        respond(request, |_| Err(failure.clone()))
    }
}

fn named(resource: &AlterConfigsResource) -> Named<'_> {
    (resource.resource_type, &resource.resource_name)
}

fn respond(
    request: &AlterConfigsRequest,
    mut alter: impl FnMut(&AlterConfigsResource) -> Result<(), Failure>,
) -> AlterConfigsResponse {
    let responses = request.resources.iter().map(|resource| {
        let (code, message) = Failure::fields(alter(resource));
        AlterConfigsResourceResponse::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}
