//! A member in the consumer protocol.

use skidway_protocol::ResponseError::{self, *};
use skidway_protocol::messages::ConsumerGroupHeartbeatRequest as Heartbeat;
use skidway_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;

use super::link::{Attempt, Link, Membership, group_id};
use super::{GROUP, is_expulsion};
use crate::Violation;

const REFUSALS: &[ResponseError] = &[
    UnknownMemberId,
    FencedInstanceId,
    FencedMemberEpoch,
    UnreleasedInstanceId,
    GroupIdNotFound,
];

/// It ends once the faults have, with a heartbeat and a commit that succeed.
pub(super) async fn run(mut link: Link) -> Result<(), Violation> {
    let mut member = newcomer(&mut link);
    // It lets go of partitions at once, and so reports whatever it was last given.
    let mut owned = Vec::new();
    loop {
        let may_end = !link.actor.stage.has_faults();
        match heartbeat(&mut link, &mut member, &mut owned).await? {
            Ok(()) if link.commit(&member).await? && may_end => {
                return leave(&mut link, &member, -1).await;
            }
            Err(error) if is_expulsion(&error) => (member.generation, owned) = (None, Vec::new()),
            _ => {}
        }
        link.dawdle().await;
        // After a stall, this is a commit by a member that has been replaced.
        link.commit(&member).await?;
        if link.restarts() {
            if link.actor.rng.bool() {
                let epoch = if link.instance.is_some() { -2 } else { -1 };
                leave(&mut link, &member, epoch).await?;
            }
            (member, owned) = (newcomer(&mut link), Vec::new());
        }
    }
}

fn newcomer(link: &mut Link) -> Membership {
    Membership {
        id: link.actor.rng.u64(..).to_string().into(),
        ..Membership::default()
    }
}

fn request(link: &Link, member: &Membership, epoch: i32) -> Heartbeat {
    Heartbeat::default()
        .with_group_id(group_id(GROUP))
        .with_member_id(member.id.clone())
        .with_instance_id(link.instance.clone())
        .with_member_epoch(epoch)
}

async fn heartbeat(
    link: &mut Link,
    member: &mut Membership,
    owned: &mut Vec<TopicPartitions>,
) -> Attempt<()> {
    let request = request(link, member, member.generation.unwrap_or(0))
        .with_rebalance_timeout_ms(link.session.as_millis() as i32)
        .with_subscribed_topic_regex(Some("topic[0-9]+|passing".into()))
        .with_topic_partitions(Some(owned.clone()));
    let reply = match link.call(1, &request, |it| it.error_code, REFUSALS).await? {
        Ok(reply) => reply,
        Err(error) => return Ok(Err(error)),
    };
    let given = reply
        .assignment
        .into_iter()
        .flat_map(|it| it.topic_partitions);
    *owned = Vec::from_iter(given.map(|topic| {
        (TopicPartitions::default().with_topic_id(topic.topic_id)).with_partitions(topic.partitions)
    }));
    let ledger = link.ledger.borrow();
    let is_owned = |&slot: &usize| {
        let id = ledger.partitions[slot].1;
        (owned.iter()).any(|it| it.topic_id == id.topic.0 && it.partitions.contains(&id.index))
    };
    member.slots = (0..ledger.partitions.len()).filter(is_owned).collect();
    member.generation = Some(reply.member_epoch);
    drop(ledger);
    link.own(member).map(Ok)
}

async fn leave(link: &mut Link, member: &Membership, epoch: i32) -> Result<(), Violation> {
    let request = request(link, member, epoch);
    link.call(1, &request, |it| it.error_code, REFUSALS)
        .await
        .map(drop)
}
