//! DescribeConfigs.

use anyhow::Result;
use skidway_protocol::messages::describe_configs_request::DescribeConfigsResource;
use skidway_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::setup::text;
use crate::session::Session;

/// A resource's type and name.
pub(super) type Resource<'a> = (i8, &'a str);

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const LOGGERS: i8 = 8;

pub(super) fn request((kind, name): Resource<'_>, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(keys.map(|keys| keys.iter().copied().map(text).collect()));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

/// Records the settings that were changed through the protocol, once they have taken effect.
pub(super) fn note_overrides(s: &mut Session, step: &str, resource: Resource<'_>) -> Result<()> {
    const DYNAMIC_SOURCES: [i8; 3] = [1, 2, 3];
    s.settle()?;
    let mut configs =
        s.call(4, &request(resource, None).with_include_synonyms(true))?.results.remove(0).configs;
    // Kafka gives this one a dynamic default by itself.
    configs.retain(|config| {
        DYNAMIC_SOURCES.contains(&config.config_source) && &config.name != "min.insync.replicas"
    });
    s.note(step, &configs);
    Ok(())
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = s.create("a", 1, &[("retention.ms", "1000000"), ("compression.type", "lz4")])?;
    let topic = (TOPIC, topic.name.as_str());
    s.ask("a topic", &request(topic, None))?;
    let some: &[&str] = &["retention.ms", "segment.bytes", "max.message.bytes", "no.such.setting"];
    s.ask("synonyms", &request(topic, Some(some)).with_include_synonyms(true))?;
    if s.version >= 3 {
        s.ask("documentation", &request(topic, Some(some)).with_include_documentation(true))?;
    }
    s.ask_and("an empty list of keys", &request(topic, Some(&[])), |_, reply| {
        reply.results[0].configs.retain(|config| some.contains(&config.name.as_str()));
    })?;
    s.ask("an unknown topic", &request((TOPIC, &s.missing().name), None))?;
    s.ask("a bad topic name", &request((TOPIC, "no/slash"), None))?;

    let keys: &[&str] = &[
        "auto.create.topics.enable",
        "num.partitions",
        "message.max.bytes",
        "log.retention.hours",
        "log.retention.ms",
    ];
    s.ask("this broker", &request((BROKER, "1"), Some(keys)).with_include_synonyms(true))?;
    let numbers: &[&str] = &[
        "broker.id",
        "default.replication.factor",
        "log.cleaner.backoff.ms",
        "log.cleaner.threads",
        "log.roll.hours",
        "min.insync.replicas",
        "num.io.threads",
        "offsets.topic.replication.factor",
        "producer.id.expiration.ms",
        "ssl.keystore.password",
        "transaction.state.log.min.isr",
        "transaction.state.log.replication.factor",
    ];
    // The harness gives Kafka some of them, so where a value comes from differs.
    let without_sources = |_: &mut Session, reply: &mut DescribeConfigsResponse| {
        reply.results[0].configs.iter_mut().for_each(|it| it.config_source = 0);
    };
    let asking = request((BROKER, "1"), Some(numbers));
    s.ask_and("what tools parse", &asking, without_sources)?;
    s.ask("all brokers", &request((BROKER, ""), Some(keys)))?;
    s.ask("another broker", &request((BROKER, "7"), Some(keys)))?;
    s.ask("a bad broker name", &request((BROKER, "one"), Some(keys)))?;
    // The harness gives Kafka another level.
    s.ask_and("the root logger", &request((LOGGERS, "1"), Some(&["root"])), |_, reply| {
        reply.results[0].configs.iter_mut().for_each(|it| it.value = None);
    })?;
    for name in ["7", "one", ""] {
        s.ask(&format!("the loggers of {name:?}"), &request((LOGGERS, name), Some(&["root"])))?;
    }
    s.ask("an unknown type", &request((99, "a"), None))?;
    s.ask("no resources", &DescribeConfigsRequest::default())
}
