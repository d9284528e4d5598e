//! The topics that were lately created, deleted or resized.
//!
//! A group looks at them when it next needs its subscriptions, so a change visits no group.

use std::collections::VecDeque;

use crate::Text;

/// A group that has missed more than these resolves its subscriptions from the start.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub(crate) struct TopicChanges {
    latest: VecDeque<Text>,
    count: u64,
}

impl TopicChanges {
    pub(crate) fn add(&mut self, names: &[Text]) {
        self.count += names.len() as u64;
        for name in names {
            if self.latest.len() == REMEMBERED {
                self.latest.pop_front();
            }
            self.latest.push_back(name.clone());
        }
    }

    /// How many there have ever been.
    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// Those after the first `seen`, unless some of them are forgotten.
    pub(crate) fn since(&self, seen: u64) -> Option<impl Iterator<Item = &Text> + Clone> {
        let missed = usize::try_from(self.count - seen).ok()?;
        Some(self.latest.range(self.latest.len().checked_sub(missed)?..))
    }
}
