//! The directories that operators have named for replicas which the node does not have yet.

use std::collections::BTreeMap;
use std::sync::Arc;

/// Beyond this many, the oldest is forgotten.
const LIMIT: usize = 100_000;

/// The topic may not exist yet, so it goes by its name.
type Replica = (Arc<str>, i32);

/// As in Kafka, a restart forgets them.
#[derive(Default)]
pub(super) struct PreferredDirs {
    /// Each one's number, and its directory.
    by_replica: BTreeMap<Replica, (u64, usize)>,
    by_number: BTreeMap<u64, Replica>,
}

impl PreferredDirs {
    pub(super) fn set(&mut self, topic: Arc<str>, index: i32, directory: Option<usize>) {
        self.take(&topic, index);
        let Some(directory) = directory else {
            return;
        };
        let number = self.by_number.last_key_value().map_or(0, |(last, _)| last + 1);
        self.by_number.insert(number, (Arc::clone(&topic), index));
        self.by_replica.insert((topic, index), (number, directory));
        if self.by_number.len() > LIMIT
            && let Some((_, oldest)) = self.by_number.pop_first()
        {
            self.by_replica.remove(&oldest);
        }
    }

    pub(super) fn take(&mut self, topic: &Arc<str>, index: i32) -> Option<usize> {
        let (number, directory) = self.by_replica.remove(&(Arc::clone(topic), index))?;
        self.by_number.remove(&number);
        Some(directory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_is_forgotten_at_the_limit() {
        let (mut preferred, topic) = (PreferredDirs::default(), Arc::from("orders"));
        for index in (0..LIMIT as i32).chain([0, LIMIT as i32]) {
            preferred.set(Arc::clone(&topic), index, Some(1));
        }
        let taken = [0, 0, 1, 2].map(|index| preferred.take(&topic, index));
        assert_eq!(taken, [Some(1), None, None, Some(1)]);
    }
}
