//! Making a follower's log a prefix of its leader's.
//!
//! One leader writes all the records of an epoch, so two logs whose last records share an epoch
//! agree up to the shorter one's end. Until they do, the follower drops an epoch at a time.

use skidway_records::{LeaderEpoch, Offset};

/// What the leader knows of its own log.
pub trait Epochs {
    /// The first offset kept.
    fn start(&self) -> Offset;

    /// One past the last record.
    fn end(&self) -> Offset;

    /// Below this, compaction may have dropped tombstones.
    fn purged_below(&self) -> Offset;

    /// The latest epoch that isn't after `epoch`, and where it ends. If all are after it: `epoch`
    /// itself, and where the first of them starts.
    fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset);
}

/// What a follower must do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReconcileStep {
    /// Nothing: its log is a prefix of ours.
    Stream,
    /// Cut its log at `end`, or where `epoch` ends in it if that is earlier, and report again.
    Truncate {
        /// The latest epoch that the logs may share.
        epoch: LeaderEpoch,
        /// Where it ends in the leader's log.
        end: Offset,
    },
    /// Drop everything and begin at the leader's start.
    Reset,
}

/// The next step for a follower whose log ends at `end`, with a record of `last_epoch` if any.
pub fn reconcile(
    leader: &impl Epochs,
    last_epoch: Option<LeaderEpoch>,
    end: Offset,
) -> ReconcileStep {
    let Some(last_epoch) = last_epoch else {
        // An empty log has no record to compare by, but it only ever starts at a committed offset.
        return if (leader.start()..=leader.end()).contains(&end) {
            ReconcileStep::Stream
        } else {
            ReconcileStep::Reset
        };
    };
    // Behind our start it could never join up. Behind a dropped tombstone, it would keep that key.
    if end < leader.start().max(leader.purged_below()) {
        return ReconcileStep::Reset;
    }
    match leader.end_of_epoch(last_epoch) {
        (epoch, shared_end) if epoch == last_epoch && end <= shared_end => ReconcileStep::Stream,
        (epoch, shared_end) => ReconcileStep::Truncate { epoch, end: shared_end.min(leader.end()) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The epoch of the record at each offset.
    #[derive(Clone, Debug, Default)]
    struct Log {
        epochs: Vec<i32>,
        start: i64,
        purged_below: i64,
    }

    impl Epochs for Log {
        fn start(&self) -> Offset {
            Offset(self.start)
        }

        fn end(&self) -> Offset {
            Offset(self.epochs.len() as i64)
        }

        fn purged_below(&self) -> Offset {
            Offset(self.purged_below)
        }

        fn end_of_epoch(&self, epoch: LeaderEpoch) -> (LeaderEpoch, Offset) {
            let end = self.epochs.partition_point(|&e| e <= epoch.0);
            let found = end.checked_sub(1).map(|last| self.epochs[last]);
            (found.map_or(epoch, LeaderEpoch), Offset(end as i64))
        }
    }

    fn follow(leader: &Log, follower: &mut Log) {
        loop {
            let last_epoch = follower.epochs.last().copied().map(LeaderEpoch);
            let ReconcileStep::Truncate { epoch, end } =
                reconcile(leader, last_epoch, follower.end())
            else {
                return;
            };
            let cut = end.min(follower.end_of_epoch(epoch).1);
            assert!(cut < follower.end(), "every step shortens the log");
            follower.epochs.truncate(cut.0 as usize);
        }
    }

    #[test]
    fn a_follower_keeps_exactly_what_it_shares_with_the_leader() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut logs = vec![Log::default(); 3];
            for epoch in 0..12 {
                let leading = rng.usize(..3);
                logs[leading].epochs.extend(vec![epoch; rng.usize(..4)]);
                let leader = logs[leading].clone();
                let follower = &mut logs[rng.usize(..3)];
                let pairs = follower.epochs.iter().zip(&leader.epochs);
                let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();

                follow(&leader, follower);
                assert_eq!(follower.epochs, leader.epochs[..shared], "seed {seed}");
                let copied = rng.usize(shared..=leader.epochs.len());
                follower.epochs = leader.epochs[..copied].to_vec();
            }
        }
    }

    #[test]
    fn a_follower_behind_the_start_or_a_dropped_tombstone_begins_again() {
        let step = |start, purged_below, last_epoch: Option<i32>, end| {
            let leader = Log { epochs: vec![0; 10], start, purged_below };
            reconcile(&leader, last_epoch.map(LeaderEpoch), Offset(end))
        };
        assert_eq!(step(5, 0, Some(0), 4), ReconcileStep::Reset);
        assert_eq!(step(5, 0, Some(0), 5), ReconcileStep::Stream);
        assert_eq!(step(0, 5, Some(0), 4), ReconcileStep::Reset);
        assert_eq!(step(0, 5, Some(0), 5), ReconcileStep::Stream);
        assert_eq!(step(0, 5, None, 0), ReconcileStep::Stream);
        assert_eq!(step(0, 0, None, 10), ReconcileStep::Stream);
        assert_eq!(step(0, 0, None, 11), ReconcileStep::Reset);
    }
}
