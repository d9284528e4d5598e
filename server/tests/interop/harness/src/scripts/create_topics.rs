//! CreateTopics.

use anyhow::Result;
use skidway_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use skidway_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse, TopicName};

use super::setup::text;
use super::{describe_configs, metadata};
use crate::session::Session;

pub(super) fn topic(name: TopicName, partitions: i32, replicas: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(name)
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
}

pub(super) fn assigned<'a>(
    name: TopicName,
    replicas: impl IntoIterator<Item = (i32, &'a [i32])>,
) -> CreatableTopic {
    let assignment = |(index, brokers): (i32, &[i32])| {
        let brokers = brokers.iter().map(|&id| id.into());
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(brokers.collect())
    };
    topic(name, -1, -1).with_assignments(replicas.into_iter().map(assignment).collect())
}

pub(super) fn configs(pairs: &[(&str, &str)]) -> Vec<CreatableTopicConfig> {
    let config = |(name, value): &(&str, &str)| {
        CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
    };
    pairs.iter().map(config).collect()
}

pub(super) fn request(topics: impl Into<Vec<CreatableTopic>>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_timeout_ms(20_000).with_topics(topics.into())
}

/// The script of DescribeConfigs compares the full list of settings.
fn few_configs(_: &mut Session, reply: &mut CreateTopicsResponse) {
    for configs in reply.topics.iter_mut().filter_map(|topic| topic.configs.as_mut()) {
        configs.retain(|config| ["retention.ms", "segment.bytes"].contains(&config.name.as_str()));
    }
}

fn ask(s: &mut Session, step: &str, topics: impl Into<Vec<CreatableTopic>>) -> Result<()> {
    s.ask_and(step, &request(topics), few_configs)
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let plain = topic(s.name("a"), 3, 1).with_configs(configs(&[("retention.ms", "1000000")]));
    s.ask_and("only validating", &request([plain.clone()]).with_validate_only(true), few_configs)?;
    metadata::note(s, "after validating", &plain.name)?;
    ask(s, "a topic", [plain.clone()])?;
    metadata::note(s, "after creating", &plain.name)?;
    describe_configs::note_overrides(s, "its settings", (describe_configs::TOPIC, &plain.name))?;
    ask(s, "an existing topic", [plain])?;
    ask(s, "defaults", [topic(s.name("defaults"), -1, -1)])?;
    ask(s, "no topics", [])?;

    let twice = topic(s.name("twice"), 1, 1);
    ask(s, "a topic twice, and another", [twice.clone(), twice, topic(s.name("b.c"), 1, 1)])?;
    ask(s, "a colliding name", [topic(s.name("b_c"), 1, 1)])?;
    let bad_names = ["", ".", "..", "no/slash", "é", &"x".repeat(250), "__cluster_metadata"];
    ask(s, "bad names", bad_names.map(|name| topic(text(name).into(), 1, 1)))?;
    for (partitions, replicas) in [(0, 1), (-2, 1), (1, 0), (1, -2), (1, 2), (i32::MAX, 1)] {
        let step = format!("{partitions} partitions of {replicas} replicas");
        ask(s, &step, [topic(s.name("bad"), partitions, replicas)])?;
    }
    assignments(s)?;
    settings(s)?;
    use_after_refusal(s)
}

fn use_after_refusal(s: &mut Session) -> Result<()> {
    let refused = topic(s.name("refused"), 1, 7);
    let asked = metadata::request(&[&refused.name]);
    ask(s, "too many replicas", [refused])?;
    s.call(12, &asked)?;
    s.settle()?;
    let exists = s.call(12, &asked)?.topics[0].error_code == 0;
    s.note("a refused name is auto-created", &exists);
    Ok(())
}

fn assignments(s: &mut Session) -> Result<()> {
    type Assignment<'a> = &'a [(i32, &'a [i32])];
    let cases: [(&str, Assignment<'_>); 6] = [
        ("an unknown broker", &[(0, &[7])]),
        ("a broker twice", &[(0, &[1, 1])]),
        ("no brokers", &[(0, &[])]),
        ("a gap in the partitions", &[(0, &[1]), (2, &[1])]),
        ("a partition twice", &[(0, &[1]), (0, &[1])]),
        ("an assignment", &[(1, &[1]), (0, &[1])]),
    ];
    for (step, replicas) in cases {
        ask(s, step, [assigned(s.name("assigned"), replicas.iter().copied())])?;
    }
    let one = assigned(s.name("counted"), [(0, &[1][..])]);
    ask(s, "an assignment and a count", [one.clone().with_num_partitions(1)])?;
    ask(s, "an assignment and a factor", [one.with_replication_factor(1)])
}

fn settings(s: &mut Session) -> Result<()> {
    let cases = [
        ("no.such.setting", "1"),
        ("retention.ms", "soon"),
        ("retention.ms", "-2"),
        ("segment.bytes", "1000"),
        ("compression.type", "rar"),
        ("cleanup.policy", "shred"),
        ("cleanup.policy", "compact"),
        ("min.insync.replicas", "0"),
        ("segment.jitter.ms", "60000"),
        ("segment.jitter.ms", "-1"),
        ("preallocate", "true"),
        ("compression.lz4.level", "17"),
        ("compression.lz4.level", "18"),
        ("local.retention.ms", "1000"),
        ("local.retention.bytes", "-3"),
        ("remote.log.copy.disable", "true"),
        ("remote.copy.lag.ms", "1000"),
        ("remote.storage.enable", "true"),
        ("errors.deadletterqueue.group.enable", "true"),
        ("message.format.version", "2.8"),
    ];
    let base = topic(s.name("set"), 1, 1);
    for (name, value) in cases {
        let request = request([base.clone().with_configs(configs(&[(name, value)]))]);
        s.ask_and(&format!("{name}={value}"), &request.with_validate_only(true), few_configs)?;
    }
    let null = configs(&[("retention.ms", "")]).remove(0).with_value(None);
    ask(s, "a null setting", [base.with_configs(vec![null])])
}
