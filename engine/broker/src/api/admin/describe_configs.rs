//! DescribeConfigs.

use std::ops::RangeInclusive;

use skidway_controller::admin;
use skidway_controller::api::{Failure, TOPIC, distinct, resolve};
use skidway_metadata::{ConfigResource, Image};
use skidway_protocol::messages::describe_configs_request::DescribeConfigsResource;
use skidway_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use skidway_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use skidway_protocol::{ResponseError, StrBytes};
use skidway_security::acl::Operation;
use skidway_settings::{ConfigType, Described, Settings, Synonym};

use super::access::{configured, denied};
use super::broker_loggers::{self, BROKER_LOGGER};
use super::fields::config_name;
use crate::api::access::{Authorization, Authorizer};
use crate::api::handler::{Api, Call};

impl Api for DescribeConfigsRequest {
    const VERSIONS: RangeInclusive<i16> = 1..=4;

    fn authorize(&mut self, access: &Authorizer, _: i16) -> Authorization<Self> {
        let refused = access.remove_denied(&mut self.resources, Operation::DescribeConfigs, |it| {
            configured(it.resource_type, &it.resource_name)
        });
        let refusals = refused.into_iter().map(|it| {
            let Failure { code, message } = denied(configured(it.resource_type, "").denial());
            DescribeConfigsResult::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_resource_type(it.resource_type)
                .with_resource_name(it.resource_name)
        });
        Authorization::<Self>::amend(|response| response.results.extend(refusals))
    }

    async fn handle(call: &Call, request: Self) -> DescribeConfigsResponse {
        let image = call.shard.env.image();
        let settings = image.settings(&call.shard.env.settings);
        let mut results = Vec::new();
        // Answering each once keeps the reply in proportion to the metadata.
        for resource in distinct(&request.resources, |it| (it.resource_type, &it.resource_name)) {
            let keys = resource.configuration_keys.as_deref().unwrap_or_default();
            let wanted =
                |it: &Described| keys.is_empty() || keys.iter().any(|key| **key == *it.name);
            let mut described = if resource.resource_type == BROKER_LOGGER {
                broker_loggers::describe(&call.shard, resource)
            } else {
                describe(&image, &settings, resource).map(|configs| {
                    configs.into_iter().filter(wanted).map(|it| entry(&request, it)).collect()
                })
            };
            let configs = described.as_mut().map(std::mem::take).unwrap_or_default();
            let (code, message) = Failure::fields(described);
            results.push(
                DescribeConfigsResult::default()
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name.clone())
                    .with_configs(configs)
                    .with_error_code(code)
                    .with_error_message(message),
            );
            call.shard.env.host.system.yield_now().await;
        }
        DescribeConfigsResponse::default().with_results(results)
    }
}

fn describe(
    image: &Image,
    settings: &Settings,
    resource: &DescribeConfigsResource,
) -> Result<Vec<Described>, Failure> {
    let name = resource.resource_name.as_str();
    if resource.resource_type == TOPIC {
        admin::check_topic_name(name)?;
        let unknown = Failure::bare(ResponseError::UnknownTopicOrPartition);
        let topic = image.topic_named(name).ok_or(unknown)?;
        let replicas = topic.partitions.first().map_or(1, |it| it.target().len());
        return Ok(settings.describe_topic(&*topic.configs, replicas));
    }
    match resolve(image, (resource.resource_type, name))? {
        ConfigResource::AllBrokers => Ok(settings.describe_cluster()),
        ConfigResource::Broker(id) if id == settings.node_id => {
            Ok(settings.describe_broker(admin::automatic_replicas(image)))
        }
        _ => Err(Failure::invalid(format!(
            "Only broker {name} knows its own settings, and this is broker {}.",
            settings.node_id
        ))),
    }
}

fn entry(request: &DescribeConfigsRequest, config: Described) -> DescribeConfigsResourceResult {
    let synonym = |synonym: Synonym| {
        DescribeConfigsSynonym::default()
            .with_name(config_name(synonym.name))
            .with_value(synonym.value.map(Into::into))
            .with_source(synonym.source as i8)
    };
    let synonyms = config.synonyms.into_iter().filter(|_| request.include_synonyms);
    let doc = StrBytes::from_static_str(config.doc);
    DescribeConfigsResourceResult::default()
        .with_name(config_name(config.name))
        .with_value(config.value.map(Into::into))
        .with_read_only(config.read_only)
        .with_is_sensitive(config.kind == ConfigType::Password)
        .with_config_source(config.source as i8)
        .with_config_type(config.kind as i8)
        .with_synonyms(synonyms.map(synonym).collect())
        .with_documentation(request.include_documentation.then_some(doc))
}
