//! AlterConfigs and IncrementalAlterConfigs.

use anyhow::Result;
use skidway_protocol::messages::{
    AlterConfigsRequest, IncrementalAlterConfigsRequest, alter_configs_request as whole,
    incremental_alter_configs_request as incremental,
};

use super::describe_configs::{BROKER, LOGGERS, Resource, TOPIC, note_overrides};
use super::setup::text;
use crate::session::Session;

pub(super) const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

type Setting<'a> = (&'a str, Option<&'a str>);
type Edit<'a> = (i8, &'a str, Option<&'a str>);

/// Changes that both APIs refuse.
fn refusals<'a>(topic: &'a str, missing: &'a str) -> [(&'a str, Resource<'a>, Setting<'a>); 9] {
    let good = ("retention.ms", Some("5000000"));
    [
        ("an unknown setting", (TOPIC, topic), ("no.such.setting", Some("1"))),
        ("a bad value", (TOPIC, topic), ("retention.ms", Some("soon"))),
        ("a null value", (TOPIC, topic), ("retention.ms", None)),
        ("an unknown topic", (TOPIC, missing), good),
        ("an empty topic name", (TOPIC, ""), good),
        ("an unknown type", (99, topic), good),
        ("a bad broker name", (BROKER, "one"), ("log.retention.ms", Some("5000000"))),
        ("a bad broker value", (BROKER, ""), ("log.retention.ms", Some("soon"))),
        ("a static broker setting", (BROKER, "1"), ("node.id", Some("5"))),
    ]
}

fn replacement((kind, name): Resource<'_>, settings: &[Setting<'_>]) -> AlterConfigsRequest {
    let config = |&(name, value): &Setting<'_>| {
        whole::AlterableConfig::default().with_name(text(name)).with_value(value.map(text))
    };
    let resource = whole::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(settings.iter().map(config).collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

pub(super) fn edits(
    (kind, name): Resource<'_>,
    edits: &[Edit<'_>],
) -> IncrementalAlterConfigsRequest {
    let config = |&(operation, name, value): &Edit<'_>| {
        incremental::AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(name))
            .with_value(value.map(text))
    };
    let resource = incremental::AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configs(edits.iter().map(config).collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

pub(super) fn whole(s: &mut Session) -> Result<()> {
    let name = s.create("a", 1, &[("retention.bytes", "1000000")])?.name;
    let (topic, missing) = ((TOPIC, name.as_str()), s.missing().name);
    let setting = ("retention.ms", Some("2000000"));
    for (step, resource, setting) in refusals(&name, &missing) {
        s.ask(step, &replacement(resource, &[setting]))?;
    }
    s.ask("a setting twice", &replacement(topic, &[setting, setting]))?;
    s.ask("only validating", &replacement(topic, &[setting]).with_validate_only(true))?;
    note_overrides(s, "after refusals", topic)?;

    s.ask("replacing", &replacement(topic, &[setting]))?;
    note_overrides(s, "after replacing", topic)?;
    s.ask("a broker", &replacement((BROKER, "1"), &[("message.max.bytes", Some("2000000"))]))?;
    s.ask("clearing", &replacement(topic, &[]))?;
    note_overrides(s, "after clearing", topic)?;
    s.ask("clearing a broker", &replacement((BROKER, "1"), &[]))?;
    note_overrides(s, "after clearing a broker", topic)
}

pub(super) fn incremental(s: &mut Session) -> Result<()> {
    let name = s.create("a", 1, &[("retention.bytes", "1000000"), ("segment.ms", "9000000")])?.name;
    let (topic, missing) = ((TOPIC, name.as_str()), s.missing().name);
    let set = (SET, "retention.ms", Some("2000000"));
    for (step, resource, (name, value)) in refusals(&name, &missing) {
        s.ask(step, &edits(resource, &[(SET, name, value)]))?;
    }
    s.ask("a setting twice", &edits(topic, &[set, set]))?;
    let mut twice = edits(topic, &[set]);
    twice.resources.extend_from_within(..);
    s.ask("a resource twice", &twice)?;
    s.ask("appending to a number", &edits(topic, &[(APPEND, "retention.ms", Some("1"))]))?;
    s.ask("deleting an unknown setting", &edits(topic, &[(DELETE, "no.such.setting", None)]))?;
    s.ask("only validating", &edits(topic, &[set]).with_validate_only(true))?;
    note_overrides(s, "after refusals", topic)?;

    let list = "leader.replication.throttled.replicas";
    let steps: [(&str, Resource<'_>, &[Edit<'_>]); 8] = [
        ("setting and deleting", topic, &[set, (DELETE, "segment.ms", None)]),
        ("appending", topic, &[(APPEND, list, Some("0:1,0:2"))]),
        ("appending again", topic, &[(APPEND, list, Some("0:2,0:3"))]),
        ("subtracting", topic, &[(SUBTRACT, list, Some("0:1,0:9"))]),
        ("all brokers", (BROKER, ""), &[(SET, "message.max.bytes", Some("2000000"))]),
        ("one broker", (BROKER, "1"), &[(SET, "message.max.bytes", Some("3000000"))]),
        ("deleting from one broker", (BROKER, "1"), &[(DELETE, "message.max.bytes", None)]),
        ("deleting from all brokers", (BROKER, ""), &[(DELETE, "message.max.bytes", None)]),
    ];
    for (step, resource, changes) in steps {
        s.ask(step, &edits(resource, changes))?;
        note_overrides(s, &format!("after {step}"), topic)?;
    }
    let tuning = [
        ("log.cleaner.backoff.ms", "20000"),
        ("log.cleaner.io.buffer.size", "1048576"),
        ("log.cleaner.threads", "2"),
        ("num.io.threads", "9"),
        ("producer.id.expiration.ms", "90000000"),
        ("transaction.partition.verification.enable", "true"),
    ];
    let changes = [
        ("tuning", tuning.map(|(name, value)| (SET, name, Some(value)))),
        ("untuning", tuning.map(|(name, _)| (DELETE, name, None))),
    ];
    for (step, changes) in changes {
        s.ask(step, &edits((BROKER, ""), &changes))?;
        note_overrides(s, &format!("after {step}"), (BROKER, ""))?;
    }
    let levels = [
        ("a level", "1", (SET, "root", Some("WARN"))),
        ("a level in lower case", "1", (SET, "root", Some("warn"))),
        ("no level", "1", (SET, "root", None)),
        ("an unknown logger", "1", (SET, "no.such.logger", Some("WARN"))),
        ("deleting an unknown logger", "1", (DELETE, "no.such.logger", None)),
        ("deleting the root logger", "1", (DELETE, "root", None)),
        ("appending to a logger", "1", (APPEND, "root", Some("WARN"))),
        ("another broker's logger", "7", (SET, "root", Some("WARN"))),
        ("all brokers' logger", "", (SET, "root", Some("WARN"))),
    ];
    for (step, broker, change) in levels {
        s.ask(step, &edits((LOGGERS, broker), &[change]).with_validate_only(true))?;
    }
    s.ask("an unknown operation", &edits(topic, &[(9, "retention.ms", Some("1"))]))
}
