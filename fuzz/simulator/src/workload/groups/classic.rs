//! A member in the classic protocol.

use skidway_protocol::ResponseError::{self, *};
use skidway_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use skidway_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use skidway_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};

use super::link::{Attempt, Link, Membership, group_id};
use super::{GROUP, is_expulsion};
use crate::{ClientError, Violation};

const REFUSALS: &[ResponseError] = &[
    UnknownMemberId,
    FencedInstanceId,
    IllegalGeneration,
    RebalanceInProgress,
];

/// It ends once the faults have, with a heartbeat and a commit that succeed.
pub(super) async fn run(mut link: Link) -> Result<(), Violation> {
    let mut member = Membership::default();
    loop {
        let may_end = !link.actor.stage.has_faults();
        let outcome = match member.generation {
            None => join(&mut link, &mut member).await?,
            Some(generation) => heartbeat(&mut link, &member, generation).await?,
        };
        match outcome {
            Ok(()) if link.commit(&member).await? && may_end => {
                return leave(&mut link, &member).await;
            }
            Ok(()) => {
                link.dawdle().await;
                // After a stall, this is a commit by a member that has been replaced.
                link.commit(&member).await?;
            }
            Err(error) if is_expulsion(&error) => member = Membership::default(),
            Err(ClientError::Refused(IllegalGeneration | RebalanceInProgress, _)) => {
                link.commit(&member).await?;
                member.generation = None;
            }
            Err(_) => {}
        }
        if link.restarts() {
            if link.actor.rng.bool() {
                leave(&mut link, &member).await?;
            }
            member = Membership::default();
        }
    }
}

async fn join(link: &mut Link, member: &mut Membership) -> Attempt<()> {
    let session = link.session.as_millis() as i32;
    let request = JoinGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_group_instance_id(link.instance.clone())
        .with_session_timeout_ms(2 * session)
        .with_rebalance_timeout_ms(session * 3 / 4)
        .with_protocol_type("slots".into())
        .with_protocols(vec![
            JoinGroupRequestProtocol::default().with_name("random".into()),
        ]);
    // Version 3 needs no first round for an id, and a static member never does.
    let version = if link.instance.is_some() { 9 } else { 3 };
    let joined = match link
        .call(version, &request, |it| it.error_code, REFUSALS)
        .await?
    {
        Ok(joined) => joined,
        Err(error) => return Ok(Err(error)),
    };
    member.id = joined.member_id.clone();
    let request = SyncGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(assign(link, &joined));
    let synced = link.call(3, &request, |it| it.error_code, REFUSALS).await?;
    if let Ok(synced) = &synced {
        member.generation = Some(joined.generation_id);
        member.slots = synced.assignment.iter().map(|&slot| slot.into()).collect();
        link.own(member)?;
    }
    Ok(synced.map(drop))
}

/// At random, so that two assignments for one generation would differ. A slot takes a byte.
fn assign(link: &mut Link, joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
    let mut shares = vec![Vec::new(); joined.members.len()];
    for slot in 0..link.ledger.borrow().partitions.len() as u8 {
        if let Some(share) = link.actor.rng.choice(&mut shares) {
            share.push(slot);
        }
    }
    let assignments = joined.members.iter().zip(shares).map(|(member, share)| {
        (SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone()))
            .with_assignment(share.into())
    });
    assignments.collect()
}

async fn heartbeat(link: &mut Link, member: &Membership, generation: i32) -> Attempt<()> {
    let request = HeartbeatRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_group_instance_id(link.instance.clone())
        .with_generation_id(generation);
    Ok(link
        .call(4, &request, |it| it.error_code, REFUSALS)
        .await?
        .map(drop))
}

async fn leave(link: &mut Link, member: &Membership) -> Result<(), Violation> {
    let request = LeaveGroupRequest::default().with_group_id(group_id(GROUP));
    let request = request.with_member_id(member.id.clone());
    link.call(2, &request, |it| it.error_code, REFUSALS)
        .await
        .map(drop)
}
