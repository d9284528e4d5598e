//! What a client sees that is over its quota of time, or of mutations.

use std::fmt::Debug;

use anyhow::Result;
use bytes::BytesMut;
use skidway_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use skidway_protocol::messages::create_topics_request::CreatableTopic;
use skidway_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, ListGroupsRequest, TopicName,
};
use skidway_protocol::{ApiRequest, ThrottleTime, encode_request};

use super::client_quotas::{MUTATIONS, TIME, limit};
use crate::session::Session;

/// Asks under the run's own client id, on a connection that is then given up, since it may be muted.
/// Of a wait, only whether it is over a second is compared.
fn ask<R>(s: &mut Session, step: &str, request: &R, edit: fn(&mut R::Response)) -> Result<()>
where
    R: ApiRequest<Response: Debug + ThrottleTime>,
{
    let mut frame = BytesMut::new();
    encode_request(&mut frame, s.version, 0, Some(&s.name("client")), request)?;
    s.ask_raw::<R>(step, &frame, s.version, |_, reply| {
        reply.throttle_time_ms().into_iter().for_each(|wait| *wait = (*wait).min(1001));
        edit(reply);
    })?;
    s.take_connection().map(drop)
}

pub(super) fn time(s: &mut Session) -> Result<()> {
    let client = s.name("client");
    limit(s, &client, TIME, Some(1e-9))?;
    ask(s, "over", &ListGroupsRequest::default(), |reply| reply.groups.clear())?;
    limit(s, &client, TIME, None)?;
    ask(s, "lifted", &ListGroupsRequest::default(), |reply| reply.groups.clear())
}

fn creation(name: TopicName) -> CreateTopicsRequest {
    let topic = CreatableTopic::default().with_name(name);
    let topic = topic.with_num_partitions(1).with_replication_factor(1);
    CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(30_000)
}

/// The topic `first` overdraws the bucket, and `second` finds it overdrawn. `absent` does not exist.
fn mutate<R>(
    s: &mut Session,
    request: impl Fn(TopicName) -> R,
    edit: fn(&mut R::Response),
) -> Result<()>
where
    R: ApiRequest<Response: Debug + ThrottleTime>,
{
    let client = s.name("client");
    limit(s, &client, MUTATIONS, Some(0.001))?;
    for name in ["first", "second", "absent"] {
        ask(s, name, &request(s.name(name)), edit)?;
    }
    limit(s, &client, MUTATIONS, None)
}

fn create_both(s: &mut Session) -> Result<()> {
    for name in ["first", "second"] {
        s.call(7, &creation(s.name(name)))?;
    }
    Ok(())
}

pub(super) fn creations(s: &mut Session) -> Result<()> {
    mutate(s, creation, |reply| reply.topics.iter_mut().for_each(|it| it.configs = None))
}

pub(super) fn growth(s: &mut Session) -> Result<()> {
    create_both(s)?;
    let request = |name| {
        let topic = CreatePartitionsTopic::default().with_name(name).with_count(2);
        let request = CreatePartitionsRequest::default().with_timeout_ms(30_000);
        request.with_topics(vec![topic.with_assignments(None)])
    };
    mutate(s, request, |_| ())
}

pub(super) fn deletions(s: &mut Session) -> Result<()> {
    create_both(s)?;
    let request =
        |name| DeleteTopicsRequest::default().with_topic_names(vec![name]).with_timeout_ms(30_000);
    mutate(s, request, |_| ())
}
