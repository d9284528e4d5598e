//! Watches the latest offset of each partition, as a lag monitor does.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Actor;
use crate::check::require;
use crate::client::LATEST;
use crate::history::Time;
use crate::plan::one_of;
use crate::{Check, Violation};

pub(super) async fn run(mut actor: Actor) -> Result<(), Violation> {
    let mut latest = BTreeMap::new();
    while actor.env.has_writers() {
        let partitions = actor.partitions(|topic| !topic.transient);
        let partition = one_of(&mut actor.rng, &partitions);
        let named = (&*actor.topic_name(partition), partition.index);
        let answer = actor.list_offset(partition, LATEST).await.zip(actor.leader(partition));
        let Some(answer) = answer.map(|(offset, (leader, epoch))| (offset, leader, epoch)) else {
            actor.back_off().await?;
            continue;
        };
        let earlier = latest.insert(partition, answer).unwrap_or(answer);
        let is_promised =
            actor.env.history.borrow().topics[&partition.topic].keeps_committed_from(Time::ZERO);
        require!(
            Check::WatermarkAdvances,
            earlier.0 <= answer.0 || !is_promised,
            "the end of {named:?} went from {earlier:?} to {answer:?}"
        );
        actor.think_up_to(Duration::from_secs(2)).await;
    }
    Ok(())
}
