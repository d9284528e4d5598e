//! Checks the final metadata against the changes that were acknowledged.

use super::{Check, Violation, require};
use crate::Metadata;
use crate::history::{History, TopicLifecycle};

pub(super) fn check(history: &History, metadata: &Metadata) -> Result<(), Violation> {
    for (id, topic) in &history.topics {
        let name = &topic.plan.name;
        let Some(state) = metadata.topics.get(name).filter(|state| state.id == *id) else {
            require!(
                Check::TopicsLast,
                topic.lifecycle != TopicLifecycle::Created,
                "{name} ({id}) is gone"
            );
            continue;
        };
        require!(
            Check::TopicsLast,
            topic.lifecycle != TopicLifecycle::Deleted,
            "{name} ({id}) is back"
        );
        require!(
            Check::TopicsLast,
            state.partitions.len() >= topic.partitions as usize,
            "{name} had {} partitions, and is now {state:?}",
            topic.partitions
        );
        require!(
            Check::TopicsLast,
            state.partitions.iter().all(|it| it.replicas.len() >= topic.plan.replicas),
            "{name} had {} replicas, and is now {state:?}",
            topic.plan.replicas
        );
    }
    Ok(())
}
