//! A member in the consumer protocol.

use skidway_protocol::ResponseError::{self, *};
use skidway_protocol::messages::ConsumerGroupHeartbeatRequest as Heartbeat;
use skidway_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::client::{Attempt, CoordinatorClient, Membership, group_id};
use super::{GROUP, is_removed_from_group};
use crate::Violation;

const EXPECTED_ERRORS: &[ResponseError] =
    &[UnknownMemberId, FencedInstanceId, FencedMemberEpoch, UnreleasedInstanceId, GroupIdNotFound];

/// Ends after the faults have ended, once a heartbeat and a commit have succeeded.
pub(super) async fn run(mut client: CoordinatorClient) -> Result<(), Violation> {
    let mut member = new_member(&mut client);
    // It lets go of partitions at once, and so reports whatever it was last given.
    let mut owned = Vec::new();
    loop {
        let may_end = !client.actor.env.has_faults();
        match heartbeat(&mut client, &mut member, &mut owned).await? {
            Ok(()) if client.commit(&member).await? && may_end => {
                return leave(&mut client, &member, -1).await;
            }
            Err(error) if is_removed_from_group(&error) => {
                (member.generation, owned) = (None, Vec::new())
            }
            _ => {}
        }
        client.pause().await;
        // After a stall, this is a commit by a member that has been replaced.
        client.commit(&member).await?;
        if client.restarts() {
            if client.actor.rng.bool() {
                let epoch = if client.instance.is_some() { -2 } else { -1 };
                leave(&mut client, &member, epoch).await?;
            }
            (member, owned) = (new_member(&mut client), Vec::new());
        }
    }
}

fn new_member(client: &mut CoordinatorClient) -> Membership {
    Membership { id: client.actor.rng.u64(..).to_string().into(), ..Membership::default() }
}

fn request(client: &CoordinatorClient, member: &Membership, epoch: i32) -> Heartbeat {
    Heartbeat::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_instance_id(client.instance.clone())
        .with_member_epoch(epoch)
}

async fn heartbeat(
    client: &mut CoordinatorClient,
    member: &mut Membership,
    owned: &mut Vec<TopicPartitions>,
) -> Attempt<()> {
    let request = request(client, member, member.generation.unwrap_or(0))
        .with_rebalance_timeout_ms(client.session.as_millis() as i32)
        .with_subscribed_topic_regex(Some("topic[0-9]+|passing".into()))
        .with_topic_partitions(Some(owned.clone()));
    let reply = match client.call(1, &request, |it| it.error_code, EXPECTED_ERRORS).await? {
        Ok(reply) => reply,
        Err(error) => return Ok(Err(error)),
    };
    let given = reply.assignment.into_iter().flat_map(|it| it.topic_partitions);
    *owned = Vec::from_iter(given.map(|topic| {
        TopicPartitions::default().with_topic_id(topic.topic_id).with_partitions(topic.partitions)
    }));
    let history = client.history.borrow();
    let is_owned = |&slot: &usize| {
        let id = history.partitions[slot].1;
        owned.iter().any(|it| it.topic_id == id.topic.0 && it.partitions.contains(&id.index))
    };
    member.slots = (0..history.partitions.len()).filter(is_owned).collect();
    member.generation = Some(reply.member_epoch);
    drop(history);
    client.own(member).map(Ok)
}

async fn leave(
    client: &mut CoordinatorClient,
    member: &Membership,
    epoch: i32,
) -> Result<(), Violation> {
    let request = request(client, member, epoch);
    client.call(1, &request, |it| it.error_code, EXPECTED_ERRORS).await.map(drop)
}
