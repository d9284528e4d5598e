//! What every API, at every version, answers a stranger and a user without the permission.

use std::fmt::Debug;

use anyhow::Result;
use skidway_protocol::messages::{DescribeClusterRequest, MetadataRequest};
use skidway_protocol::{ApiKey, ApiRequest};
use skidway_security::acl::Operation::{All, Describe};
use skidway_security::acl::ResourceType::{Cluster, Group, Topic, TransactionalId};
use skidway_test_kit::samples::{self, Need, Visitor, grant};

use crate::scripts::SCRIPTS;
use crate::session::Session;

struct SampleSender<'a> {
    session: &'a mut Session,
    who: &'static str,
    /// Whether to send the sample of an API that has these needs.
    sends: fn(ApiKey, &[Need]) -> bool,
    /// Whether each request needs a new connection.
    reconnects: bool,
    samples: usize,
    outcome: Result<()>,
}

impl Visitor for SampleSender<'_> {
    fn visit<R: ApiRequest<Response: Debug>>(
        &mut self,
        needs: &[Need],
        request: &dyn Fn(i16) -> R,
    ) {
        let api = ApiKey::try_from(R::KEY).expect("a request has an API");
        self.samples += 1;
        if self.outcome.is_err() || !(self.sends)(api, needs) {
            return;
        }
        let is_served = |&version: &i16| SCRIPTS.iter().any(|script| script.covers(api, version));
        let mut versions = (R::VERSIONS.min..=R::VERSIONS.max).filter(is_served);
        self.outcome = versions.try_for_each(|version| {
            if self.reconnects {
                self.session.connect_to_login_port()?;
            }
            self.session.version = version;
            let step = format!("{}, sample {}, {api:?} v{version}", self.who, self.samples);
            self.session.ask(&step, &request(version))
        });
    }
}

pub(crate) fn run(s: &mut Session) -> Result<()> {
    let (topic, user) = (s.create("orders", 1, &[])?, s.create_user("alice")?);
    let walk = |session: &mut Session, who, sends| {
        let reconnects = who == "a stranger";
        let mut walk =
            SampleSender { session, who, sends, reconnects, samples: 0, outcome: Ok(()) };
        samples::walk(&topic.name, topic.id, &mut walk);
        walk.outcome
    };
    walk(s, "a stranger", |_, _| true)?;
    s.log_in(&user)?;
    walk(s, "without permissions", |_, _| true)?;

    s.take_connection()?;
    let held = [(All, Group), (All, TransactionalId), (Describe, Topic), (Describe, Cluster)];
    s.call(3, &grant(&format!("User:{user}"), &topic.name, &held))?;
    s.settle()?;
    s.log_in(&user)?;
    walk(s, "seeing the topic", |api, needs| {
        let lacks = |&(operation, resource): &Need| resource == Topic && operation != Describe;
        let shows = matches!(api, ApiKey::Metadata | ApiKey::DescribeTopicPartitions);
        // That one would have to wait for a coordinator.
        shows || needs.iter().any(lacks) && api != ApiKey::OffsetDelete
    })?;
    s.version = 10;
    let all = MetadataRequest::default().with_topics(None);
    s.ask("all topics", &all.with_include_cluster_authorized_operations(true))?;
    s.version = 0;
    let cluster = DescribeClusterRequest::default();
    s.ask("the cluster", &cluster.with_include_cluster_authorized_operations(true))
}
