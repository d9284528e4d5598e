//! A member in the classic protocol.

use skidway_protocol::ResponseError::{self, *};
use skidway_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use skidway_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use skidway_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};

use super::client::{Attempt, CoordinatorClient, Membership, group_id};
use super::{GROUP, is_removed_from_group};
use crate::{ClientError, Violation};

const EXPECTED_ERRORS: &[ResponseError] =
    &[UnknownMemberId, FencedInstanceId, IllegalGeneration, RebalanceInProgress];

/// Ends after the faults have ended, once a heartbeat and a commit have succeeded.
pub(super) async fn run(mut client: CoordinatorClient) -> Result<(), Violation> {
    let mut member = Membership::default();
    loop {
        let may_end = !client.actor.env.has_faults();
        let outcome = match member.generation {
            None => join(&mut client, &mut member).await?,
            Some(generation) => heartbeat(&mut client, &member, generation).await?,
        };
        match outcome {
            Ok(()) if client.commit(&member).await? && may_end => {
                return leave(&mut client, &member).await;
            }
            Ok(()) => {
                client.pause().await;
                // After a stall, this is a commit by a member that has been replaced.
                client.commit(&member).await?;
            }
            Err(error) if is_removed_from_group(&error) => member = Membership::default(),
            Err(ClientError::Refused(IllegalGeneration | RebalanceInProgress, _)) => {
                client.commit(&member).await?;
                member.generation = None;
            }
            Err(_) => {}
        }
        if client.restarts() {
            if client.actor.rng.bool() {
                leave(&mut client, &member).await?;
            }
            member = Membership::default();
        }
    }
}

async fn join(client: &mut CoordinatorClient, member: &mut Membership) -> Attempt<()> {
    let session = client.session.as_millis() as i32;
    let request = JoinGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_group_instance_id(client.instance.clone())
        .with_session_timeout_ms(2 * session)
        .with_rebalance_timeout_ms(session * 3 / 4)
        .with_protocol_type("slots".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("random".into())]);
    // Version 3 needs no first round for an id, and a static member never does.
    let version = if client.instance.is_some() { 9 } else { 3 };
    let joined = match client.call(version, &request, |it| it.error_code, EXPECTED_ERRORS).await? {
        Ok(joined) => joined,
        Err(error) => return Ok(Err(error)),
    };
    member.id = joined.member_id.clone();
    let request = SyncGroupRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(assign(client, &joined));
    let synced = client.call(3, &request, |it| it.error_code, EXPECTED_ERRORS).await?;
    if let Ok(synced) = &synced {
        member.generation = Some(joined.generation_id);
        member.slots = synced.assignment.iter().map(|&slot| slot.into()).collect();
        client.own(member)?;
    }
    Ok(synced.map(drop))
}

/// At random, so that two assignments for one generation would differ. A slot takes a byte.
fn assign(
    client: &mut CoordinatorClient,
    joined: &JoinGroupResponse,
) -> Vec<SyncGroupRequestAssignment> {
    let mut shares = vec![Vec::new(); joined.members.len()];
    for slot in 0..client.history.borrow().partitions.len() as u8 {
        if let Some(share) = client.actor.rng.choice(&mut shares) {
            share.push(slot);
        }
    }
    let assignments = joined.members.iter().zip(shares).map(|(member, share)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(share.into())
    });
    assignments.collect()
}

async fn heartbeat(
    client: &mut CoordinatorClient,
    member: &Membership,
    generation: i32,
) -> Attempt<()> {
    let request = HeartbeatRequest::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_group_instance_id(client.instance.clone())
        .with_generation_id(generation);
    Ok(client.call(4, &request, |it| it.error_code, EXPECTED_ERRORS).await?.map(drop))
}

async fn leave(client: &mut CoordinatorClient, member: &Membership) -> Result<(), Violation> {
    let request = LeaveGroupRequest::default().with_group_id(group_id(GROUP));
    let request = request.with_member_id(member.id.clone());
    client.call(2, &request, |it| it.error_code, EXPECTED_ERRORS).await.map(drop)
}
