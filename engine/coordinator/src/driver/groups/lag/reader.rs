//! Copies a group's offsets out of its coordinator, in short steps.

use skidway_host::Host;

use crate::driver::groups::GroupCoordinator;
use crate::{GroupResult, MemberRef, Text};

/// The offsets that are visited between two turns for other tasks.
pub(super) const STEP: usize = 256;

/// Visiting a group, a member or a topic takes about as long as this many offsets.
pub(super) const ENTRY_COST: usize = 16;

/// Gives other tasks a turn after each [`STEP`] of work.
pub(super) struct Steps<'a> {
    host: &'a Host,
    done: usize,
}

impl<'a> Steps<'a> {
    pub(super) fn new(host: &'a Host) -> Self {
        Self { host, done: 0 }
    }

    pub(super) async fn count(&mut self, work: usize) {
        self.done += work;
        if self.done >= STEP {
            self.done = 0;
            self.host.system.yield_now().await;
        }
    }
}

/// A topic's name, and a group's offsets by partition.
pub(super) type TopicOffsets = (Text, Vec<(i32, u64)>);

/// A group's offsets, in order. Commits may come between two steps.
pub(super) async fn read_offsets(
    coordinator: &GroupCoordinator,
    group: &str,
    steps: &mut Steps<'_>,
) -> GroupResult<Vec<TopicOffsets>> {
    let (mut topics, mut place) = (Vec::<TopicOffsets>::new(), (Text::default(), -1));
    loop {
        let read = coordinator.look(|it| {
            let offsets = it.rules.offsets(group, MemberRef::NON_MEMBER)?;
            let (mut read, mut last) = (0, None);
            for (topic, index, offset) in offsets.after((&place.0, place.1)).take(STEP) {
                (read, last) = (read + 1, Some((topic, index)));
                // A client may commit any number, and a negative one means none.
                let offset = u64::try_from(offset.0).ok().map(|offset| (index, offset));
                match topics.last_mut().filter(|(name, _)| name == topic) {
                    Some((_, offsets)) => offsets.extend(offset),
                    None => topics.push((topic.clone(), Vec::from_iter(offset))),
                }
            }
            Ok((read, last.map(|(topic, index)| (topic.clone(), index))))
        });
        let (read, last) = read.flatten()?;
        steps.count(ENTRY_COST + read).await;
        match last.filter(|_| read == STEP) {
            Some(last) => place = last,
            None => return Ok(topics),
        }
    }
}
