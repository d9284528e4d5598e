//! A consumer of all partitions that pauses, seeks back and drops its polls. It must get every
//! offset in turn, and never be told of a truncation or an offset out of range.

use skidway_client::TopicPartition;
use skidway_client::consumer::{Event, OffsetReset, Seek};

use super::{INPUT, LibraryUser, PARTITIONS, unexpected};
use crate::check::require;
use crate::plan::up_to;
use crate::{Check, Violation};

pub(super) async fn run(mut user: LibraryUser) -> Result<(), Violation> {
    let program = user.program();
    let builder = user.consumer(&program).offset_reset(OffsetReset::Fail);
    let consumer = builder.build().map_err(unexpected)?;
    let partition = |index| TopicPartition::new(INPUT, index);
    let starts = (0..PARTITIONS).map(|index| (partition(index), Seek::Beginning));
    consumer.assign(starts).map_err(unexpected)?;
    let (mut next, mut paused) = ([0; PARTITIONS as usize], None);

    while user.actor.env.has_writers()
        || !(user.history.borrow()).is_covered(|index| Some(next[index as usize]))
    {
        let index = user.actor.rng.i32(0..PARTITIONS);
        if let Some(index) = paused.take_if(|_| user.actor.rng.bool()) {
            consumer.resume(&partition(index)).map_err(unexpected)?;
        } else if paused.is_none() && user.actor.disrupts(10) {
            let index = *paused.insert(index);
            consumer.pause(&partition(index)).map_err(unexpected)?;
        } else if user.actor.disrupts(30) {
            let next = &mut next[index as usize];
            *next -= user.actor.rng.i64(0..=(*next).min(10));
            consumer.seek(&partition(index), Seek::Offset(*next)).map_err(unexpected)?;
        } else if user.actor.disrupts(10) {
            user.actor.think_up_to(2 * user.session).await;
        }

        let timeout = up_to(&mut user.actor.rng, 4 * user.session);
        let polled = consumer.poll_timeout(timeout).await;
        let Some(Event::Records(records)) = polled.map_err(unexpected)? else {
            continue;
        };
        for record in &records {
            let (index, offset) = user.history.borrow_mut().read(&record)?;
            let expected = std::mem::replace(&mut next[index as usize], offset + 1);
            require!(
                Check::PollOrder,
                offset == expected && paused != Some(index),
                "got {record:?} instead of offset {expected}, with {paused:?} paused"
            );
        }
        user.count("client: records read", records.len());
    }
    consumer.close().await.map_err(unexpected)
}
