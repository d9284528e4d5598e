//! An operator who creates and deletes a topic, adds partitions, moves replicas and elects leaders.

use std::time::Duration;

use skidway_protocol::ResponseError;
use skidway_records::TopicId;

use super::Actor;
use crate::check::require;
use crate::history::TopicLifecycle;
use crate::plan::{one_in, one_of};
use crate::{Check, ClientError, Violation};

/// A topic grows to this many partitions, or by one if it began with as many.
const MOST_PARTITIONS: i32 = 4;

pub(super) async fn run(mut actor: Actor) -> Result<(), Violation> {
    while actor.env.has_faults() {
        let (name, result) = match actor.rng.u32(..8) {
            0..3 => match transient_topic(&actor) {
                Some(topic) => ("admin: topics deleted", delete(&mut actor, topic).await),
                None => ("admin: topics created", create(&mut actor).await),
            },
            3 => ("admin: partitions added", add_partition(&mut actor).await),
            4 => ("admin: preferred elections", elect(&mut actor).await),
            _ => ("admin: reassignments", reassign(&mut actor).await),
        };
        tracing::debug!("{name}: {result:?}");
        match result {
            Ok(()) => actor.env.count(name, 1),
            Err(error) => {
                let is_known = error.code() != Some(ResponseError::UnknownServerError);
                require!(Check::KnownErrors, is_known, "{name}: {error}");
            }
        }
        let pause = Duration::from_millis(actor.rng.u64(..1500));
        actor.think(pause).await;
    }
    Ok(())
}

/// The id of the transient topic, unless it is known to be deleted.
fn transient_topic(actor: &Actor) -> Option<TopicId> {
    let history = actor.env.history.borrow();
    let mut topics = history.topics.iter();
    let found = topics.find(|(_, it)| it.plan.transient && it.lifecycle != TopicLifecycle::Deleted);
    found.map(|(&id, _)| id)
}

async fn create(actor: &mut Actor) -> Result<(), ClientError> {
    let (via, env) = (actor.any_broker(), &actor.env);
    let plan = &env.plan.transient_topic;
    let id = match actor.client.create_topic(via, &plan.to_new_topic()).await {
        Ok(id) => id,
        // An earlier attempt succeeded, but its reply was lost.
        Err(error) if error.code() == Some(ResponseError::TopicAlreadyExists) => {
            let metadata = actor.client.metadata(via).await?;
            metadata.topics.get(&plan.name).ok_or(error)?.id
        }
        Err(error) => return Err(error),
    };
    env.history.borrow_mut().add_topic(id, plan, env.exposed_until.get());
    Ok(())
}

async fn delete(actor: &mut Actor, topic: TopicId) -> Result<(), ClientError> {
    let via = actor.any_broker();
    let set_lifecycle =
        |lifecycle| actor.env.history.borrow_mut().topic_mut(topic).lifecycle = lifecycle;
    set_lifecycle(TopicLifecycle::Deleting);
    match actor.client.delete_topic(via, topic).await {
        Err(error) if error.code() != Some(ResponseError::UnknownTopicId) => return Err(error),
        _ => set_lifecycle(TopicLifecycle::Deleted),
    }
    Ok(())
}

async fn add_partition(actor: &mut Actor) -> Result<(), ClientError> {
    let partitions = actor.partitions(|topic| !topic.transient);
    let (via, partition) = (actor.any_broker(), one_of(&mut actor.rng, &partitions));
    let history = &actor.env.history;
    let count = {
        let topic = &history.borrow().topics[&partition.topic];
        (topic.partitions + 1).min(MOST_PARTITIONS.max(topic.plan.partitions + 1))
    };
    actor.client.add_partitions(via, &actor.topic_name(partition), count).await?;
    history.borrow_mut().topic_mut(partition.topic).partitions = count;
    Ok(())
}

async fn elect(actor: &mut Actor) -> Result<(), ClientError> {
    let via = actor.any_broker();
    actor.client.elect_preferred_leaders(via).await
}

/// Moves a partition to as many other replicas, or cancels its move.
async fn reassign(actor: &mut Actor) -> Result<(), ClientError> {
    let partitions = actor.all_partitions(|topic| !topic.transient);
    let (via, partition) = (actor.any_broker(), one_of(&mut actor.rng, &partitions));
    let mut replicas = actor.env.brokers.clone();
    actor.rng.shuffle(&mut replicas);
    {
        let mut history = actor.env.history.borrow_mut();
        let topic = history.topic_mut(partition.topic);
        topic.moved |= replicas.len() > 1;
        replicas.truncate(topic.plan.replicas);
    }
    let target = (!one_in(&mut actor.rng, 6)).then_some(&replicas[..]);
    let named = (&*actor.topic_name(partition), partition.index);
    actor.client.reassign(via, named, target).await
}
