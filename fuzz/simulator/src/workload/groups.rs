//! A consumer group in either protocol, whose members come, go and vanish, and an auditor of its
//! offsets. Members read nothing: each commit carries a number of its own, so it can be told apart.

mod classic;
mod client;
mod consumer;
mod history;

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use skidway_protocol::ResponseError::*;
use skidway_protocol::messages::OffsetFetchRequest;

use self::client::{CoordinatorClient, group_id};
use self::history::GroupHistory;
use super::{Actor, Role, RunEnv};
use crate::{ClientError, Violation};

const GROUP: &str = "members";

pub(super) fn start(env: &Rc<RunEnv>, rng: &mut Rng) {
    let (history, is_classic) = (Rc::new(RefCell::new(GroupHistory::new(env))), rng.bool());
    for _ in 0..rng.usize(1..=3) {
        let client = |actor: Actor| CoordinatorClient::new(actor, Rc::clone(&history));
        if is_classic {
            env.spawn("member", Role::Writer, rng, |it| classic::run(client(it)))
        } else {
            env.spawn("member", Role::Writer, rng, |it| consumer::run(client(it)))
        }
    }
    env.spawn("auditor", Role::Reader, rng, |it| audit(CoordinatorClient::new(it, history)));
}

/// Reads the group's offsets again and again, and once more when its members have finished.
async fn audit(mut client: CoordinatorClient) -> Result<(), Violation> {
    loop {
        let is_last = !client.actor.env.has_writers();
        if audit_once(&mut client).await? && is_last {
            return Ok(());
        }
        client.actor.think_up_to(4 * client.session).await;
    }
}

async fn audit_once(client: &mut CoordinatorClient) -> Result<bool, Violation> {
    let acknowledged = client.history.borrow().acknowledged.clone();
    let request = OffsetFetchRequest::default().with_group_id(group_id(GROUP)).with_topics(None);
    let Ok(reply) = client.call(7, &request, |it| it.error_code, &[]).await? else {
        return Ok(false);
    };
    client.history.borrow().check_offsets(&reply, &acknowledged)?;
    client.actor.env.count("check: committed offsets verified", acknowledged.len());
    Ok(true)
}

/// Whether the error says that the member is no longer in the group.
fn is_removed_from_group(error: &ClientError) -> bool {
    matches!(error.code(), Some(UnknownMemberId | FencedInstanceId | FencedMemberEpoch))
}
