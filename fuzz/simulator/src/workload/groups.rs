//! A consumer group in either protocol, whose members come, go and vanish, and an auditor of its
//! offsets. Members read nothing: each commit carries a number of its own, so it can be told apart.

mod classic;
mod consumer;
mod ledger;
mod link;

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use skidway_protocol::ResponseError::*;
use skidway_protocol::messages::OffsetFetchRequest;

use self::ledger::Ledger;
use self::link::{Link, Membership, group_id};
use super::{Actor, Role, Stage};
use crate::{ClientError, Violation};

/// The two have one hash in Java, and so one coordinator.
const GROUP: &str = "Aa";
const NEIGHBOUR: &str = "BB";

pub(super) fn start(stage: &Rc<Stage>, rng: &mut Rng) {
    let (ledger, is_classic) = (Rc::new(RefCell::new(Ledger::new(stage))), rng.bool());
    for _ in 0..rng.usize(1..=3) {
        let link = |actor: Actor| Link::new(actor, Rc::clone(&ledger));
        match is_classic {
            true => stage.spawn("member", Role::Writer, rng, |it| classic::run(link(it))),
            false => stage.spawn("member", Role::Writer, rng, |it| consumer::run(link(it))),
        }
    }
    stage.spawn("auditor", Role::Reader, rng, |it| {
        audit(Link::new(it, ledger))
    });
}

/// Reads the group's offsets again and again, and once more when its members have finished.
async fn audit(mut link: Link) -> Result<(), Violation> {
    loop {
        let is_last = !link.actor.stage.has_writers();
        if audit_once(&mut link).await? && is_last {
            return Ok(());
        }
        link.actor.think_up_to(4 * link.session).await;
    }
}

async fn audit_once(link: &mut Link) -> Result<bool, Violation> {
    let acknowledged = link.ledger.borrow().acknowledged();
    // A deposed coordinator answers reads from the past. One that has since committed cannot.
    let outsider = Membership::default();
    if link.send_commit(NEIGHBOUR, &outsider, 0, 0).await?.is_err() {
        return Ok(false);
    }
    let request = OffsetFetchRequest::default().with_group_id(group_id(GROUP));
    let request = request.with_topics(None);
    let Ok(reply) = link.call(7, &request, |it| it.error_code, &[]).await? else {
        return Ok(false);
    };
    link.ledger.borrow().check_offsets(&reply, &acknowledged)?;
    (link.actor.stage).count("check: committed offsets verified", acknowledged.len());
    Ok(true)
}

/// Whether the error says that the member's place in the group is gone.
fn is_expulsion(error: &ClientError) -> bool {
    matches!(
        error.code(),
        Some(UnknownMemberId | FencedInstanceId | FencedMemberEpoch)
    )
}
