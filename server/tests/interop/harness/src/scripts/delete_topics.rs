//! DeleteTopics.

use anyhow::Result;
use skidway_protocol::Uuid;
use skidway_protocol::messages::delete_topics_request::DeleteTopicState;
use skidway_protocol::messages::{DeleteTopicsRequest, TopicName};

use super::setup::{batch, text};
use super::{fetch, metadata};
use crate::session::Session;

fn by_state(topics: &[(Option<&TopicName>, Uuid)]) -> DeleteTopicsRequest {
    let state = |&(name, id): &(Option<&TopicName>, Uuid)| {
        DeleteTopicState::default().with_name(name.cloned()).with_topic_id(id)
    };
    DeleteTopicsRequest::default()
        .with_timeout_ms(20_000)
        .with_topics(topics.iter().map(state).collect())
}

fn by_name(version: i16, names: &[&TopicName]) -> DeleteTopicsRequest {
    if version >= 6 {
        by_state(&names.iter().map(|&name| (Some(name), Uuid::nil())).collect::<Vec<_>>())
    } else {
        by_state(&[]).with_topic_names(names.iter().copied().cloned().collect())
    }
}

pub(super) fn run(s: &mut Session) -> Result<()> {
    let (version, missing) = (s.version, s.missing());
    let topic = s.create("a", 2, &[])?;
    s.append(&topic, 0, batch(&[0]))?;
    s.ask("a topic twice", &by_name(version, &[&topic.name, &topic.name]))?;
    s.ask("no topics", &by_name(version, &[]))?;
    let names = [&topic.name, &missing.name, &text("no/slash").into()];
    s.ask("known, unknown and bad names", &by_name(version, &names))?;
    metadata::note(s, "after deleting", &topic.name)?;
    s.ask("a deleted topic", &by_name(version, &[&topic.name]))?;

    let recreated = s.create("a", 1, &[])?;
    s.note("a new topic of that name has a new id", &(recreated.id != topic.id));
    fetch::note_log(s, "and no records", &recreated, 0)?;
    if version >= 6 {
        let name = Some(&recreated.name);
        s.ask("a name with its id", &by_state(&[(name, recreated.id)]))?;
        s.ask("no name or id", &by_state(&[(None, Uuid::nil())]))?;
        s.ask("an id twice", &by_state(&[(None, recreated.id), (None, recreated.id)]))?;
        s.ask("a name, then its id", &by_state(&[(name, Uuid::nil()), (None, recreated.id)]))?;
        s.ask("known and unknown ids", &by_state(&[(None, recreated.id), (None, missing.id)]))?;
    }
    Ok(())
}
