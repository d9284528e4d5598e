//! Metadata.

use anyhow::Result;
use skidway_protocol::messages::metadata_request::MetadataRequestTopic;
use skidway_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};

use super::setup::text;
use crate::session::Session;

pub(super) fn request(names: &[&TopicName]) -> MetadataRequest {
    let topic =
        |name: &&TopicName| MetadataRequestTopic::default().with_name(Some((*name).clone()));
    MetadataRequest::default().with_topics(Some(names.iter().map(topic).collect()))
}

/// Drops other scripts' topics, and hides which of the brokers is named as controller.
fn normalize(s: &mut Session, reply: &mut MetadataResponse) {
    reply.topics.retain(|topic| {
        topic.error_code != 0 || topic.name.as_ref().is_some_and(|name| s.owns(name))
    });
    if reply.brokers.iter().any(|broker| broker.node_id == reply.controller_id) {
        s.alias("controller_id", reply.controller_id, "a broker");
    }
    for partition in reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        partition.isr_nodes.sort();
    }
}

/// Records what the metadata says of a topic, once earlier changes have taken effect.
pub(super) fn note(s: &mut Session, step: &str, name: &TopicName) -> Result<()> {
    s.settle()?;
    let mut reply = s.call(12, &request(&[name]).with_allow_auto_topic_creation(false))?;
    normalize(s, &mut reply);
    s.note(step, &reply.topics);
    Ok(())
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let topic = s.create("a", 3, &[])?;
    s.ask("one topic", &request(&[&topic.name]))?;
    s.ask("one topic twice", &request(&[&topic.name, &topic.name]))?;
    s.ask_and("an empty list", &request(&[]), normalize)?;
    if s.version >= 1 {
        s.ask_and("a null list", &MetadataRequest::default().with_topics(None), normalize)?;
    }
    let bad_names = ["no/slash", "", ".", &"x".repeat(250)].map(|name| text(name).into());
    s.ask("bad names", &request(&bad_names.each_ref()))?;

    let fresh = s.name("fresh");
    s.ask("creating a topic", &request(&[&fresh]))?;
    s.wait_until("the topic is created", |s| {
        Ok(s.call(1, &request(&[&fresh]))?.topics[0].error_code == 0)
    })?;
    note(s, "the created topic", &fresh)?;

    if s.version >= 4 {
        let missing = s.missing().name;
        let names = [&missing, &bad_names[0], &text("__consumer_offsets").into()];
        s.ask("not creating topics", &request(&names).with_allow_auto_topic_creation(false))?;
        note(s, "the topic not created", &missing)?;
    }
    if s.version >= 8 {
        let request = request(&[&topic.name]).with_include_topic_authorized_operations(true);
        let request = request.with_include_cluster_authorized_operations(s.version <= 10);
        s.ask("authorized operations", &request)?;
    }
    if s.version >= 10 {
        for (step, id) in [
            ("an id", topic.id),
            ("an unknown id", s.missing().id),
            ("no name or id", Default::default()),
        ] {
            let topic = MetadataRequestTopic::default().with_name(None).with_topic_id(id);
            s.ask(step, &MetadataRequest::default().with_topics(Some(vec![topic])))?;
        }
    }
    Ok(())
}

pub(super) fn cluster(s: &mut Session) -> Result<()> {
    let topic = s.create_on("a", &[&[1, 2, 3], &[3, 1, 2], &[2, 3, 1]])?;
    for node in s.nodes() {
        s.node = node;
        s.ask_and(&format!("from node {node}"), &request(&[&topic.name]), normalize)?;
    }
    Ok(())
}
